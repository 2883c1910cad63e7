#include "server/replication/spool.h"

#include <glog/logging.h>

#include "common/refusal.h"
#include "common/status.h"
#include "server/storage/file.h"

namespace emberps::server {
namespace {

constexpr size_t kSpoolReadBytes = size_t{4} << 20;
constexpr uint64_t kSmallestSegmentBytes = uint64_t{16} << 20;

}  // namespace

absl::StatusOr<Spool::Folder> Spool::Folder::Create(const std::filesystem::path& path) {
  EMBER_RETURN_IF_ERROR(RemoveAll(path));
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<Journal> journal, Journal::Open(path));
  EMBER_RETURN_IF_ERROR(journal->Replay(0, [](uint64_t, const std::string&) { return absl::OkStatus(); }));
  return Folder{path, std::move(journal)};
}

Spool::Spool(Source& source, const v1::RecoveryPoint& point, Folder folder)
    : source_(source), rewinds_(point.rewinds()), folder_(std::move(folder)) {
  position_.set_epoch(point.epochs().rbegin()->id());
  position_.set_sequence(point.sequence());
  v1::FollowRequest request;
  request.set_origin(point.origin());
  *request.mutable_position() = position_;
  request.mutable_records();
  thread_ = std::jthread([this, request](const std::stop_token& stop) { TakeRecords(stop, request); });
}

Spool::~Spool() {
  thread_ = {};
  const absl::Status removed = RemoveAll(folder_.path);
  LOG_IF(WARNING, !removed.ok()) << removed.message();
}

void Spool::TakeRecords(const std::stop_token& stop, v1::FollowRequest request) {
  while (!stop.stop_requested()) {
    const absl::StatusOr<v1::FollowReply> reply = source_.Call(request, stop);
    const MutexLock lock(mutex_);
    failure_ = reply.ok() ? Append(*reply) : reply.status();
    changed_.NotifyAll();
    if (!failure_.ok()) return;
    *request.mutable_position() = position_;
    request.mutable_records()->set_next_offset(reply->next_offset());
  }
}

absl::Status Spool::Append(const v1::FollowReply& reply) {
  Journal& journal = *folder_.journal;
  if (FreeDiskBytes(folder_.path) <= journal.bytes()) {
    return absl::ResourceExhaustedError(absl::StrCat("the ", journal.bytes() >> 20,
                                                     " MB of changes since the copy began leave no more than that "
                                                     "free on this server's disk"));
  }
  for (const absl::string_view payload : reply.records()) {
    const uint64_t sequence = position_.sequence() + 1;
    v1::Record record;
    if (!record.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
      return absl::DataLossError(absl::StrCat("record ", sequence, " is malformed"));
    }
    // Pages can be ahead of the spool, so they may hold changes that the source has given up.
    if (record.rewinds() > rewinds_) return Refuse(v1::Refusal::HISTORY_LOST, "its history has been rewound");
    // Segments grow with the journal, since each takes a descriptor.
    journal.StartSegment(std::max(kSmallestSegmentBytes, journal.bytes() / 4));
    EMBER_RETURN_IF_ERROR(journal.Append(sequence, FrameHeader::For(payload), {payload}));
    position_.set_sequence(sequence);
    if (record.epoch() != 0) position_.set_epoch(record.epoch());
  }
  ++replies_;
  source_sequence_ = reply.sequence();
  return absl::OkStatus();
}

absl::StatusOr<v1::Position> Spool::position() const {
  const MutexLock lock(mutex_);
  EMBER_RETURN_IF_ERROR(failure_);
  return position_;
}

absl::Status Spool::Await(uint64_t sequence, const std::stop_token& stop) const {
  const MutexLock lock(mutex_);
  // The next reply may have left the source before now.
  const uint64_t first_fresh_reply = replies_ + 2;
  // Needs no deadline: each call to the source has one.
  while (true) {
    if (replies_ >= first_fresh_reply) sequence = std::min(sequence, source_sequence_);
    if (position_.sequence() >= sequence && ReasonOf(failure_) != v1::Refusal::HISTORY_LOST) return absl::OkStatus();
    EMBER_RETURN_IF_ERROR(failure_);
    if (stop.stop_requested()) return absl::CancelledError("the server is stopping");
    changed_.WaitUntil(mutex_, Clock::now() + Milliseconds(100));
  }
}

absl::Status Spool::SwitchTo(Folder next) {
  MutexLock lock(mutex_);
  const Folder former = std::exchange(folder_, std::move(next));
  const uint64_t last = position_.sequence();
  lock.Unlock();
  return former.journal->Sync(last);
}

absl::StatusOr<v1::FollowReply> Spool::Read(const v1::FollowRequest& request) {
  v1::FollowReply reply;
  MutexLock lock(mutex_);
  const std::shared_ptr<Journal> journal = folder_.journal;
  const uint64_t last = position_.sequence();
  reply.set_sequence(source_sequence_);
  lock.Unlock();

  const uint64_t after = request.position().sequence();
  uint64_t offset = request.records().next_offset();
  EMBER_ASSIGN_OR_RETURN(std::vector<std::string> records, journal->Read(after, last, kSpoolReadBytes, offset));
  // With a later record in it, the segment that is being written stays.
  if (!records.empty()) EMBER_RETURN_IF_ERROR(journal->Release(after));
  for (std::string& record : records) reply.add_records(std::move(record));
  reply.set_next_offset(offset);
  return reply;
}

}  // namespace emberps::server
