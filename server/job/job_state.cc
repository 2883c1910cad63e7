#include "server/job/job_state.h"

#include <glog/logging.h>

#include "common/status.h"
#include "common/text.h"
#include "server/table/job_change.h"

namespace emberps {

JobState::JobState(Database& database, Leases& leases, v1::StoredJob stored)
    : database_(database), leases_(leases), stored_(std::move(stored)), position_(database.ledger().position()) {
  for (const auto& [rank, member] : stored_.members()) leases_.Add(member.client());
}

JobState::~JobState() {
  for (const auto& [rank, member] : stored_.members()) leases_.Remove(member.client());
}

std::string JobState::title() const { return stored_.name().empty() ? "the job" : "job " + Quoted(stored_.name()); }

const v1::StoredMember* JobState::member(uint32_t rank) const {
  const auto found = stored_.members().find(rank);
  return found == stored_.members().end() ? nullptr : &found->second;
}

bool JobState::HeardSince(const v1::StoredMember& member, Leases::Time since) const {
  return leases_.HeardSince(member.client(), since);
}

bool JobState::HasLapsed(const v1::StoredMember& member) const { return !HeardSince(member, now() - lease()); }

bool JobState::IsGivenUp(const v1::StoredMember& member) const {
  if (HeardSince(member, now() - three_heartbeats())) return false;
  const Leases::Time missed = leases_.MissedSince(member.client());
  return now() >= missed + three_heartbeats() && HasLapsed(member);
}

std::vector<uint32_t> JobState::LiveRanks() const {
  std::vector<uint32_t> ranks;
  for (const auto& [rank, member] : stored_.members()) {
    if (!member.left() && !HasLapsed(member)) ranks.push_back(rank);
  }
  std::ranges::sort(ranks);
  return ranks;
}

absl::Status JobState::CheckMember(const v1::MemberRef& ref) const {
  const v1::StoredMember* holder = member(ref.rank());
  if (holder == nullptr || ref.run() != stored_.definition().run()) {
    return absl::FailedPreconditionError(absl::StrCat(title(), " has ended, or started again without this worker"));
  }
  if (holder->client() != ref.client() || holder->left()) {
    return absl::FailedPreconditionError(
        absl::StrCat("this worker no longer holds rank ", ref.rank(), " of ", title()));
  }
  return stored_.failure().empty() ? absl::OkStatus() : absl::AbortedError(stored_.failure());
}

absl::Status JobState::Commit(v1::Record& record, Deadline deadline) {
  v1::StoredJob& change = *record.mutable_job();
  change.set_name(stored_.name());
  EMBER_ASSIGN_OR_RETURN(const v1::WriteReply committed, database_.Commit(record, deadline));
  position_ = committed.position();
  const bool afresh = change.has_definition() || change.ended();
  for (const auto& [rank, listed] : afresh ? stored_.members() : change.members()) {
    if (const v1::StoredMember* old = member(rank)) leases_.Remove(old->client());
  }
  // Only a living worker brings about a change to its own entry.
  for (const auto& [rank, listed] : change.members()) leases_.Add(listed.client());
  if (change.ended()) {
    stored_.Clear();
    stored_.set_name(change.name());
  } else {
    ApplyJobChange(change, stored_);
  }
  changed.notify_all();
  return absl::OkStatus();
}

absl::Status JobState::CommitMember(uint32_t rank, const v1::StoredMember& member, Deadline deadline) {
  v1::Record record;
  (*record.mutable_job()->mutable_members())[rank] = member;
  return Commit(record, deadline);
}

absl::Status JobState::Fail(const std::string& reason, Deadline deadline) {
  v1::Record record;
  record.mutable_job()->set_failure(reason);
  EMBER_RETURN_IF_ERROR(Commit(record, deadline));
  LOG(WARNING) << title() << " has failed: " << reason;
  return absl::AbortedError(reason);
}

absl::Status JobState::FailForLapsed(const std::string& what, const std::vector<uint32_t>& ranks, Deadline deadline) {
  return Fail(absl::StrCat(what, " failed: nothing was heard from ", RankList(ranks), " for ", lease().count(), " ms"),
              deadline);
}

absl::Status JobState::End(Deadline deadline) {
  v1::Record record;
  record.mutable_job()->set_ended(true);
  return Commit(record, deadline);
}

}  // namespace emberps
