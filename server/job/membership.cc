#include "server/job/membership.h"

#include <algorithm>

#include "common/limits.h"
#include "common/random_id.h"
#include "common/text.h"
#include "common/transport.h"

namespace emberps::server {

absl::StatusOr<Decision> Membership::Join(const v1::JoinRequest& request) {
  const v1::MemberRef& ref = request.member();
  const v1::StoredMember* holder = job_.member(ref.rank());
  if (holder != nullptr && holder->client() == ref.client()) return Done();
  if (!job_.exists()) return BeginRun(request);
  if (ref.run() != 0 ? ref.run() == job_.stored().definition().run() : !Clashes(request)) return AddMember(ref);
  const std::optional<std::vector<uint32_t>> living = RanksHeardSinceClaim(ref.client());
  if (!living) return Wait{HeartbeatPeriod(job_.lease()) / 4};
  claims_.erase(ref.client());
  if (living->empty()) return BeginRun(request);
  // Runs have no order, so only this keeps a late request of a dead run from ending the living one.
  if (ref.run() != 0) {
    return absl::UnavailableError(absl::StrCat("another run of ", job_.title(), " still has ", RankList(*living)));
  }
  return TakeOverRank(request, *living);
}

bool Membership::HasSameShape(const v1::JoinRequest& request) const {
  return request.mode() == job_.stored().definition().mode() && request.world_size() == job_.world_size();
}

bool Membership::Clashes(const v1::JoinRequest& request) const {
  const v1::StoredMember* holder = job_.member(request.member().rank());
  const bool abandoned = job_.stored().name().empty() && std::ranges::all_of(job_.stored().members(), [&](auto& entry) {
                           return job_.HasLapsed(entry.second);
                         });
  return abandoned || (holder != nullptr && holder->client() != 0) || !HasSameShape(request) ||
         !job_.stored().failure().empty();
}

std::optional<std::vector<uint32_t>> Membership::RanksHeardSinceClaim(uint64_t claimant) {
  const Leases::Time now = job_.now();
  if (claims_.size() > kMaxWorkers) claims_.clear();
  const Leases::Time claimed = claims_.try_emplace(claimant, now).first->second;
  std::vector<uint32_t> living;
  for (const auto& [rank, member] : job_.stored().members()) {
    if (member.left() || !job_.HeardSince(member, now - job_.three_heartbeats())) continue;
    // What a worker sent just before it died may arrive just after its successor's claim.
    if (!job_.HeardSince(member, claimed + HeartbeatPeriod(job_.lease()) / 2)) return std::nullopt;
    living.push_back(rank);
  }
  std::ranges::sort(living);
  return living;
}

absl::StatusOr<Decision> Membership::TakeOverRank(const v1::JoinRequest& request,
                                                  const std::vector<uint32_t>& living) const {
  const uint32_t rank = request.member().rank();
  const v1::StoredMember* holder = job_.member(rank);
  // A worker that has finished and comes again belongs to the next job.
  if ((holder != nullptr && holder->left()) || !job_.stored().failure().empty()) {
    return absl::UnavailableError(absl::StrCat("the last run of ", job_.title(), " still has ", RankList(living)));
  }
  if (!HasSameShape(request)) {
    return absl::FailedPreconditionError(
        absl::StrCat(job_.title(), " runs in mode ", job_.stored().definition().mode(), " with ", job_.world_size(),
                     " workers, but this worker asks for mode ", request.mode(), " with ", request.world_size()));
  }
  if (std::ranges::binary_search(living, rank)) {
    return absl::AlreadyExistsError(absl::StrCat("rank ", rank, " of ", job_.title(), " is held by a living worker"));
  }
  return AddMember(request.member());
}

Decision Membership::BeginRun(const v1::JoinRequest& request) const {
  const v1::MemberRef& ref = request.member();
  v1::StoredJob change;
  v1::JobDefinition& definition = *change.mutable_definition();
  definition.set_run(ref.run() != 0 ? ref.run() : RandomId());
  definition.set_owner(ref.run() != 0 ? request.owner() : definition.run());
  definition.set_mode(request.mode());
  definition.set_world_size(request.world_size());
  definition.set_lease_ms(request.lease_ms());
  auto& members = *change.mutable_members();
  const bool may_be_restart = ref.run() == 0 && job_.exists() && HasSameShape(request);
  if (may_be_restart && job_.stored().name().empty()) {
    const std::vector<uint32_t> finished = FinishedRanks();
    definition.mutable_finished_before()->Assign(finished.begin(), finished.end());
  } else if (may_be_restart) {
    // A named job that did not finish is still the same job: it owns its tables, and its finished workers stay so.
    definition.set_owner(job_.stored().definition().owner());
    for (const auto& [rank, member] : job_.stored().members()) {
      if (member.left() && request.mode() != "sync") members[rank].set_left(true);
    }
  }
  members[ref.rank()].set_client(ref.client());
  members[ref.rank()].set_left(false);
  for (uint32_t rank = 0; rank < job_.world_size(); ++rank) Replace(ref, rank, change);
  return change;
}

std::vector<uint32_t> Membership::FinishedRanks() const {
  // Ranks that finished in the run before still count, until one of them joins again.
  std::vector<uint32_t> ranks = job_.FinishedBefore();
  if (!ranks.empty()) return ranks;
  for (uint32_t rank = 0; rank < job_.world_size(); ++rank) {
    if (const v1::StoredMember* member = job_.member(rank); member != nullptr && member->left()) ranks.push_back(rank);
  }
  return ranks;
}

void Membership::Replace(const v1::MemberRef& claimant, uint32_t rank, v1::StoredJob& change) const {
  const v1::StoredMember* holder = job_.member(rank);
  // Shard 0 decides this, and the new worker tells the other servers.
  if (claimant.run() == 0 && holder != nullptr && !holder->left()) change.add_replaced(holder->client());
}

absl::StatusOr<Decision> Membership::AddMember(const v1::MemberRef& ref) const {
  if (ref.rank() >= job_.world_size()) return absl::InvalidArgumentError("the job has no such rank");
  v1::StoredJob change;
  v1::StoredMember& member = (*change.mutable_members())[ref.rank()];
  member.set_client(ref.client());
  member.set_restarted(job_.member(ref.rank()) != nullptr);
  Replace(ref, ref.rank(), change);
  return change;
}

Decision Membership::Leave(const v1::MemberRef& ref) const {
  const v1::StoredMember* holder = job_.member(ref.rank());
  if (holder == nullptr || holder->client() != ref.client() || holder->left()) return Done();
  const auto left = std::ranges::count_if(job_.stored().members(), [](auto& entry) { return entry.second.left(); });
  if (left + 1 == job_.world_size()) return JobState::End();
  v1::StoredMember member = *holder;
  member.set_left(true);
  return JobState::SetMember(ref.rank(), member);
}

}  // namespace emberps::server
