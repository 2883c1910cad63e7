#include "server/storage/disk_reserve.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "server/storage/file.h"

namespace emberps::server {
namespace {

constexpr uint64_t kReserveStep = uint64_t{64} << 10;

}  // namespace

DiskReserve::DiskReserve(const std::filesystem::path& folder)
    : path_(folder / kFile), file_(open(path_.c_str(), O_WRONLY | O_CLOEXEC)) {
  const MutexLock lock(mutex_);
  struct stat info{};
  // A copy of the directory may have made the file sparse.
  if (file_.valid() && fstat(file_.get(), &info) == 0 && info.st_blocks * 512 >= info.st_size) {
    bytes_ = std::min<uint64_t>(info.st_size, kBytes) / kReserveStep * kReserveStep;
  }
  if (FreeDiskBytes(folder) < kBytes) ShrinkTo(0);
}

absl::Status DiskReserve::Fill() {
  const MutexLock lock(mutex_);
  if (lent_) return absl::UnavailableError("the disk's last free space is kept for a dropped table's removal");
  if (bytes_ == kBytes) return absl::OkStatus();
  if (!file_.valid()) file_ = FileDescriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  int error = file_.valid() ? 0 : errno;
  // In steps, so that it keeps what there is.
  while (error == 0 && bytes_ < kBytes) {
    error = posix_fallocate(file_.get(), static_cast<off_t>(bytes_), kReserveStep);
    if (error == 0) bytes_ += kReserveStep;
  }
  if (error == 0) return absl::OkStatus();
  const std::string message =
      absl::StrCat("cannot keep space free in ", Quoted(path_.string()), ": ", std::generic_category().message(error));
  if (error == ENOSPC || error == EDQUOT) return absl::UnavailableError(message);
  // A server works without a reserve for as long as the disk has room.
  LOG_FIRST_N(WARNING, 1) << message;
  return absl::OkStatus();
}

bool DiskReserve::Draw() {
  const MutexLock lock(mutex_);
  if (bytes_ <= kBytes / 4) return false;
  ShrinkTo(bytes_ - kReserveStep);
  return true;
}

void DiskReserve::ShrinkTo(uint64_t bytes) {
  if (bytes >= bytes_) return;
  PLOG_IF(WARNING, ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0) << "cannot free " << Quoted(path_.string());
  bytes_ = bytes;
}

DiskReserve::ScopedRelease::ScopedRelease(DiskReserve& reserve, uint64_t kept_bytes) : reserve_(reserve) {
  const MutexLock lock(reserve_.mutex_);
  reserve_.lent_ = true;
  reserve_.ShrinkTo(kept_bytes);
}

DiskReserve::ScopedRelease::~ScopedRelease() {
  {
    const MutexLock lock(reserve_.mutex_);
    reserve_.lent_ = false;
  }
  // If there is no room yet, the next change to rows is told so.
  reserve_.Fill().IgnoreError();
}

}  // namespace emberps::server
