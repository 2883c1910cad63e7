#include "server/storage/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

#include "common/status.h"
#include "common/text.h"

namespace emberps::server {
namespace {

namespace fs = std::filesystem;

absl::Status Failure(absl::string_view action, const fs::path& path,
                     std::error_code error = {errno, std::generic_category()}) {
  const std::string message = absl::StrCat("cannot ", action, " ", Quoted(path.string()), ": ", error.message());
  return error == std::errc::no_such_file_or_directory ? absl::NotFoundError(message) : absl::UnavailableError(message);
}

fs::path Parent(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

absl::StatusOr<File> File::Open(const fs::path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) return Failure("open", path);
  return File(path, descriptor);
}

absl::StatusOr<uint64_t> File::Size() const {
  struct stat info{};
  if (fstat(descriptor_.get(), &info) != 0) return Failure("examine", path_);
  return info.st_size;
}

absl::Status File::ReadAt(uint64_t offset, std::span<char> buffer) const {
  while (!buffer.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_.get(), buffer.data(), buffer.size(), offset));
    if (count < 0) return Failure("read", path_);
    if (count == 0) return absl::DataLossError(absl::StrCat(Quoted(path_.string()), " ends early, at offset ", offset));
    buffer = buffer.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

bool File::ReadIfCached(uint64_t offset, std::span<char> buffer) const {
  const iovec whole{buffer.data(), buffer.size()};
  return preadv2(descriptor_.get(), &whole, 1, static_cast<off_t>(offset), RWF_NOWAIT) == std::ssize(buffer);
}

void File::ExpectRandomReads() const { posix_fadvise(descriptor_.get(), 0, 0, POSIX_FADV_RANDOM); }

void File::Prefetch(uint64_t offset, uint64_t bytes) const {
  posix_fadvise(descriptor_.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
}

absl::Status File::WriteAt(uint64_t offset, absl::Span<const absl::string_view> pieces) const {
  std::vector<iovec> left;
  left.reserve(pieces.size());
  for (const absl::string_view piece : pieces) {
    if (!piece.empty()) left.push_back({const_cast<char*>(piece.data()), piece.size()});
  }
  while (!left.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pwritev(descriptor_.get(), left.data(), std::min(static_cast<int>(left.size()), IOV_MAX), offset));
    if (count < 0) return Failure("write", path_);
    offset += count;
    for (size_t done = count; done > 0;) {
      const size_t taken = std::min(done, left.front().iov_len);
      left.front() = {static_cast<char*>(left.front().iov_base) + taken, left.front().iov_len - taken};
      if (left.front().iov_len == 0) left.erase(left.begin());
      done -= taken;
    }
  }
  return absl::OkStatus();
}

absl::Status File::Truncate(uint64_t size) const {
  return ftruncate(descriptor_.get(), static_cast<off_t>(size)) == 0 ? absl::OkStatus() : Failure("truncate", path_);
}

absl::Status File::Sync() const {
  return fdatasync(descriptor_.get()) == 0 ? absl::OkStatus() : Failure("sync", path_);
}

void File::Uncache(uint64_t end) const {
  if (end > 0) posix_fadvise(descriptor_.get(), 0, static_cast<off_t>(end), POSIX_FADV_DONTNEED);
}

absl::StatusOr<bool> File::TryLock() const {
  if (flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return Failure("lock", path_);
}

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  EMBER_ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  EMBER_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  std::string content(size, '\0');
  EMBER_RETURN_IF_ERROR(file.ReadAt(0, content));
  return content;
}

absl::Status ReplaceFile(const fs::path& path, absl::string_view content) {
  const fs::path temporary = path.string() + ".tmp";
  EMBER_ASSIGN_OR_RETURN(const File file, File::Open(temporary, O_WRONLY | O_CREAT | O_TRUNC));
  EMBER_RETURN_IF_ERROR(file.WriteAt(0, {content}));
  EMBER_RETURN_IF_ERROR(file.Sync());
  return Rename(temporary, path);
}

absl::Status Rename(const fs::path& from, const fs::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) return Failure("rename", from);
  return SyncDirectory(Parent(to));
}

bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error) || error;
}

uint64_t FreeDiskBytes(const fs::path& path) {
  std::error_code unknown;
  return fs::space(path, unknown).available;
}

absl::Status MakeDirectory(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return absl::OkStatus();
  if (Parent(path) != path) EMBER_RETURN_IF_ERROR(MakeDirectory(Parent(path)));
  fs::create_directory(path, error);
  if (error) return Failure("create the folder", path, error);
  return SyncDirectory(Parent(path));
}

absl::Status SyncDirectory(const fs::path& path) {
  EMBER_ASSIGN_OR_RETURN(const File directory, File::Open(path, O_RDONLY | O_DIRECTORY));
  return directory.Sync();
}

absl::StatusOr<std::vector<std::string>> ListDirectory(const fs::path& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return Failure("list", path, error);
  std::ranges::sort(names);
  return names;
}

absl::Status RemoveAll(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return error ? Failure("remove", path, error) : absl::OkStatus();
}

}  // namespace emberps::server
