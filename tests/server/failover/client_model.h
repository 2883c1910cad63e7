#pragma once

#include "tests/server/failover/messages.h"
#include "tests/server/failover/world.h"

namespace emberps::server::simulation {

// A worker or a reader, with one open request at a time. When a call fails, it sends the request under the same
// number to the member that claims the highest term. Until then a reader stays with its primary, even a deposed one.
class ClientModel {
 public:
  ClientModel(World& world, int node, bool reads) : world_(world), node_(node), reads_(reads) {}

  // Goes on until Finish.
  void Start();
  // It stops after the next request that it begins.
  void Finish() { last_number_ = number_ + 1; }
  bool running() const { return running_; }

 private:
  void BeginRequest();
  void Attempt();
  void OnOutcome(uint64_t attempt, bool succeeded);
  void FindPrimary();

  World& world_;
  const int node_;
  const bool reads_;
  bool running_ = false;
  ClientRequest::Kind kind_ = ClientRequest::Kind::kRead;
  uint64_t number_ = 0;
  uint64_t last_number_ = UINT64_MAX;
  uint64_t attempts_ = 0;
  Machine* primary_ = nullptr;
};

}  // namespace emberps::server::simulation
