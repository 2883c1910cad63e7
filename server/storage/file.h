#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "common/file_descriptor.h"

// Files with errors as statuses that name the path. A missing file is NOT_FOUND, and any other failure UNAVAILABLE.
namespace emberps::server {

class File {
 public:
  // `flags` are those of open(2).
  static absl::StatusOr<File> Open(const std::filesystem::path& path, int flags);

  const std::filesystem::path& path() const { return path_; }
  absl::StatusOr<uint64_t> Size() const;

  // Fills `buffer`. A file that ends sooner is DATA_LOSS.
  absl::Status ReadAt(uint64_t offset, std::span<char> buffer) const;
  // Fills `buffer` if that takes no wait for the disk. It may return false for any other reason too.
  bool ReadIfCached(uint64_t offset, std::span<char> buffer) const;
  // Keeps the kernel from reading more than it is asked for.
  void ExpectRandomReads() const;
  // Has the kernel begin to read these bytes, without waiting for them. A failure shows when they are read.
  void Prefetch(uint64_t offset, uint64_t bytes) const;
  // Writes the pieces one after another. A failure may leave some of them written.
  absl::Status WriteAt(uint64_t offset, absl::Span<const absl::string_view> pieces) const;
  absl::Status Truncate(uint64_t size) const;
  absl::Status Sync() const;
  // Lets the kernel reuse the memory that caches the synced bytes before `end`.
  void Uncache(uint64_t end) const;

  // Takes a lock that lasts until the file is closed. False if another holds it.
  absl::StatusOr<bool> TryLock() const;

 private:
  File(std::filesystem::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  FileDescriptor descriptor_;
};

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Writes, syncs and renames, so that a crash leaves the old content or the new.
absl::Status ReplaceFile(const std::filesystem::path& path, absl::string_view content);

// Within one folder, durably.
absl::Status Rename(const std::filesystem::path& from, const std::filesystem::path& to);

// Also true if it cannot be told, so that the use of the path reports why.
bool Exists(const std::filesystem::path& path);
// The space available on the disk that holds `path`, or UINT64_MAX if that cannot be told.
uint64_t FreeDiskBytes(const std::filesystem::path& path);

// Makes the folder and any missing parents, durably.
absl::Status MakeDirectory(const std::filesystem::path& path);
absl::Status SyncDirectory(const std::filesystem::path& path);

// The names in a folder, sorted.
absl::StatusOr<std::vector<std::string>> ListDirectory(const std::filesystem::path& path);

// Removes a file or a whole folder, if it is there.
absl::Status RemoveAll(const std::filesystem::path& path);

}  // namespace emberps::server
