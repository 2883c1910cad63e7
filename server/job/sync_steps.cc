#include "server/job/sync_steps.h"

#include "common/limits.h"
#include "common/status.h"
#include "server/job/step_gradients.h"

namespace emberps {

absl::Status SyncSteps::Receive(v1::ShareRequest& request) {
  if (request.num_parts() == 0 || request.step() <= job_.stored().progress().step()) return absl::OkStatus();
  if (request.part() >= request.num_parts()) return absl::InvalidArgumentError("a share has no such part");
  size_t bytes = request.SpaceUsedLong();
  const size_t part_bytes = bytes;
  for (const auto& [rank, share] : shares_) bytes += share.bytes;

  Share& share = shares_[request.member().rank()];
  if (share.step > request.step()) return absl::OkStatus();
  if (share.step < request.step() || share.num_parts != request.num_parts()) {
    share = {.run = request.member().run(), .step = request.step(), .num_parts = request.num_parts()};
  }
  if (share.parts.contains(request.part())) return absl::OkStatus();
  if (bytes > kMaxStepBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the shares of one step may take at most ", kMaxStepBytes >> 20, " MB on a server"));
  }
  share.bytes += part_bytes;
  v1::ShareRequest& kept = share.parts[request.part()];
  kept.set_sits_out(request.sits_out());
  kept.mutable_blocks()->Swap(request.mutable_blocks());
  return absl::OkStatus();
}

bool SyncSteps::HasWholeShare(uint32_t rank, uint64_t step) const {
  const auto found = shares_.find(rank);
  return found != shares_.end() && found->second.step == step && found->second.parts.size() == found->second.num_parts;
}

std::vector<uint32_t> SyncSteps::AwaitedRanks() const {
  std::vector<uint32_t> ranks;
  for (uint32_t rank = 0; rank < job_.world_size() && !shares_.empty(); ++rank) {
    if (IsAwaited(rank, job_.stored().progress().step() + 1)) ranks.push_back(rank);
  }
  return ranks;
}

bool SyncSteps::IsAwaited(uint32_t rank, uint64_t step) const {
  const v1::StoredMember* member = job_.member(rank);
  if (member != nullptr && (member->left() || job_.IsAtBarrier(*member))) return false;
  // A worker can be ahead only of a server that lost data.
  const bool ahead = shares_.contains(rank) && shares_.at(rank).step > step;
  return !ahead && !HasWholeShare(rank, step);
}

void SyncSteps::Discard(uint32_t rank) {
  std::erase_if(shares_, [&](const auto& entry) {
    return entry.first == rank || entry.second.run != job_.stored().definition().run();
  });
}

absl::StatusOr<std::vector<uint32_t>> SyncSteps::TryComplete(uint64_t step, Deadline deadline) {
  std::vector<uint32_t> missing;
  std::vector<uint32_t> lapsed;
  if (job_.stored().progress().step() >= step) return missing;
  for (uint32_t rank = 0; rank < job_.world_size(); ++rank) {
    if (!IsAwaited(rank, step)) continue;
    const v1::StoredMember* member = job_.member(rank);
    (member != nullptr && job_.IsGivenUp(*member) ? lapsed : missing).push_back(rank);
  }
  const std::string what = absl::StrCat("step ", step);
  if (!lapsed.empty()) return job_.FailForLapsed(what, lapsed, deadline);
  if (!missing.empty()) return missing;

  const absl::Status applied = Apply(step, deadline);
  if (absl::IsUnavailable(applied)) return applied;
  if (!applied.ok()) return job_.Fail(absl::StrCat(what, " failed: ", applied.message()), deadline);
  std::erase_if(shares_, [&](const auto& entry) { return entry.second.step <= step; });
  return missing;
}

absl::Status SyncSteps::Apply(uint64_t step, Deadline deadline) {
  StepGradients gradients;
  v1::JobProgress done;
  done.set_step(step);
  for (const auto& [rank, share] : shares_) {
    if (!HasWholeShare(rank, step) || share.parts.begin()->second.sits_out()) continue;
    gradients.BeginShare();
    done.add_counted_ranks(rank);
    for (const auto& [number, part] : share.parts) {
      EMBER_RETURN_IF_ERROR(gradients.Add(job_.database().ledger(), part));
    }
  }
  const v1::JobProgress before = job_.stored().progress();
  const auto commit = [&](v1::RowChange& change, const v1::JobProgress::PartialStep* last_row) {
    v1::Record record;
    record.mutable_request()->mutable_rows()->Swap(&change);
    v1::JobProgress& progress = *record.mutable_job()->mutable_progress();
    progress = last_row == nullptr ? done : before;
    if (last_row != nullptr) {
      *progress.mutable_partial() = *last_row;
      progress.mutable_partial()->set_step(step);
    }
    return job_.Commit(record, deadline);
  };
  return gradients.Emit(job_.database().max_write_bytes(),
                        before.partial().step() == step ? &before.partial() : nullptr, commit);
}

}  // namespace emberps
