#include "server/storage/journal.h"

#include <fcntl.h>
#include <glog/logging.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/refusal.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps::server {
namespace {

constexpr const char* kSegmentSuffix = ".log";
constexpr const char* kBroken = "the journal has failed, and the server must be restarted";

// Where the record after `last` begins in a segment of `size` bytes, or `size` if the segment ends sooner.
absl::StatusOr<uint64_t> OffsetAfter(uint64_t last, uint64_t first_sequence, const File& file, uint64_t size) {
  uint64_t offset = 0;
  for (uint64_t sequence = first_sequence; sequence <= last && offset < size; ++sequence) {
    EMBER_ASSIGN_OR_RETURN(const FrameHeader header, ReadFrameHeader(file, size, offset, sequence));
    offset += header.frame_bytes();
  }
  return offset;
}

// After a failed sync, Linux keeps the bytes in memory as if they were on the disk. Only writing them again puts them
// there.
absl::Status RewriteAfter(uint64_t synced, uint64_t first_sequence, const File& file, uint64_t size) {
  uint64_t offset = 0;
  for (uint64_t sequence = first_sequence; sequence <= synced && offset < size; ++sequence) {
    const absl::StatusOr<FrameHeader> header = ReadFrameHeader(file, size, offset, sequence);
    // Replay reports damage, if it needs these records.
    if (absl::IsDataLoss(header.status())) break;
    EMBER_RETURN_IF_ERROR(header.status());
    offset += header->frame_bytes();
  }
  constexpr uint64_t kPieceBytes = uint64_t{1} << 20;
  for (std::string piece; offset < size; offset += piece.size()) {
    piece.resize(std::min(kPieceBytes, size - offset));
    EMBER_RETURN_IF_ERROR(file.ReadAt(offset, piece));
    EMBER_RETURN_IF_ERROR(file.WriteAt(offset, {piece}));
  }
  return file.Sync();
}

}  // namespace

Journal::Journal(File folder, SyncMark mark, std::deque<std::shared_ptr<Segment>> segments)
    : folder_(std::move(folder)), mark_(std::move(mark)), synced_(mark_.opened_at()), segments_(std::move(segments)) {
  for (const std::shared_ptr<Segment>& segment : segments_) bytes_ += segment->bytes;
}

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(const std::filesystem::path& folder) {
  EMBER_RETURN_IF_ERROR(MakeDirectory(folder));
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(folder));
  std::deque<std::shared_ptr<Segment>> segments;
  for (const std::string& name : names) {
    absl::string_view stem = name;
    uint64_t first_sequence = 0;
    if (!absl::ConsumeSuffix(&stem, kSegmentSuffix) || !absl::SimpleAtoi(stem, &first_sequence)) continue;
    EMBER_ASSIGN_OR_RETURN(File file, File::Open(folder / name, O_RDWR));
    EMBER_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
    segments.push_back(std::make_shared<Segment>(Segment{first_sequence, std::move(file), size}));
  }
  EMBER_ASSIGN_OR_RETURN(File directory, File::Open(folder, O_RDONLY | O_DIRECTORY));
  EMBER_RETURN_IF_ERROR(directory.Sync());
  if (std::ranges::find(names, kMarkFile) == names.end()) {
    LOG_IF(WARNING, !segments.empty()) << "the journal has no " << kMarkFile
                                       << " file, so any damage in it counts as a torn tail";
    EMBER_RETURN_IF_ERROR(SyncMark::Create(folder / kMarkFile));
  }
  EMBER_ASSIGN_OR_RETURN(SyncMark mark, SyncMark::Open(folder / kMarkFile));
  const uint64_t synced = mark.opened_at();
  for (size_t number = 0; number < segments.size(); ++number) {
    if (number + 1 < segments.size() && segments[number + 1]->first_sequence <= synced + 1) continue;
    const Segment& segment = *segments[number];
    EMBER_RETURN_IF_ERROR(RewriteAfter(synced, segment.first_sequence, segment.file, segment.bytes));
  }
  return std::unique_ptr<Journal>(new Journal(std::move(directory), std::move(mark), std::move(segments)));
}

