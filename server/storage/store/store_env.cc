#include "server/storage/store/store_env.h"

#include <glog/logging.h>
#include <rocksdb/db.h>
#include <rocksdb/file_system.h>
#include <rocksdb/listener.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <string>
#include <string_view>
#include <thread>

#include "common/refusal.h"
#include "common/status.h"

namespace emberps::server {
namespace {

// RocksDB's own log is a file beside the data. In a build with assertions, such as Debian's, writing to it on a full
// disk aborts the process.
class ErrorLog final : public rocksdb::Logger {
 public:
  ErrorLog() : Logger(rocksdb::ERROR_LEVEL) {}

  using Logger::Logv;
  void Logv(const char* format, va_list arguments) override {
    std::array<char, 1024> buffer{};
    std::vsnprintf(buffer.data(), buffer.size(), format, arguments);
    const std::string_view text = buffer.data();
    LOG(WARNING) << "RocksDB: " << text.substr(0, text.find('\n'));
  }
  void LogHeader(const char* /*format*/, va_list /*arguments*/) override {}
};

// Debian's RocksDB has no io_uring, and would otherwise wait for the disk once per block of a MultiGet.
class OverlappedFile final : public rocksdb::FSRandomAccessFileOwnerWrapper {
 public:
  using FSRandomAccessFileOwnerWrapper::FSRandomAccessFileOwnerWrapper;

  rocksdb::IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count, const rocksdb::IOOptions& options,
                              rocksdb::IODebugContext* context) override {
    // The first is read at once anyway. A failure here is one that the read will meet again.
    for (size_t i = 1; i < count; ++i) {
      Prefetch(requests[i].offset, requests[i].len, options, context).PermitUncheckedError();
    }
    return target()->MultiRead(requests, count, options, context);
  }
};

// Clears I/O errors and a merge's report of damage, because RocksDB 7.8 cannot ingest again once one has stopped it,
// even after DB::Resume. That is safe with no row in a memtable and no write-ahead log: a failed compaction is tried
// again, and the next change begins a new manifest if the old one failed.
class ErrorListener final : public rocksdb::EventListener {
 public:
  explicit ErrorListener(std::atomic<uint64_t>& manifest_failures) : manifest_failures_(manifest_failures) {}

  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    if (error->IsCorruption() && reason == rocksdb::BackgroundErrorReason::kCompaction) *error = rocksdb::Status::OK();
    if (!error->IsIOError()) return;
    // RocksDB gives one reason for every failure of a merge that it was asked for, and only the text names the file.
    const bool of_table_file = error->ToString().find(".sst: ") != std::string::npos;
    if (reason == rocksdb::BackgroundErrorReason::kManifestWrite || !of_table_file) ++manifest_failures_;
    *error = rocksdb::Status::OK();
  }

 private:
  std::atomic<uint64_t>& manifest_failures_;
};

}  // namespace

// A write to the manifest that failed may have reached the disk all the same, so the table files that it names must
// stay until a new manifest is in place. A failed ingestion or merge would delete them.
class StoreEnv::Files final : public rocksdb::FileSystemWrapper {
 public:
  Files() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

  const char* Name() const override { return "emberps.StoreFiles"; }
  rocksdb::IOStatus NewRandomAccessFile(const std::string& path, const rocksdb::FileOptions& options,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                        rocksdb::IODebugContext* context) override {
    rocksdb::IOStatus status = target()->NewRandomAccessFile(path, options, file, context);
    if (status.ok()) *file = std::make_unique<OverlappedFile>(std::move(*file));
    return status;
  }
  rocksdb::IOStatus DeleteFile(const std::string& path, const rocksdb::IOOptions& options,
                               rocksdb::IODebugContext* context) override {
    if (outlived_failures != manifest_failures && path.ends_with(".sst")) return rocksdb::IOStatus::OK();
    return target()->DeleteFile(path, options, context);
  }

  std::atomic<uint64_t> manifest_failures = 0;
  // How many of them came before the manifest that is now in place.
  std::atomic<uint64_t> outlived_failures = 0;
};

StoreEnv::StoreEnv(rocksdb::DBOptions& options)
    : files_(std::make_shared<Files>()), env_(rocksdb::NewCompositeEnv(files_)) {
  options.env = env_.get();
  // A memtable holds only what FlushDeletion has left.
  options.avoid_flush_during_shutdown = true;
  options.info_log = std::make_shared<ErrorLog>();
  options.listeners.push_back(std::make_shared<ErrorListener>(files_->manifest_failures));
}

StoreEnv::~StoreEnv() = default;

rocksdb::Status StoreEnv::ChangeFiles(rocksdb::DB& db, absl::FunctionRef<rocksdb::Status()> change) {
  const uint64_t failures = files_->manifest_failures;
  rocksdb::Status status = change();
  if (!status.ok() || files_->manifest_failures != failures) return status;
  if (files_->outlived_failures.exchange(failures) == failures) return status;
  // RocksDB 7.8 stopped deleting obsolete files at the error. This also sweeps up those that were kept.
  const rocksdb::Status enabled = db.EnableFileDeletions();
  LOG_IF(WARNING, !enabled.ok()) << "RocksDB: " << enabled.ToString();
  return status;
}

// RocksDB's own wait would never end after a failure, since ErrorListener hides it and nothing tries the flush again.
absl::Status FlushDeletion(rocksdb::DB& db, std::string_view unused_key) {
  const auto count = [&](const std::string& property) {
    uint64_t value = 0;
    CHECK(db.GetIntProperty(property, &value));
    return value;
  };
  const auto is_pending = [&] { return count(rocksdb::DB::Properties::kNumImmutableMemTable) > 0; };
  const auto failures = [&] { return count(rocksdb::DB::Properties::kBackgroundErrors); };
  const uint64_t failures_before = failures();
  if (!is_pending()) {
    rocksdb::WriteOptions unlogged;
    unlogged.disableWAL = true;
    unlogged.no_slowdown = true;
    EMBER_RETURN_IF_ERROR(FromRocksDb(db.Delete(unlogged, unused_key)));
  }
  rocksdb::FlushOptions at_once;
  at_once.wait = false;
  at_once.allow_write_stall = true;
  EMBER_RETURN_IF_ERROR(FromRocksDb(db.Flush(at_once)));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (is_pending()) {
    if (failures() != failures_before || std::chrono::steady_clock::now() > deadline) {
      return absl::UnavailableError("RocksDB cannot write a table file");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return absl::OkStatus();
}

absl::Status FromRocksDb(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string message = "RocksDB: " + status.ToString();
  return status.IsCorruption() ? Refuse(v1::Refusal::DAMAGED, message) : absl::UnavailableError(message);
}

}  // namespace emberps::server
