// Loaded into a server by LD_PRELOAD. It fails the file calls that the test names, and notes what has been synced.
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <sstream>

#include "notes.h"

namespace emberps::faults {
namespace {

namespace fs = std::filesystem;

// Long enough for a kill to fall inside.
constexpr useconds_t kSyncMicroseconds = 1000;

// The notes are files too, so the calls for them come back here.
thread_local bool busy = false;
std::mutex listing_mutex;

std::string Content(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

// One intercepted call.
class Access {
 public:
  explicit Access(int descriptor) {
    const char* folder = std::getenv(kFolderVariable);
    watched_ = !busy && folder != nullptr && descriptor > STDERR_FILENO && fstat(descriptor, &info_) == 0 &&
               (S_ISREG(info_.st_mode) || S_ISDIR(info_.st_mode));
    if (!watched_) return;
    busy = true;
    notes_ = folder;
    path_ = fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor));
  }
  ~Access() {
    if (watched_) busy = false;
  }

  // How many of `size` bytes to write, or -1. A failing disk takes a part first, and a full one still overwrites.
  ssize_t BeforeWrite(size_t size, std::optional<off_t> offset) {
    if (!watched_) return static_cast<ssize_t>(size);
    const bool overwrites = offset && *offset < info_.st_size;
    if (const int error = Fault(Call::kWrite); error != 0 && !(overwrites && error == ENOSPC)) {
      if (size < 2) return Fail(error);
      size /= 2;
    }
    // An empty file may have the number of a deleted one.
    if (info_.st_size == 0 || !fs::exists(notes_ / DurableSizeNote(info_.st_ino))) NoteDurable(info_.st_size);
    const std::string old = OldContentNote(info_.st_ino);
    if (overwrites && !fs::exists(notes_ / old)) Note(old, Content(path_));
    if (info_.st_size == 0) fs::remove(notes_ / GivenUpNote(info_.st_ino));
    if (overwrites) TakeBack(*offset, *offset + static_cast<off_t>(size));
    return static_cast<ssize_t>(size);
  }

  // The real disk is spared: only the notes say what is durable.
  int Sync() {
    if (!watched_) return 0;
    if (const int error = Fault(Call::kSync); error != 0) {
      GiveUpUnsynced();
      return Fail(error);
    }
    if (S_ISDIR(info_.st_mode)) {
      // One at a time, or an older list of names could replace a newer one.
      const std::lock_guard lock(listing_mutex);
      std::string names = "/";
      for (const fs::path& entry : fs::directory_iterator(path_)) names += entry.filename().string() + "/";
      usleep(kSyncMicroseconds);
      Note(DurableNamesNote(info_.st_ino), names);
    } else {
      usleep(kSyncMicroseconds);
      NoteDurable(info_.st_size);
    }
    return 0;
  }

  void BeforeTruncate(off_t size) {
    if (!watched_) return;
    const std::string durable = Content(notes_ / DurableSizeNote(info_.st_ino));
    if (!durable.empty() && std::stoll(durable) > size) NoteDurable(size);
  }

  int BeforeRead() {
    const int error = watched_ ? Fault(Call::kRead) : 0;
    return error == 0 ? 0 : Fail(error);
  }

 private:
  static int Fail(int error) {
    errno = error;
    return -1;
  }

  int Fault(Call call) {
    while (true) {
      int faulty_call = -1;
      int error = 0;
      std::string part;
      const std::string fault = Content(notes_ / kFaultNote);
      std::istringstream(fault) >> faulty_call >> error >> part;
      if (faulty_call != static_cast<int>(call) || fnmatch(("*" + part + "*").c_str(), path_.c_str(), 0) != 0) return 0;
      if (Content(notes_ / kStruckNote) != fault) Note(kStruckNote, fault);
      if (error != 0) return error;
      usleep(5000);
    }
  }

  void GiveUpUnsynced() {
    const std::string durable = Content(notes_ / DurableSizeNote(info_.st_ino));
    if (!durable.empty()) Note(GivenUpNote(info_.st_ino), durable + " " + std::to_string(info_.st_size));
  }

  // Bytes that were given up count again once they are written anew, from their start on.
  void TakeBack(off_t begin, off_t end) {
    off_t first = 0;
    off_t last = 0;
    if (!(std::istringstream(Content(notes_ / GivenUpNote(info_.st_ino))) >> first >> last)) return;
    if (begin <= first && end > first)
      Note(GivenUpNote(info_.st_ino), std::to_string(end) + " " + std::to_string(last));
  }

  void NoteDurable(off_t size) {
    fs::remove(notes_ / OldContentNote(info_.st_ino));
    Note(DurableSizeNote(info_.st_ino), std::to_string(size));
  }

  // By rename, since the process may be killed at any moment.
  void Note(const std::string& name, const std::string& content) {
    const fs::path temporary = notes_ / (std::to_string(gettid()) + ".tmp");
    std::ofstream(temporary) << content;
    fs::rename(temporary, notes_ / name);
  }

  bool watched_;
  struct stat info_{};
  fs::path notes_;
  fs::path path_;
};

}  // namespace
}  // namespace emberps::faults

using emberps::faults::Access;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
extern "C" {

ssize_t write(int descriptor, const void* bytes, size_t size) {
  const ssize_t allowed = Access(descriptor).BeforeWrite(size, std::nullopt);
  return allowed < 0 ? -1 : syscall(SYS_write, descriptor, bytes, allowed);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  const ssize_t allowed = Access(descriptor).BeforeWrite(size, offset);
  return allowed < 0 ? -1 : syscall(SYS_pwrite64, descriptor, bytes, allowed, offset);
}

ssize_t pwritev(int descriptor, const iovec* pieces, int count, off_t offset) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes.append(static_cast<const char*>(pieces[i].iov_base), pieces[i].iov_len);
  return pwrite(descriptor, bytes.data(), bytes.size(), offset);
}

ssize_t pread(int descriptor, void* bytes, size_t size, off_t offset) {
  if (Access(descriptor).BeforeRead() < 0) return -1;
  return syscall(SYS_pread64, descriptor, bytes, size, offset);
}

ssize_t preadv2(int descriptor, const iovec* pieces, int count, off_t offset, int flags) {
  if (Access(descriptor).BeforeRead() < 0) return -1;
  return syscall(SYS_preadv2, descriptor, pieces, count, offset, 0, flags);
}

int ftruncate(int descriptor, off_t size) noexcept {
  Access(descriptor).BeforeTruncate(size);
  return static_cast<int>(syscall(SYS_ftruncate, descriptor, size));
}

int fsync(int descriptor) { return Access(descriptor).Sync(); }
int fdatasync(int descriptor) { return Access(descriptor).Sync(); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
