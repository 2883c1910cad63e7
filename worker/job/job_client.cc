#include "worker/job/job_client.h"

#include <algorithm>
#include <thread>

#include "common/text.h"
#include "common/transport.h"
#include "rpc/calls.h"
#include "worker/job/step_share.h"
#include "worker/long_wait.h"

namespace emberps {

JobClient::JobClient(Cluster& cluster, const CommunicatorSettings& settings, const JobPlacement& placement)
    : cluster_(cluster),
      straggler_timeout_(settings.straggler_timeout),
      send_window_(settings.thread_pool_size),
      sync_(settings.mode == Mode::kSync) {
  join_.mutable_member()->set_job(placement.job);
  join_.mutable_member()->set_rank(placement.rank);
  join_.mutable_member()->set_client(cluster.id());
  join_.set_mode(ModeName(settings.mode));
  join_.set_world_size(placement.world_size);
  join_.set_lease_ms(settings.worker_lease);
}

std::vector<size_t> JobClient::KeepersIn(const ServerSet& set) const { return sync_ ? set.Servers() : set.Servers(0); }

absl::StatusOr<v1::JoinReply> JobClient::JoinShardZero() {
  // A member's request to join changes nothing.
  return cluster_.CallShardZero(kJoin, join_);
}

absl::Status JobClient::Join() {
  const MutexLock lock(mutex_);
  EMBER_ASSIGN_OR_RETURN(const v1::JoinReply first, JoinShardZero());
  join_.mutable_member()->set_run(first.run());
  join_.set_owner(first.owner());
  restarted_ = first.restarted();
  follows_failure_ = !first.replaced().empty() || !first.finished_before().empty();
  join_.set_lease_ms(first.lease_ms());

  const Milliseconds period = HeartbeatPeriod(Milliseconds(first.lease_ms()));
  heartbeats_.emplace(period, [this, period] { return Beat(period); });
  return cluster_.Run([&](ServerSet& set) {
    mutex_.AssumeHeld();
    EMBER_RETURN_IF_ERROR(set.Fence({first.replaced().data(), static_cast<size_t>(first.replaced_size())}));
    return JoinAll(set);
  });
}

BackgroundTask::Pause JobClient::Beat(Milliseconds period) {
  const Deadline next = Clock::now() + period;
  v1::HeartbeatRequest request;
  request.set_client(cluster_.id());
  // A missed heartbeat needs no answer: the next one follows, and the worker's own calls report a dead server.
  cluster_.Run([&](ServerSet& set) { return TryEach(set, KeepersIn(set), kHeartbeat, request, period).front(); })
      .IgnoreError();
  if (!cluster_.health().status().ok()) return std::nullopt;
  return std::chrono::duration_cast<Milliseconds>(next - Clock::now());
}

absl::StatusOr<std::vector<uint32_t>> JobClient::AwaitRelaunch() {
  const Deadline deadline = Clock::now() + Milliseconds(join_.lease_ms());
  for (bool first = true;; first = false) {
    EMBER_ASSIGN_OR_RETURN(const v1::JoinReply reply, JoinShardZero());
    std::vector<uint32_t> finished(reply.finished_before().begin(), reply.finished_before().end());
    if (finished.empty() || Clock::now() >= deadline) return finished;
    if (first) Notice("a reset is waiting for ", RankList(finished), ", which had finished in the last run");
    std::this_thread::sleep_for(Health::kCheckPeriod);
    EMBER_RETURN_IF_ERROR(cluster_.health().Check());
  }
}

absl::Status JobClient::JoinAll(ServerSet& set) {
  EMBER_ASSIGN_OR_RETURN(const auto replies, CallEach(set, KeepersIn(set), kJoin, join_, set.retry_policy()));
  const v1::JoinReply& leader = *std::ranges::max_element(replies, {}, &v1::JoinReply::step);
  step_ = leader.step();
  round_ = std::ranges::max_element(replies, {}, &v1::JoinReply::round)->round();
  std::vector<size_t> behind_in_steps;
  std::vector<size_t> behind_in_rounds;
  for (size_t server = 0; server < replies.size(); ++server) {
    if (replies[server].step() < step_) behind_in_steps.push_back(server);
    if (replies[server].round() < round_) behind_in_rounds.push_back(server);
  }
  const StepShare empty(join_.member(), step_, /*sits_out=*/!leader.counted(), set, {});
  EMBER_RETURN_IF_ERROR(empty.Send(set, behind_in_steps, send_window_, straggler_timeout_));
  if (!behind_in_rounds.empty()) EMBER_RETURN_IF_ERROR(GatherAt(set, behind_in_rounds, {}).status());
  if (step_ > 0) Notice("rank ", join_.member().rank(), " rejoins the job after step ", step_);
  return absl::OkStatus();
}

absl::Status JobClient::Rejoin(ServerSet& set, size_t server, const RetryPolicy& policy) {
  return server == 0 || sync_ ? CallOne(set, server, kJoin, join_, policy).status() : absl::OkStatus();
}

absl::Status JobClient::Step(const ServerSet& set, std::vector<PackedMessage> share) {
  const MutexLock lock(mutex_);
  StepShare parts(join_.member(), ++step_, /*sits_out=*/false, set, std::move(share));
  // The new servers of a rescale know which rows have had the step.
  return cluster_.Run([&](ServerSet& current) {
    parts.CutFor(current);
    return parts.Send(current, current.Servers(), send_window_, straggler_timeout_);
  });
}

absl::StatusOr<v1::BarrierResult> JobClient::Gather(std::span<const double> values) {
  const MutexLock lock(mutex_);
  ++round_;
  const auto gather = [&](ServerSet& set) {
    mutex_.AssumeHeld();
    return GatherAt(set, KeepersIn(set), values);
  };
  EMBER_ASSIGN_OR_RETURN(const v1::GatherReply reply, cluster_.Run(gather));
  step_ = std::max(step_, reply.step());
  if (!reply.result().lapsed().empty()) {
    Notice("warning: a barrier went on without ", RankList(reply.result().lapsed()), ", whose lease has lapsed");
  }
  return reply.result();
}

absl::StatusOr<v1::GatherReply> JobClient::GatherAt(ServerSet& set, std::vector<size_t> servers,
                                                    std::span<const double> values) {
  std::vector<v1::GatherReply> replies(set.size());
  LongWait wait("a barrier", straggler_timeout_);
  while (true) {
    Calls calls(set, set.retry_policy());
    for (const size_t server : servers) {
      v1::GatherRequest request;
      *request.mutable_member() = join_.member();
      request.set_round(round_);
      request.mutable_values()->Add(values.begin(), values.end());
      calls.Start(server, kGather, std::move(request), [&replies, server](v1::GatherReply& reply) {
        replies[server] = std::move(reply);
        return absl::OkStatus();
      });
    }
    EMBER_RETURN_IF_ERROR(calls.Finish());
    std::erase_if(servers, [&](size_t server) { return replies[server].waiting_for().empty(); });
    if (servers.empty()) break;
    EMBER_RETURN_IF_ERROR(wait.StillWaitingFor(RankList(replies[servers.front()].waiting_for())));
  }
  // A worker that died between two servers gave its values to some only, and its successor cannot make up for that.
  const auto whole = std::ranges::find_if(
      replies, [](const v1::GatherReply& reply) { return reply.has_result() && reply.result().error().empty(); });
  v1::GatherReply outcome = whole != replies.end() ? *whole : replies.front();
  outcome.set_step(std::ranges::max_element(replies, {}, &v1::GatherReply::step)->step());
  return outcome;
}

absl::Status JobClient::Leave() {
  const MutexLock lock(mutex_);
  v1::LeaveRequest request;
  *request.mutable_member() = join_.member();
  return cluster_.Run([&](ServerSet& set) {
    // Shard 0 last, since the next job may begin as soon as it sees this one end.
    std::vector<size_t> others = KeepersIn(set);
    others.erase(others.begin());
    EMBER_RETURN_IF_ERROR(CallEach(set, others, kLeave, request, set.retry_policy()).status());
    return CallOne(set, 0, kLeave, request, set.retry_policy()).status();
  });
}

void JobClient::StopHeartbeats() {
  if (heartbeats_) heartbeats_->Stop();
}

}  // namespace emberps
