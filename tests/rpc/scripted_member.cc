#include "tests/rpc/scripted_member.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/refusal.h"
#include "common/transport.h"
#include "emberps_v1/status.pb.h"
#include "rpc/wire.h"
#include "tests/support/run_program.h"

namespace emberps {

class ScriptedMember::Call final : public grpc::ServerGenericBidiReactor {
 public:
  Call(ScriptedMember& member, grpc::GenericCallbackServerContext& context) : member_(member), context_(context) {
    StartRead(&request_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return End(grpc::Status::OK);
    const auto calls = [&](const char* method) { return absl::StrContains(context_.method(), method); };
    MutexLock lock(member_.mutex_);
    if (v1::WriteRequest write; calls("/Write") && FromWire(request_, write)) member_.writes_.push_back(write.id());
    if (calls("/Locate")) ++member_.locates_;
    const v1::LocateReply map = member_.map_;
    const bool frozen = member_.frozen_;
    const bool history_lost = member_.history_lost_;
    lock.Unlock();
    if (frozen) return;
    if (calls("/Locate")) return Answer(map.SerializeAsString());
    if (v1::StatusRequest status; calls("/Status") && FromWire(request_, status) && !status.of_primary()) {
      return Answer("");
    }
    if (history_lost) return RefuseWith(v1::Refusal::HISTORY_LOST, "unknown history");
    map.leads_term() != 0 ? Answer("") : RefuseWith(v1::Refusal::NOT_PRIMARY, "it is a standby");
  }
  void OnWriteDone(bool ok) override {
    const MutexLock lock(mutex_);
    if (ok && !ended_) StartRead(&request_);
  }
  void OnCancel() override { End(grpc::Status::CANCELLED); }
  void OnDone() override { delete this; }

  void Answer(const std::string& bytes) {
    const grpc::Slice slice(bytes);
    reply_ = grpc::ByteBuffer(&slice, 1);
    const MutexLock lock(mutex_);
    if (!ended_) StartWrite(&reply_);
  }
  void RefuseWith(v1::Refusal::Reason reason, const std::string& message) {
    v1::Refusal refusal;
    refusal.set_reason(reason);
    context_.AddTrailingMetadata(kRefusalTrailer, refusal.SerializeAsString());
    End({static_cast<grpc::StatusCode>(Refuse(reason, message).code()), message});
  }
  void End(const grpc::Status& status) {
    MutexLock lock(mutex_);
    if (std::exchange(ended_, true)) return;
    lock.Unlock();
    Finish(status);
  }

  ScriptedMember& member_;
  grpc::GenericCallbackServerContext& context_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
  Mutex mutex_;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

ScriptedMember::ScriptedMember(Shard shard, const std::string& cluster) : shard_(shard) {
  map_.set_cluster(cluster);
  map_.set_num_shards(shard.count);
  map_.set_own_shard(shard.index);
  map_.set_own_num_shards(shard.count);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterCallbackGenericService(this);
  server_ = builder.BuildAndStart();
  RequireOk(server_ ? absl::OkStatus() : absl::UnavailableError("cannot listen"));
  address_ = absl::StrCat("127.0.0.1:", port);
}

void ScriptedMember::List(const std::vector<const ScriptedMember*>& members) {
  const MutexLock lock(mutex_);
  map_.clear_members();
  std::set<uint32_t> shards;
  for (const ScriptedMember* member : members) {
    v1::LocateReply::Member& listed = *map_.add_members();
    listed.set_address(member->address_);
    listed.set_shard(member->shard_.index);
    listed.set_num_shards(member->shard_.count);
    listed.set_primary(shards.insert(member->shard_.index).second);
  }
}

void ScriptedMember::ListPrimary(const std::string& address) {
  const MutexLock lock(mutex_);
  for (v1::LocateReply::Member& listed : *map_.mutable_members()) listed.set_primary(false);
  v1::LocateReply::Member& listed = *map_.add_members();
  listed.set_address(address);
  listed.set_shard(shard_.index);
  listed.set_num_shards(shard_.count);
  listed.set_primary(true);
}

void ScriptedMember::BecomePrimary(uint64_t term) {
  const MutexLock lock(mutex_);
  map_.set_leads_term(term);
}

void ScriptedMember::LoseHistory(Shard shard) {
  const MutexLock lock(mutex_);
  map_.set_own_shard(shard.index);
  history_lost_ = true;
}

void ScriptedMember::Freeze() {
  const MutexLock lock(mutex_);
  frozen_ = true;
}

void ScriptedMember::Kill() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
  server_.reset();
}

std::vector<v1::RequestId> ScriptedMember::writes() const {
  const MutexLock lock(mutex_);
  return writes_;
}

size_t ScriptedMember::locates() const {
  const MutexLock lock(mutex_);
  return locates_;
}

grpc::ServerGenericBidiReactor* ScriptedMember::CreateReactor(grpc::GenericCallbackServerContext* context) {
  return new Call(*this, *context);
}

void FormCluster(const std::vector<ScriptedMember*>& members) {
  for (ScriptedMember* member : members) member->List({members.begin(), members.end()});
}

}  // namespace emberps
