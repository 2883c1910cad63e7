#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>

#include <memory>
#include <string>
#include <vector>

#include "common/mutex.h"
#include "common/shard.h"
#include "emberps_v1/cluster.pb.h"
#include "emberps_v1/rows.pb.h"

namespace emberps {

// A gRPC server in this process, on loopback, that plays a member of a cluster. It answers Locate from its script. Any
// other request gets an empty reply while it leads, and NOT_PRIMARY otherwise. Thread-safe.
class ScriptedMember final : private grpc::CallbackGenericService {
 public:
  explicit ScriptedMember(Shard shard = {}, const std::string& cluster = "c");
  ~ScriptedMember() override { Kill(); }

  const std::string& address() const { return address_; }

  // Its map from now on. The first member of each shard is listed as the primary.
  void List(const std::vector<const ScriptedMember*>& members);
  // Adds a server that is not scripted to its map, as the primary of its own shard.
  void ListPrimary(const std::string& address);
  // With term 0 it leads no longer.
  void BecomePrimary(uint64_t term);
  // It now leads `shard`, and refuses every request with HISTORY_LOST.
  void LoseHistory(Shard shard);
  // It reads requests, and answers none.
  void Freeze();
  void Kill();

  // What it has received, answered or not.
  std::vector<v1::RequestId> writes() const;
  size_t locates() const;

 private:
  class Call;
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override;

  const Shard shard_;
  mutable Mutex mutex_;
  v1::LocateReply map_ ABSL_GUARDED_BY(mutex_);
  bool frozen_ ABSL_GUARDED_BY(mutex_) = false;
  bool history_lost_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<v1::RequestId> writes_ ABSL_GUARDED_BY(mutex_);
  size_t locates_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

// Gives each of the members the map of them all.
void FormCluster(const std::vector<ScriptedMember*>& members);

}  // namespace emberps
