#pragma once

#include <atomic>

#include "common/random_id.h"
#include "rpc/methods.h"
#include "server/service/gate.h"
#include "server/service/node.h"

namespace emberps::server {

// The RPCs of service.proto. Each passes on its deadline and calls the node. Thread-safe.
class Service {
 public:
  explicit Service(Gate& gate);

  // While there is none, every call is UNAVAILABLE. No call may be running when it is taken away.
  void set_node(Node* node) { node_ = node; }

  // Random, and new at each start.
  uint64_t run() const { return run_; }

  // What the Status RPC answers.
  absl::Status Describe(bool brief, v1::ServerStatus& status);
  // Not while the server starts, recovers, replaces its data or stops. Under --etcd, as ClusterMember::ready.
  bool ready();
  // Unless it has failed in a way that only a restart mends.
  bool live();

 private:
  // `handler` is absl::Status(Node&, Call&, Request&, Reply&). For a primary it takes a Database& first instead.
  template <class Request, class Reply, class Handler>
  void Add(Method<Request, Reply> method, Gate::Rules rules, Handler handler);
  // Under --etcd, only the primary answers.
  template <class Request, class Reply, class Handler>
  void AddRead(Method<Request, Reply> method, Gate::Rules rules, Handler handler);
  template <class Request, class Reply, class Handler>
  void AddForPrimary(Method<Request, Reply> method, Gate::Rules rules, Handler handler);
  void AddClusterCalls();

  Gate& gate_;
  const uint64_t run_ = RandomId();
  std::atomic<Node*> node_ = nullptr;
  std::atomic<uint64_t> reads_ = 0;
  std::atomic<uint64_t> writes_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
};

}  // namespace emberps::server
