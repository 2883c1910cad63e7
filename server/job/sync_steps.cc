#include "server/job/sync_steps.h"

#include "absl/strings/str_cat.h"
#include "common/limits.h"

namespace emberps::server {

absl::Status SyncSteps::Receive(v1::ShareRequest& request) {
  if (request.num_parts() == 0 || request.step() <= job_.step()) return absl::OkStatus();
  if (request.part() >= request.num_parts()) return absl::InvalidArgumentError("a share has no such part");
  size_t bytes = request.SpaceUsedLong();
  const size_t part_bytes = bytes;
  for (const auto& [rank, share] : shares_) bytes += share.bytes;

  Share& share = shares_[request.member().rank()];
  if (share.step > request.step()) return absl::OkStatus();
  if (share.step < request.step() || share.num_parts != request.num_parts()) {
    share = {.step = request.step(), .num_parts = request.num_parts()};
  }
  if (share.parts.contains(request.part())) return absl::OkStatus();
  OnSharesChanged();
  if (bytes > kMaxStepBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the shares of one step may take at most ", kMaxStepBytes >> 20, " MB on a server"));
  }
  share.bytes += part_bytes;
  auto kept = std::make_shared<v1::ShareRequest>();
  kept->set_sits_out(request.sits_out());
  kept->mutable_blocks()->Swap(request.mutable_blocks());
  share.parts[request.part()] = std::move(kept);
  return absl::OkStatus();
}

bool SyncSteps::HasWholeShare(uint32_t rank, uint64_t step) const {
  const auto found = shares_.find(rank);
  return found != shares_.end() && found->second.step == step && found->second.parts.size() == found->second.num_parts;
}

std::vector<uint32_t> SyncSteps::AwaitedRanks() const {
  std::vector<uint32_t> ranks;
  for (uint32_t rank = 0; rank < job_.world_size() && !shares_.empty(); ++rank) {
    if (IsAwaited(rank, job_.step() + 1)) ranks.push_back(rank);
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

void SyncSteps::DiscardOutdated(const v1::StoredJob& change) {
  const size_t before = shares_.size();
  if (change.has_definition()) shares_.clear();
  for (const auto& [rank, listed] : change.members()) {
    if (job_.member(rank) == nullptr || job_.member(rank)->client() != listed.client()) shares_.erase(rank);
  }
  std::erase_if(shares_, [&](const auto& entry) { return entry.second.step <= change.progress().step(); });
  if (shares_.size() != before) OnSharesChanged();
}

void SyncSteps::DiscardIfDead() {
  if (shares_.empty() || !job_.LiveRanks().empty()) return;
  shares_.clear();
  OnSharesChanged();
}

Decision SyncSteps::Decide(const v1::ShareRequest& request, bool held, v1::ShareReply& reply) const {
  const uint64_t step = request.step();
  reply.clear_waiting_for();
  if (step <= job_.step() || !HasWholeShare(request.member().rank(), step)) {
    reply.set_state(step <= job_.step() ? v1::ShareReply::APPLIED : v1::ShareReply::INCOMPLETE);
    return Done();
  }
  reply.set_state(v1::ShareReply::WAITING);
  std::vector<uint32_t> lapsed;
  for (uint32_t rank = 0; rank < job_.world_size(); ++rank) {
    if (IsAwaited(rank, step)) job_.IsGivenUp(rank) ? lapsed.push_back(rank) : reply.add_waiting_for(rank);
  }
  if (!lapsed.empty()) return job_.FailForLapsed(absl::StrCat("step ", step), lapsed);
  if (held || !reply.waiting_for().empty()) return job_.WaitForOthers();

  ReadyStep ready{step, job_.stored().progress(), gradients_};
  for (const auto& [rank, share] : shares_) {
    if (!HasWholeShare(rank, step) || share.parts.begin()->second->sits_out()) continue;
    for (const auto& [number, part] : share.parts) ready.shares[rank].push_back(part);
  }
  return ready;
}

}  // namespace emberps::server
