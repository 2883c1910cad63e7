#include "server/job/barrier.h"

#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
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

absl::Status ArriveAtBarrier(JobState& job, const v1::GatherRequest& request, Deadline deadline) {
  if (static_cast<size_t>(request.values_size()) > kMaxSumValues) {
    return absl::InvalidArgumentError(absl::StrCat("a sum takes at most ", kMaxSumValues, " values"));
  }
  v1::StoredMember member = *job.member(request.member().rank());
  if (member.round() >= request.round() || job.stored().barrier().round() >= request.round()) return absl::OkStatus();
  member.set_round(request.round());
  *member.mutable_values() = request.values();
  return job.CommitMember(request.member().rank(), member, deadline);
}

absl::StatusOr<std::vector<uint32_t>> TryCompleteBarrier(JobState& job, uint64_t round, Deadline deadline) {
  std::vector<uint32_t> missing;
  std::vector<uint32_t> lapsed;
  if (job.stored().barrier().round() >= round) return missing;
  for (uint32_t rank = 0; rank < job.world_size(); ++rank) {
    const v1::StoredMember* member = job.member(rank);
    if (member != nullptr && (member->left() || member->round() >= round)) continue;
    (member != nullptr && job.IsGivenUp(*member) ? lapsed : missing).push_back(rank);
  }
  if (!lapsed.empty() && job.is_sync()) return job.FailForLapsed("a barrier", lapsed, deadline);
  if (!missing.empty()) return missing;

  v1::Record record;
  v1::BarrierResult& result = *record.mutable_job()->mutable_barrier();
  result.set_round(round);
  result.mutable_lapsed()->Add(lapsed.begin(), lapsed.end());
  SumInRankOrder(job, result);
  EMBER_RETURN_IF_ERROR(job.Commit(record, deadline));
  return missing;
}

}  // namespace emberps
