#include "server/failover/reconciliation.h"

#include "absl/strings/str_cat.h"
#include "common/lineage.h"

namespace emberps::server {
namespace {

// An epoch has one writer, so two histories agree up to the earlier end of the latest epoch that both have.
std::optional<uint64_t> LastShared(const v1::Lineage& own, const v1::Lineage& other) {
  for (const v1::Position& end : own.epoch_ends()) {
    const auto found = std::ranges::find(other.epoch_ends(), end.epoch(), &v1::Position::epoch);
    if (found != other.epoch_ends().end()) return std::min(end.sequence(), found->sequence());
  }
  return std::nullopt;
}

absl::Status KeepRows(absl::string_view cause) {
  return absl::FailedPreconditionError(absl::StrCat(
      cause,
      ", so it keeps them and takes no part; to go on with its rows, run ps_ctl promote on it, and to give "
      "them up, start it on an empty data directory"));
}

}  // namespace

absl::StatusOr<std::optional<uint64_t>> FindCommonRecord(const OwnHistory& own, const v1::ReplicateReply& reply) {
  const v1::Milestone& theirs = reply.lineage().milestone();
  const std::optional<uint64_t> shared = LastShared(own.lineage, reply.lineage());
  if (own.holds_data) {
    // A directory of release 0.1.0 has no identity, and only its epochs show a relation.
    if (!shared && own.lineage.milestone().identity() != theirs.identity()) {
      return KeepRows("its tables share no history with the primary's");
    }
    const v1::Milestone& known = own.acknowledged;
    const bool applies =
        known.durable().epoch() != 0 && (known.identity() == 0 || known.identity() == theirs.identity());
    if (applies && theirs.rewinds() <= known.rewinds() && !Reaches(reply.lineage(), known.durable())) {
      return KeepRows("it has acknowledged changes that the primary lacks");
    }
  }
  return own.origin == reply.origin() ? shared : std::nullopt;
}

}  // namespace emberps::server
