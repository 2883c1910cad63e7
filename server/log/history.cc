#include "server/log/history.h"

#include <glog/logging.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/refusal.h"

namespace emberps::server {
namespace {

// A client that sleeps through more restarts than this is told that data may be lost.
constexpr size_t kMostEpochs = 4096;

}  // namespace

History::History(const v1::RecoveryPoint& point)
    : sequence_(point.sequence()),
      identity_(point.identity()),
      rewinds_(point.rewinds()),
      pristine_(point.pristine()),
      epochs_(point.epochs().begin(), point.epochs().end()) {
  for (const v1::Milestone& milestone : point.roster().milestones()) roster_[milestone.shard()] = milestone;
}

void History::Save(v1::RecoveryPoint& point) const {
  point.set_sequence(sequence_);
  point.set_identity(identity_);
  point.set_rewinds(rewinds_);
  point.set_pristine(pristine_);
  point.mutable_epochs()->Add(epochs_.begin(), epochs_.end());
  for (const auto& [shard, milestone] : roster_) *point.mutable_roster()->add_milestones() = milestone;
}

bool History::IsAdvance(const v1::Milestone& milestone) const {
  const auto found = roster_.find(milestone.shard());
  if (found == roster_.end()) return true;
  const v1::Milestone& known = found->second;
  return milestone.identity() == known.identity() && std::pair(milestone.rewinds(), milestone.durable().sequence()) >
                                                         std::pair(known.rewinds(), known.durable().sequence());
}

absl::StatusOr<bool> History::WouldChange(const v1::Roster& roster) const {
  for (const v1::Milestone& milestone : roster.milestones()) {
    if (milestone.shard() >= kMaxServers || milestone.identity() == 0) {
      return absl::InvalidArgumentError(absl::StrCat("a milestone needs an identity, and a shard below ", kMaxServers));
    }
  }
  return roster.overrules() ||
         std::ranges::any_of(roster.milestones(), [&](const v1::Milestone& milestone) { return IsAdvance(milestone); });
}

void History::Apply(uint64_t sequence, const v1::Record& record) {
  CHECK_EQ(sequence, sequence_ + 1) << "records must be applied in order";
  sequence_ = sequence;
  if (record.epoch() != 0) {
    if (epochs_.size() == kMostEpochs) epochs_.pop_front();
    epochs_.emplace_back().set_id(record.epoch());
    epochs_.back().set_first_sequence(sequence);
  }
  if (record.identity() != 0) {
    identity_ = record.identity();
    rewinds_ = record.rewinds();
  }
  pristine_ = record.pristine() || (pristine_ && !record.has_request() && !record.has_job());
  const v1::Roster& roster = record.request().record_roster();
  for (const v1::Milestone& milestone : roster.milestones()) {
    if (roster.overrules() || IsAdvance(milestone)) roster_[milestone.shard()] = milestone;
  }
}

void History::SkipTo(uint64_t sequence) {
  sequence_ = sequence;
  epochs_.clear();
}

v1::Position History::position() const {
  v1::Position position;
  if (!epochs_.empty()) position.set_epoch(epochs_.back().id());
  position.set_sequence(sequence_);
  return position;
}

absl::Status History::CheckPosition(const v1::Position& seen) const {
  uint64_t last = sequence_;
  for (auto epoch = epochs_.rbegin(); epoch != epochs_.rend() && epoch->first_sequence() != 0; ++epoch) {
    if (epoch->id() == seen.epoch()) {
      if (seen.sequence() <= last) return absl::OkStatus();
      return Refuse(v1::Refusal::HISTORY_LOST, absl::StrCat("the server acknowledged changes up to number ",
                                                            seen.sequence(), ", but came back with only ", last));
    }
    last = epoch->first_sequence() - 1;
  }
  return Refuse(
      v1::Refusal::HISTORY_LOST,
      "the server came back without changes that it acknowledged: its data directory is another one, it was restored, "
      "or it crashed before they reached the disk");
}

v1::Lineage History::Describe(uint64_t durable) const {
  v1::Lineage lineage;
  v1::Milestone& own = *lineage.mutable_milestone();
  own.set_identity(identity_);
  own.set_rewinds(rewinds_);
  own.mutable_durable()->set_sequence(durable);
  uint64_t last = sequence_;
  for (auto epoch = epochs_.rbegin(); epoch != epochs_.rend() && epoch->first_sequence() != 0; ++epoch) {
    v1::Position& end = *lineage.add_epoch_ends();
    end.set_epoch(epoch->id());
    end.set_sequence(last);
    if (epoch->first_sequence() <= durable && durable <= last) own.mutable_durable()->set_epoch(epoch->id());
    last = epoch->first_sequence() - 1;
  }
  lineage.set_remembered_from(last + 1);
  for (const auto& [shard, milestone] : roster_) *lineage.mutable_roster()->add_milestones() = milestone;
  return lineage;
}

}  // namespace emberps::server