absl::Status Journal::Replay(uint64_t after, Visitor visit) {
  // No lock is held while `visit` runs, since it may wait for a round of write-back, which syncs the journal.
  MutexLock sync_lock(sync_mutex_);
  MutexLock lock(mutex_);
  const uint64_t synced = synced_;
  const std::deque<std::shared_ptr<Segment>> segments = segments_;
  lock.Unlock();
  sync_lock.Unlock();

  uint64_t last = after;
  std::string payload;
  for (size_t number = 0; number < segments.size(); ++number) {
    if (number + 1 < segments.size() && segments[number + 1]->first_sequence <= after + 1) continue;
    const Segment& segment = *segments[number];
    uint64_t offset = 0;
    absl::Status read = absl::OkStatus();
    if (segment.first_sequence > last + 1) {
      read =
          absl::DataLossError(absl::StrCat("records ", last + 1, " to ", segment.first_sequence - 1,
                                           " are missing before offset 0 of ", Quoted(segment.file.path().string())));
    }
    // A segment is made just before its first record is written.
    if (read.ok() && segment.bytes == 0) {
      read = absl::DataLossError(Quoted(segment.file.path().string()) + " is damaged at offset 0: it is empty");
    }
    for (uint64_t sequence = segment.first_sequence; read.ok() && offset < segment.bytes; ++sequence) {
      read = ReadFrame(segment.file, segment.bytes, offset, sequence, payload);
      if (!read.ok()) break;
      offset += sizeof(FrameHeader) + payload.size();
      if (sequence <= last) continue;
      EMBER_RETURN_IF_ERROR(visit(sequence, std::exchange(payload, {})));
      last = sequence;
    }
    if (read.ok()) continue;
    if (!absl::IsDataLoss(read) || last < synced) return read;
    LOG(WARNING) << "dropping the journal's torn tail: " << read.message();
    EMBER_RETURN_IF_ERROR(CutTail(number, offset));
    break;
  }
  lock.Lock();
  if (last < synced) {
    const std::string end = segments_.empty() ? Quoted(folder_.path().string())
                                              : absl::StrCat(Quoted(segments_.back()->file.path().string()),
                                                             " at offset ", segments_.back()->bytes);
    return absl::DataLossError(
        absl::StrCat("the journal ends with record ", last, " in ", end, ", but it was synced up to record ", synced,
                     ": one of its files, or of the store's, is missing, cut short or from an older copy"));
  }
  appended_ = last;
  return absl::OkStatus();
}

absl::Status Journal::CutAfter(uint64_t last) {
  const MutexLock sync_lock(sync_mutex_);
  // The mark goes first, since a journal that ends before it does not open.
  synced_ = std::min(synced_, last);
  EMBER_RETURN_IF_ERROR(mark_.Write(synced_));
  EMBER_RETURN_IF_ERROR(mark_.Sync());
  MutexLock lock(mutex_);
  const size_t kept = std::ranges::upper_bound(segments_, last, {}, &Segment::first_sequence) - segments_.begin();
  const std::shared_ptr<const Segment> segment = kept > 0 ? segments_[kept - 1] : nullptr;
  lock.Unlock();
  if (segment == nullptr) return CutTail(0, 0);
  EMBER_ASSIGN_OR_RETURN(const uint64_t offset,
                         OffsetAfter(last, segment->first_sequence, segment->file, segment->bytes));
  return CutTail(kept - 1, offset);
}

absl::Status Journal::CutTail(size_t segment_number, uint64_t offset) {
  const MutexLock lock(mutex_);
  while (segments_.size() > segment_number + (offset > 0 ? 1 : 0)) {
    EMBER_RETURN_IF_ERROR(RemoveAll(segments_.back()->file.path()));
    bytes_ -= segments_.back()->bytes;
    segments_.pop_back();
  }
  EMBER_RETURN_IF_ERROR(folder_.Sync());
  if (offset == 0) return absl::OkStatus();
  Segment& segment = *segments_.back();
  bytes_ -= std::exchange(segment.bytes, offset) - offset;
  EMBER_RETURN_IF_ERROR(segment.file.Truncate(offset));
  return segment.file.Sync();
}

absl::Status Journal::Append(uint64_t sequence, FrameHeader header, absl::Span<const absl::string_view> payload) {
  MutexLock lock(mutex_);
  EMBER_RETURN_IF_ERROR(broken_);
  // After a failed first append, the segment for this sequence number is there already.
  if (start_segment_ && (segments_.empty() || segments_.back()->first_sequence != sequence)) {
    const std::string name = absl::StrFormat("%020d%s", sequence, kSegmentSuffix);
    EMBER_ASSIGN_OR_RETURN(File file, File::Open(folder_.path() / name, O_RDWR | O_CREAT | O_TRUNC));
    segments_.push_back(std::make_shared<Segment>(
        Segment{.first_sequence = sequence, .file = std::move(file), .entry_unsynced = true}));
  }
  start_segment_ = false;
  const std::shared_ptr<Segment> segment = segments_.back();
  const uint64_t offset = segment->bytes;
  CHECK_EQ(sequence, offset == 0 ? segment->first_sequence : appended_ + 1) << "the journal would have a gap";
  lock.Unlock();

  std::vector<absl::string_view> frame(1 + payload.size(), header.Seal(sequence));
  std::ranges::copy(payload, frame.begin() + 1);
  absl::Status written = segment->file.WriteAt(offset, frame);
  const absl::Status undone = written.ok() ? written : segment->file.Truncate(offset);
  lock.Lock();
  BreakOn(undone);
  EMBER_RETURN_IF_ERROR(written);
  segment->bytes += header.frame_bytes();
  segment->unsynced = true;
  bytes_ += header.frame_bytes();
  bytes_ever_appended_ += header.frame_bytes();
  appended_ = sequence;
  return absl::OkStatus();
}

