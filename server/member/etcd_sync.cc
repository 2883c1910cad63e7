#include "server/member/etcd_sync.h"

#include <glog/logging.h>

#include "common/status.h"

namespace emberps::server {
namespace {

constexpr Milliseconds kRequestPause(50);
// Clients wait for a map that lacks a shard. Otherwise they ask a shard's own members, and need it only to know those.
constexpr Milliseconds kIncompleteMapPause(100);
constexpr Milliseconds kMapPause(1000);

}  // namespace

absl::Status EtcdSync::Start() {
  const auto is_registered = [](const Member& member) { return member.registered() || member.displaced(); };
  Deadline next_notice;
  while (!member_.Ask(is_registered)) {
    absl::Status status = map() ? SendNextRequest().status() : ReadMap();
    if (status.ok()) continue;
    if (!absl::IsUnavailable(status)) return status;
    if (Clock::now() >= next_notice) {
      LOG(WARNING) << "waiting for etcd: " << status.message();
      next_notice = Clock::now() + std::chrono::seconds(10);
    }
    std::this_thread::sleep_for(kIncompleteMapPause);
  }
  own_task_.Request();
  map_task_.Request();
  return absl::OkStatus();
}

absl::Status EtcdSync::ReadMap() {
  EMBER_ASSIGN_OR_RETURN(ClusterMap map, all_records_.ReadMap(stop_.get_token()));
  const std::optional<v1::ClusterRecord> claim = member_.Ask([&](const Member& member) {
    return ClaimCurrentSet(map.cluster, shard_.count, member.state(), member.HoldsData() && !map.CurrentHasData());
  });
  if (claim) {
    EMBER_ASSIGN_OR_RETURN(map.cluster, all_records_.SwapCluster(map.cluster, *claim, stop_.get_token()));
  }
  const Member::Surroundings surroundings = map.SurroundingsOf(shard_);
  // An import that the member begins looks its sources up in the map.
  MutexLock lock(mutex_);
  map_ = std::make_shared<const ClusterMap>(std::move(map));
  lock.Unlock();
  member_.Update([&](const SharedMember::Event& e) { e.member.OnSurroundings(surroundings, e.now); });
  return absl::OkStatus();
}

// Otherwise clients and ps_ctl would ask spares and retired servers for ever after those were destroyed.
absl::Status EtcdSync::UnlistIdleMembers() {
  const std::shared_ptr<const ClusterMap> known = map();
  const bool is_due = Clock::now() >= next_unlisting_;
  if (is_due || known->cluster.has_rescale()) next_unlisting_ = Clock::now() + kUnlistingPeriod;
  const auto leads_cluster = [&](const Member& member) {
    return shard_.index == 0 && member.leads() && member.placement().standing == Placement::Standing::kCurrent;
  };
  if (!is_due || !member_.Ask(leads_cluster)) return absl::OkStatus();
  return all_records_.UnlistIdleMembers(*known, stop_.get_token());
}

BackgroundTask::Pause EtcdSync::KeepMap() {
  MutexLock lock(mutex_);
  ++reads_begun_;
  lock.Unlock();
  absl::Status read = ReadMap();
  if (read.ok()) read = UnlistIdleMembers();
  // The member's own requests report an outage.
  LOG_IF_EVERY_N(WARNING, !read.ok() && !absl::IsUnavailable(read) && !stop_.stop_requested(), 60) << read.message();
  lock.Lock();
  ++reads_ended_;
  map_read_.NotifyAll();
  return read.ok() && !map_->IsComplete() ? kIncompleteMapPause : kMapPause;
}

void EtcdSync::RefreshMap(Deadline deadline) {
  const MutexLock lock(mutex_);
  const uint64_t wanted = reads_begun_ + 1;
  map_task_.Request();
  while (reads_ended_ < wanted && map_read_.WaitUntil(mutex_, deadline)) {
  }
}

std::shared_ptr<const ClusterMap> EtcdSync::map() const {
  const MutexLock lock(mutex_);
  return map_;
}

absl::StatusOr<bool> EtcdSync::SendNextRequest() {
  // Only this thread makes the member draw an id or count its start.
  const v1::MemberState state = member_.state();
  if (std::pair(state.id(), state.starts()) != stored_run_) {
    // At the start a full disk must not pass for an outage of etcd.
    if (const absl::Status stored = file_.Store(state); !stored.ok()) return absl::InternalError(stored.message());
    stored_run_ = {state.id(), state.starts()};
  }
  v1::ShardRecord expected;
  const auto request = member_.Update([&](const SharedMember::Event& e) {
    std::optional<Member::EtcdRequest> next = e.member.NextEtcdRequest(e.log, e.now);
    if (next) expected = e.member.record();
    return next;
  });
  if (!request) return false;
  const absl::StatusOr<v1::ShardRecord> reply = request->value
                                                    ? own_records_.Swap(expected, *request->value, stop_.get_token())
                                                    : own_records_.Read(stop_.get_token());
  member_.Update([&](const SharedMember::Event& e) {
    e.member.OnEtcdReply(reply, e.now);
    const v1::ShardRecord& record = e.member.record();
    LOG_IF(INFO, record.term() != expected.term() || record.in_sync_size() != expected.in_sync_size())
        << "the shard is in term " << record.term() << ", with " << record.in_sync_size() << " in sync";
  });
  EMBER_RETURN_IF_ERROR(reply.status());
  return true;
}

BackgroundTask::Pause EtcdSync::KeepRecord() {
  const absl::StatusOr<bool> sent = SendNextRequest();
  if (stop_.stop_requested()) return std::nullopt;
  if (sent.ok() && !*sent) return kRequestPause;
  LOG_IF(WARNING, !sent.ok() && answering_) << "no failover is possible for now: " << sent.status().message();
  LOG_IF(INFO, sent.ok() && !answering_) << "etcd answers again";
  answering_ = sent.ok();
  return sent.ok() ? Milliseconds(0) : kRequestPause;
}

}  // namespace emberps::server
