#include "server/member/rescale_driver.h"

#include <glog/logging.h>

#include "common/status.h"
#include "server/storage/file.h"

namespace emberps::server {
namespace {

using Step = v1::AdministerRequest::Rescale;

// How often the cluster's record is read: while clients wait for its next change, and while one may come.
constexpr Milliseconds kPausePoll(15);
constexpr Milliseconds kRescalePoll(100);
constexpr Milliseconds kTransitWait(1000);

}  // namespace

RescaleDriver::RescaleDriver(Replica& replica, SharedMember& member, EtcdSync& etcd)
    : replica_(replica), member_(member), etcd_(etcd), records_(*replica.options().cluster, replica.options().shard) {}

absl::StatusOr<v1::ClusterRecord> RescaleDriver::Take(const Step& step) {
  MutexLock lock(records_mutex_);
  EMBER_ASSIGN_OR_RETURN(v1::ClusterRecord cluster, records_.ReadCluster(stop_.get_token()));
  if (cluster.version() != step.version()) return cluster;
  EMBER_ASSIGN_OR_RETURN(const v1::ClusterRecord next, TakeStep(cluster, step));
  EMBER_ASSIGN_OR_RETURN(cluster, records_.SwapCluster(cluster, next, stop_.get_token()));
  lock.Unlock();
  task_.Request();
  return cluster;
}

void RescaleDriver::Watch(const std::shared_ptr<const ShardImport>& import) {
  const MutexLock lock(mutex_);
  import_ = import;
}

void RescaleDriver::OnImportFailed(uint64_t set, const absl::Status& cause) {
  const MutexLock lock(mutex_);
  failure_ = {set, absl::StrCat("new shard ", replica_.options().shard.ToString(), " at ",
                                replica_.options().cluster->advertise, ": ", cause.message())};
  task_.Request();
}

void RescaleDriver::Describe(v1::RescaleStatus& status) const {
  const ServerOptions& options = replica_.options();
  status.set_free_disk_bytes(FreeDiskBytes(options.data_dir));
  if (options.has_own_checkpoint_dir()) {
    std::error_code unknown;  // Then the folder counts as not there.
    status.set_holds_checkpoints(!is_empty(options.checkpoint_dir, unknown) && !unknown);
  } else {
    status.set_checkpoint_dir(options.checkpoint_dir.string());
  }
  MutexLock lock(mutex_);
  const std::shared_ptr<const ShardImport> import = import_.lock();
  lock.Unlock();
  if (import) import->Describe(*status.mutable_progress());
}

BackgroundTask::Pause RescaleDriver::Run() {
  using enum Placement::Standing;
  const auto [placement, leads, log] = member_.Update(
      [](const SharedMember::Event& e) { return std::tuple(e.member.placement(), e.member.leads(), e.log); });
  if (placement.standing == kRetired) return std::nullopt;
  const v1::ClusterRecord known = etcd_.map()->cluster;
  const bool awaited = log.transit == v1::Transit::PAUSED || log.transit == v1::Transit::SEALED;
  // Otherwise the map's own pace will do.
  if (awaited || placement.standing == kSpare || (leads && known.has_rescale())) {
    MutexLock lock(records_mutex_);
    // The member's own requests report an outage.
    const uint64_t version = records_.ReadCluster(stop_.get_token()).value_or(known).version();
    lock.Unlock();
    if (version != known.version()) etcd_.RefreshMap(Clock::now() + kTransitWait);
  }

  const v1::ClusterRecord cluster = etcd_.map()->cluster;
  absl::Status status = UpdateTransit(cluster);
  status.Update(EndIfDue(cluster, log));
  LOG_IF_EVERY_N(WARNING, !status.ok() && !stop_.stop_requested(), 100) << "the rescale waits: " << status.message();
  return awaited || cluster.rescale().pausing() ? kPausePoll : kRescalePoll;
}

absl::Status RescaleDriver::UpdateTransit(const v1::ClusterRecord& cluster) {
  // Held from the decision to the commit, so that both are of one term.
  const absl::StatusOr<std::shared_ptr<Database>> database = replica_.UseAsPrimary();
  if (!database.ok()) return absl::OkStatus();
  const std::optional<v1::Transit> next =
      member_.Update([&](const SharedMember::Event& e) { return NextTransit(cluster, e.member.state().set(), e.log); });
  if (!next) return absl::OkStatus();
  v1::Record record;
  *record.mutable_transit() = *next;
  EMBER_RETURN_IF_ERROR((*database)->applier().Commit(record, Clock::now() + kTransitWait).status());
  LOG(INFO) << (next->state() == v1::Transit::PAUSED ? "the shard pauses for a rescale" : "the shard takes calls");
  return absl::OkStatus();
}

absl::Status RescaleDriver::EndIfDue(const v1::ClusterRecord& cluster, const LogState& log) {
  Step step;
  step.set_version(cluster.version());
  MutexLock lock(mutex_);
  if (failure_ && cluster.has_rescale() && cluster.rescale().set() == failure_->set) {
    step.set_step(Step::CANCEL);
    step.set_cause(failure_->cause);
    lock.Unlock();
    return Take(step).status();
  }
  lock.Unlock();
  if (log.transit != v1::Transit::PAUSED || log.pause != cluster.version()) return absl::OkStatus();
  if (std::exchange(pause_, log.pause) != log.pause) paused_at_ = Clock::now();
  if (Clock::now() < paused_at_ + kLongestPause) return absl::OkStatus();
  step.set_step(Step::RESUME);
  return Take(step).status();
}

}  // namespace emberps::server