void Journal::StartSegment(uint64_t min_bytes) {
  const MutexLock lock(mutex_);
  start_segment_ |= segments_.empty() || segments_.back()->bytes >= min_bytes;
}

absl::Status Journal::Sync(uint64_t sequence) {
  const MutexLock sync_lock(sync_mutex_);
  if (sequence <= synced_) return absl::OkStatus();
  const absl::Status status = SyncSegments();
  const MutexLock lock(mutex_);
  BreakOn(status);
  return broken_;
}

absl::Status Journal::SyncSegments() {
  std::vector<std::pair<std::shared_ptr<Segment>, uint64_t>> unsynced;
  bool new_files = false;
  uint64_t appended = 0;
  {
    const MutexLock lock(mutex_);
    EMBER_RETURN_IF_ERROR(broken_);
    appended = appended_;
    for (const std::shared_ptr<Segment>& segment : segments_) {
      if (std::exchange(segment->unsynced, false)) unsynced.emplace_back(segment, segment->bytes);
      new_files |= std::exchange(segment->entry_unsynced, false);
    }
  }
  for (const auto& [segment, bytes] : unsynced) {
    EMBER_RETURN_IF_ERROR(segment->file.Sync());
    // Synced records are seldom read again, and would otherwise push RocksDB's files out of memory.
    constexpr uint64_t kStep = uint64_t{4} << 20;
    segment->file.Uncache(bytes / kStep * kStep);
  }
  if (new_files) EMBER_RETURN_IF_ERROR(folder_.Sync());
  RaiseMark(appended);
  return absl::OkStatus();
}

void Journal::RaiseMark(uint64_t sequence) {
  if (sequence <= synced_) return;
  synced_ = sequence;
  // The records are durable either way. A stale mark only makes damage to them look like a torn tail.
  const absl::Status marked = mark_.Write(synced_);
  LOG_IF(WARNING, !marked.ok()) << marked.message();
}

absl::Status Journal::Release(uint64_t sequence, uint64_t kept_bytes) {
  const MutexLock releasing(release_mutex_);
  {
    // Without a journal, nothing else would tell that the store has gone back.
    const MutexLock sync_lock(sync_mutex_);
    RaiseMark(sequence);
  }
  while (true) {
    MutexLock lock(mutex_);
    if (segments_.empty() || segments_.front()->first_sequence > sequence) return absl::OkStatus();
    // A round that begins in the middle of a record ends before it, so a segment may reach past the round's point.
    const uint64_t last = segments_.size() > 1 ? segments_[1]->first_sequence - 1 : appended_;
    if (last > sequence || (kept_bytes > 0 && bytes_ <= kept_bytes)) return absl::OkStatus();
    const std::shared_ptr<Segment> segment = segments_.front();
    lock.Unlock();
    EMBER_RETURN_IF_ERROR(RemoveAll(segment->file.path()));
    lock.Lock();
    bytes_ -= segment->bytes;
    segments_.pop_front();
    // Closing a large file takes long, so `segment` must outlive the lock.
    lock.Unlock();
  }
}

absl::StatusOr<std::vector<std::string>> Journal::Read(uint64_t after, uint64_t last, size_t bytes,
                                                       uint64_t& offset) const {
  std::vector<std::string> records;
  MutexLock lock(mutex_);
  if (after >= std::min(last, appended_)) return records;
  const auto later = std::ranges::upper_bound(segments_, after + 1, {}, &Segment::first_sequence);
  const auto gone = [&] {
    return Refuse(v1::Refusal::JOURNAL_TRIMMED, absl::StrCat("the journal no longer has record ", after + 1));
  };
  if (later == segments_.begin()) return gone();
  const std::shared_ptr<const Segment> segment = later[-1];
  const uint64_t end = segment->bytes;
  lock.Unlock();

  if (!ReadFrameHeader(segment->file, end, std::min(offset, end), after + 1).ok()) {
    EMBER_ASSIGN_OR_RETURN(offset, OffsetAfter(after, segment->first_sequence, segment->file, end));
  }
  if (offset == end) return gone();
  for (const uint64_t enough = std::min(end, offset + bytes); offset < enough && after + records.size() < last;) {
    std::string payload;
    EMBER_RETURN_IF_ERROR(ReadFrame(segment->file, end, offset, after + records.size() + 1, payload));
    const uint64_t next = offset + sizeof(FrameHeader) + payload.size();
    // A large record goes alone, or the reply could outgrow a message.
    if (next > enough && !records.empty()) break;
    records.push_back(std::move(payload));
    offset = next;
  }
  return records;
}

void Journal::BreakOn(const absl::Status& status) {
  broken_.Update(WithContext(status, kBroken));
  is_broken_ = !broken_.ok();
}

uint64_t Journal::released() const {
  const MutexLock lock(mutex_);
  return segments_.empty() ? appended_ : segments_.front()->first_sequence - 1;
}

}  // namespace emberps::server
