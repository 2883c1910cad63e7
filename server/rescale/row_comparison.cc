#include "server/rescale/row_comparison.h"

#include <thread>

#include "common/status.h"
#include "common/text.h"
#include "server/rescale/digest.h"

namespace emberps::server {

absl::Status RowComparison::Run() {
  EMBER_ASSIGN_OR_RETURN(const uint64_t last, feed_.AskForLast());
  EMBER_RETURN_IF_ERROR(AwaitWhile([&] { return !rows_changed_ && feed_.ledger().position().sequence() < last; }));
  for (passed_ = !rows_changed_; !passed_;) {
    id_ = RandomId();
    EMBER_ASSIGN_OR_RETURN(passed_, Compare());
  }
  return absl::OkStatus();
}

// Needs no deadline: it waits for the feed, which gets there or fails, and that stops this too.
absl::Status RowComparison::AwaitWhile(absl::FunctionRef<bool()> waits) const {
  while (waits()) {
    if (stop_.stop_requested()) return absl::CancelledError("the import has ended");
    std::this_thread::sleep_for(Milliseconds(5));
  }
  return absl::OkStatus();
}

absl::Status RowComparison::OnRecord(const LogEntry& entry) {
  if (entry.record.request().has_rows()) rows_changed_ = true;
  if (entry.record.check() != id_ || passed_) return absl::OkStatus();
  v1::Record record;
  record.set_check(entry.record.check());
  EMBER_ASSIGN_OR_RETURN(Cut cut, Cut::At(database_, record));
  auto digest = [this, cut = std::move(cut)]() mutable -> absl::StatusOr<v1::FollowReply> {
    // The cut keeps files on the disk, so it goes as soon as it has been read.
    const Cut own = std::move(cut);
    const auto count = [&](uint64_t rows) {
      checked_rows_ += rows;
      return stop_.stop_requested() || passed_ ? absl::CancelledError("the check has ended") : absl::OkStatus();
    };
    v1::FollowReply reply;
    EMBER_RETURN_IF_ERROR(DigestRows(own, feed_.range(), count, reply));
    return reply;
  };
  const MutexLock lock(mutex_);
  digests_.emplace(entry.sequence, std::async(std::launch::async, std::move(digest)));
  return absl::OkStatus();
}

absl::StatusOr<bool> RowComparison::Compare() {
  EMBER_ASSIGN_OR_RETURN(const v1::FollowReply theirs, feed_.AskForDigests(id_));
  EMBER_RETURN_IF_ERROR(AwaitWhile([&] { return feed_.ledger().position().sequence() < theirs.cut(); }));
  MutexLock lock(mutex_);
  auto digest = digests_.extract(theirs.cut());
  lock.Unlock();
  if (digest.empty()) return false;
  EMBER_ASSIGN_OR_RETURN(const v1::FollowReply ours, digest.mapped().get());
  EMBER_RETURN_IF_ERROR(CheckEqual(ours, theirs));
  return true;
}

absl::Status RowComparison::CheckEqual(const v1::FollowReply& ours, const v1::FollowReply& theirs) const {
  // A table that only one of them has is being made or dropped. ps_ctl compares the lists of tables in the pause.
  for (const std::shared_ptr<Table>& table : database_.catalog().tables()) {
    const auto own = std::ranges::find(ours.digests(), table->id, &v1::TableDigest::table);
    const auto other = std::ranges::find(theirs.digests(), table->id, &v1::TableDigest::table);
    if (own == ours.digests().end() || other == theirs.digests().end()) continue;
    if (own->rows() == other->rows() && own->sum() == other->sum()) continue;
    return absl::DataLossError(absl::StrCat("the copy of table ", Quoted(table->spec.name()), " has ", own->rows(),
                                            " rows, which differ from the ", other->rows(), " of the original"));
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
