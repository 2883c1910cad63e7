#include "server/job/barrier.h"

#include "absl/strings/str_cat.h"
#include "common/limits.h"

namespace emberps::server {
namespace {

void SumInRankOrder(const JobState& job, v1::BarrierResult& result) {
  std::optional<uint32_t> first;
  for (uint32_t rank = 0; rank < job.world_size(); ++rank) {
    const v1::StoredMember& member = *job.member(rank);
    if (member.round() != result.round()) continue;
    if (!first) {
      first = rank;
      *result.mutable_sums() = member.values();
    } else if (member.values_size() == result.sums_size()) {
      for (int i = 0; i < member.values_size(); ++i) result.set_sums(i, result.sums(i) + member.values(i));
    } else {
      result.set_error(absl::StrCat("the workers disagree on a sum: rank ", *first, " gave ", result.sums_size(),
                                    " values and rank ", rank, " gave ", member.values_size()));
    }
  }
}

}  // namespace

absl::StatusOr<Decision> DecideBarrier(const JobState& job, const v1::GatherRequest& request, v1::GatherReply& reply) {
  if (static_cast<size_t>(request.values_size()) > kMaxSumValues) {
    return absl::InvalidArgumentError(absl::StrCat("a sum takes at most ", kMaxSumValues, " values"));
  }
  reply.clear_waiting_for();
  const uint64_t round = request.round();
  if (job.stored().barrier().round() > round) {
    return absl::AbortedError("the other workers have gone on past this barrier while this one was silent");
  }
  if (job.stored().barrier().round() == round) {
    *reply.mutable_result() = job.stored().barrier();
    reply.set_step(job.step());
    return Done();
  }
  if (v1::StoredMember caller = *job.member(request.member().rank()); caller.round() < round) {
    caller.set_round(round);
    *caller.mutable_values() = request.values();
    return JobState::SetMember(request.member().rank(), caller);
  }

  std::vector<uint32_t> lapsed;
  for (uint32_t rank = 0; rank < job.world_size(); ++rank) {
    const v1::StoredMember* member = job.member(rank);
    if (member != nullptr && (member->left() || member->round() >= round)) continue;
    job.IsGivenUp(rank) ? lapsed.push_back(rank) : reply.add_waiting_for(rank);
  }
  if (!lapsed.empty() && job.is_sync()) return job.FailForLapsed("a barrier", lapsed);
  if (!reply.waiting_for().empty()) return job.WaitForOthers();

  v1::StoredJob change;
  v1::BarrierResult& result = *change.mutable_barrier();
  result.set_round(round);
  result.mutable_lapsed()->Add(lapsed.begin(), lapsed.end());
  SumInRankOrder(job, result);
  return change;
}

}  // namespace emberps::server
