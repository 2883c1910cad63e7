#include "server/rescale/feed.h"

#include <thread>

#include "common/status.h"
#include "server/log/replayer.h"
#include "server/replication/copy.h"

namespace emberps::server {
namespace {

// A pause lasts at least as long as the lag.
constexpr Milliseconds kLongestLag(200);
constexpr Milliseconds kReportPeriod(100);
constexpr Milliseconds kFeedRetryPause(50);

}  // namespace

Feed::Feed(Directory directory, Shard heir, std::stop_token stop)
    : stop_(std::move(stop)), source_(std::move(directory), heir) {}

absl::Status Feed::Begin(const std::filesystem::path& folder) {
  EMBER_ASSIGN_OR_RETURN(Spool::Folder journal, Spool::Folder::Create(folder));
  EMBER_ASSIGN_OR_RETURN(begun_, source_.Begin(0, stop_));
  spool_.emplace(source_, begun_.point(), std::move(journal));
  ledger_.emplace(begun_.point(), StoredCounts());
  return absl::OkStatus();
}

absl::Status Feed::CopyRows(const v1::StoredTable& table, StoreBuilder& builder, std::atomic<uint64_t>& copied_rows) {
  if (std::ranges::count(begun_.point().tables(), table.id(), &v1::StoredTable::id) == 0) return absl::OkStatus();
  const auto count = [&](uint64_t rows, uint64_t /*hash*/) { copied_rows += rows; };
  return CopyTable({source_, begun_.point(), *spool_, stop_}, table, builder, count).status();
}

v1::FollowRequest Feed::NewRequest() const {
  v1::FollowRequest request;
  request.set_origin(begun_.point().origin());
  *request.mutable_position() = ledger_->position();
  return request;
}

absl::StatusOr<uint64_t> Feed::AskForLast() {
  v1::FollowRequest request = NewRequest();
  request.mutable_progress();
  EMBER_ASSIGN_OR_RETURN(const v1::FollowReply reply, source_.Call(request, stop_));
  return reply.sequence();
}

absl::StatusOr<std::optional<LogEntry>> Feed::TakeRecord() {
  const uint64_t sequence = imported_ = ledger_->position().sequence();
  const bool needs_more = taken_ == read_.records_size();
  if (needs_more) {
    v1::FollowRequest request = NewRequest();
    request.mutable_records()->set_next_offset(read_.next_offset());
    EMBER_ASSIGN_OR_RETURN(read_, spool_->Read(request));
    taken_ = 0;
  }
  // One reply may take so long to import that the source would stop waiting for this shard.
  if (needs_more || Clock::now() >= next_report_) {
    next_report_ = Clock::now() + kReportPeriod;
    EMBER_RETURN_IF_ERROR(ReportProgress(sequence, read_.sequence()));
  }
  if (read_.records().empty()) {
    EMBER_RETURN_IF_ERROR(spool_->Await(sequence + 1, stop_));
    return std::nullopt;
  }
  EMBER_ASSIGN_OR_RETURN(LogEntry entry, ParseEntry(sequence + 1, std::move(*read_.mutable_records(taken_++))));
  entry.payload = {};
  return entry;
}

absl::Status Feed::ReportProgress(uint64_t applied, uint64_t last) {
  const Clock::time_point now = Clock::now();
  const bool was_behind = behind_;
  lag_records_ = last - std::min(last, applied);
  const bool late = mark_ && now - marked_at_ > kLongestLag;
  if (lag_records_ == 0) {
    behind_ = false;
    mark_.reset();
  } else if (applied >= mark_.value_or(0)) {
    behind_ = late;
    mark_ = last;
    marked_at_ = now;
  } else if (late) {
    behind_ = true;
  }
  if (!behind_ && !was_behind) return absl::OkStatus();
  v1::FollowRequest request = NewRequest();
  request.mutable_progress()->set_applied(applied);
  request.mutable_progress()->set_behind(behind_);
  return source_.Call(request, stop_).status();
}

absl::StatusOr<v1::FollowReply> Feed::AskForDigests(uint64_t id) {
  v1::FollowRequest request = NewRequest();
  request.mutable_check()->set_id(id);
  // Needs no deadline: each call has one, and the work takes as long as the tables are large.
  while (true) {
    EMBER_ASSIGN_OR_RETURN(v1::FollowReply reply, source_.Call(request, stop_));
    if (reply.done()) return reply;
    std::this_thread::sleep_for(kFeedRetryPause);
  }
}

}  // namespace emberps::server
