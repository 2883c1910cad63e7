#include "server/storage/store/compactor.h"

#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/sst_partitioner.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/storage/file.h"
#include "server/storage/store/damage.h"

namespace emberps::server {
namespace {

constexpr Milliseconds kPollPeriod(1000);
constexpr Milliseconds kShortestBackOff(100);
constexpr Milliseconds kLongestBackOff(30'000);

// RocksDB runs a merge on the thread that asks for it, and takes its partitioner from options that cannot change.
thread_local const Slices* slices_of_merge = nullptr;

class SlicePartitioner final : public rocksdb::SstPartitioner {
 public:
  explicit SlicePartitioner(const Slices& slices) : slices_(slices) {}

  const char* Name() const override { return "emberps.Slices"; }
  rocksdb::PartitionerResult ShouldPartition(const rocksdb::PartitionerRequest& request) override {
    const StoreKey key = EncodedKey::Decode(request.current_user_key->ToStringView());
    if (key < end_) return rocksdb::kNotRequired;
    end_ = slices_.EndOf(key);
    const bool same_slice = slices_.EndOf(EncodedKey::Decode(request.prev_user_key->ToStringView())) == end_;
    return same_slice ? rocksdb::kNotRequired : rocksdb::kRequired;
  }
  bool CanDoTrivialMove(const rocksdb::Slice& /*first*/, const rocksdb::Slice& /*last*/) override { return false; }

 private:
  const Slices& slices_;
  StoreKey end_ = 0;
};

class SlicePartitioners final : public rocksdb::SstPartitionerFactory {
 public:
  const char* Name() const override { return "emberps.Slices"; }
  std::unique_ptr<rocksdb::SstPartitioner> CreatePartitioner(
      const rocksdb::SstPartitioner::Context& /*context*/) const override {
    CHECK(slices_of_merge != nullptr) << "RocksDB merges files of its own accord";
    return std::make_unique<SlicePartitioner>(*slices_of_merge);
  }
};

}  // namespace

std::shared_ptr<rocksdb::SstPartitionerFactory> Compactor::NewPartitioners() {
  return std::make_shared<SlicePartitioners>();
}

Compactor::Compactor(StoreEnv& env, rocksdb::DB& db, rocksdb::ColumnFamilyHandle& rows, IndexFolder& indexes,
                     LiveFiles& files)
    : env_(env),
      db_(db),
      rows_(rows),
      indexes_(indexes),
      files_(files),
      threads_(std::clamp(std::thread::hardware_concurrency() / 2, 3U, 4U)) {
  for (size_t i = 0; i < threads_; ++i) tasks_.emplace_back(kPollPeriod, [this] { return MergeOnce(); });
}

Compactor::~Compactor() {
  rocksdb::CancelAllBackgroundWork(&db_, /*wait=*/false);
  for (BackgroundTask& task : tasks_) task.Stop();
}

void Compactor::Wake() {
  for (BackgroundTask& task : tasks_) task.Request();
}

void Compactor::RequestTable(uint32_t table) {
  const MutexLock lock(mutex_);
  RequestFrom(KeyOf(table, 0));
  Wake();
}

void Compactor::RequestFrom(StoreKey key) {
  const auto other = requested_.lower_bound(KeyOf(TableOf(key), 0));
  if (other != requested_.end() && TableOf(*other) == TableOf(key)) {
    key = std::min(key, *other);
    requested_.erase(other);
  }
  requested_.insert(key);
}

Backlog Compactor::backlog() const {
  const std::shared_ptr<const Layout> layout = files_.layout();
  return BacklogOf(layout->Shapes(), layout->slices);
}

void Compactor::AwaitProgress(Deadline deadline) {
  const MutexLock lock(mutex_);
  while (back_off_ == Milliseconds(0) && backlog() != Backlog::kNone && merged_.WaitUntil(mutex_, deadline)) {
  }
}

std::set<StoreKey> Compactor::TakeRequests(const Merge& merge) {
  if (!merge.whole) return {};
  std::set<StoreKey> taken(requested_.lower_bound(merge.begin), requested_.lower_bound(merge.end));
  for (const StoreKey key : taken) requested_.erase(key);
  return taken;
}

BackgroundTask::Pause Compactor::MergeOnce() {
  const uint64_t free_disk_bytes = FreeDiskBytes(db_.GetName());
  MutexLock lock(mutex_);
  if (Clock::now() < next_attempt_) return kShortestBackOff;
  std::vector<FileShape> shapes;
  Slices slices;
  {
    // A layout keeps its files on the disk, so it is not held through the merge.
    const std::shared_ptr<const Layout> layout = files_.layout();
    shapes = layout->Shapes();
    slices = layout->slices;
  }
  uint64_t store_bytes = 0;
  for (FileShape& file : shapes) {
    file.busy = busy_.contains(file.number);
    store_bytes += file.bytes;
  }
  const MergeConditions conditions{.tidy = idle_ || free_disk_bytes < store_bytes / 4,
                                   .short_only = long_merges_ + 1 == threads_,
                                   .free_disk_bytes = free_disk_bytes,
                                   .busy_bytes = busy_bytes_,
                                   .requested = {requested_.begin(), requested_.end()}};
  const std::optional<Merge> merge = PickMerge(shapes, slices, conditions);
  if (!merge) return kPollPeriod;
  long_merges_ += static_cast<size_t>(merge->is_long);
  busy_.insert(merge->inputs.begin(), merge->inputs.end());
  busy_bytes_ += merge->bytes;
  const std::set<StoreKey> requests = TakeRequests(*merge);

  lock.Unlock();
  const absl::Status status = Run(*merge, shapes, slices);
  lock.Lock();

  for (const uint64_t number : merge->inputs) busy_.erase(number);
  busy_bytes_ -= merge->bytes;
  long_merges_ -= static_cast<size_t>(merge->is_long);
  merged_.NotifyAll();
  if (!absl::IsAborted(status)) meets_damage_ = absl::IsDataLoss(status);
  if (status.ok()) {
    // A request moves on only now, or a slice that keeps failing would have those after it merged again and again.
    if (!requests.empty() && *requests.rbegin() >> 64 == merge->end >> 64) RequestFrom(merge->end);
    back_off_ = {};
    return Milliseconds(0);
  }
  for (const StoreKey key : requests) RequestFrom(key);
  if (!absl::IsAborted(status)) {
    LOG_IF(WARNING, back_off_ == Milliseconds(0)) << "compaction has failed, and is tried again: " << status.message();
    back_off_ = std::clamp(2 * back_off_, kShortestBackOff, kLongestBackOff);
    next_attempt_ = Clock::now() + back_off_;
  }
  return kShortestBackOff;
}

absl::Status Compactor::Run(const Merge& merge, std::span<const FileShape> shapes, const Slices& slices) {
  std::vector<std::string> names;
  names.reserve(merge.inputs.size());
  for (const uint64_t number : merge.inputs) names.push_back(absl::StrCat(number, ".sst"));
  rocksdb::CompactionOptions options;
  options.compression = rocksdb::kNoCompression;
  options.output_file_size_limit = slices.file_bytes();
  options.max_subcompactions = 1;

  // Against a request's thread, this one then gets a quarter of a core. A failure to set that does no harm.
  setpriority(PRIO_PROCESS, gettid(), std::min(getpriority(PRIO_PROCESS, getpid()) + 5, 19));
  const IndexFolder::Writing writing(indexes_);
  const auto failures = [this] { return indexes_.failures() + files_.open_failures(); };
  const uint64_t failures_before = failures();
  slices_of_merge = &slices;
  const rocksdb::Status status =
      env_.ChangeFiles(db_, [&] { return db_.CompactFiles(options, &rows_, names, merge.output_level); });
  slices_of_merge = nullptr;
  const auto newly_damaged = [&] {
    const std::shared_ptr<const Layout> layout = files_.layout();
    const Layout::Entry* blamed = BlameFile(*layout, status);
    if (blamed == nullptr) return false;
    const auto before = std::ranges::find(shapes, blamed->shape.number, &FileShape::number);
    return before == shapes.end() || !before->damaged;
  };
  const bool avoidable = newly_damaged();
  files_.Refresh();
  // An input is gone if another merge needed it too, or if its table was deleted.
  if (avoidable || status.IsAborted() || status.IsInvalidArgument() || status.IsShutdownInProgress()) {
    return absl::AbortedError(status.ToString());
  }
  // The new file would be rewritten at once, and with the same result.
  if (status.ok() && failures() != failures_before) return absl::UnavailableError("a new file has no usable index");
  return FromRocksDb(status);
}

}  // namespace emberps::server
