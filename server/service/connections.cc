#include "server/service/connections.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/file_descriptor.h"
#include "common/service_limits.h"

namespace emberps::server {
namespace {

// Longer than a handler waits, so that a worker at a barrier does not count as silent.
constexpr uint32_t kSilentMs = 3000;
// A sweep looks at every socket, which a flood must not cause for each of its connections.
constexpr Milliseconds kSweepPeriod(100);
constexpr Milliseconds kReviewPeriod(1000);
// Enough for a few workers and an operator.
constexpr size_t kFewestConnections = 8;
// No store needs so many that they would run short.
constexpr size_t kAmpleDescriptors = 65536;

// 0 if the descriptor is not an open socket.
ino_t InodeOf(int socket) {
  struct stat status{};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

uint32_t SilentMs(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 ? info.tcpi_last_data_recv : 0;
}

// Nothing if that cannot be told, as without /proc.
std::optional<size_t> CountDescriptors(size_t limit) {
  std::error_code error;
  size_t count = 0;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; !error && entry != end;
       entry.increment(error)) {
    ++count;
  }
  if (error == std::errc::too_many_files_open) return limit;
  return error ? std::nullopt : std::optional(count);
}

}  // namespace

Connections::Connections(size_t descriptors)
    : descriptors_(descriptors),
      counts_{.limit = std::min(kMaxConnections, descriptors / 2)},
      review_(descriptors < kAmpleDescriptors ? BackgroundTask::Pause(kReviewPeriod) : std::nullopt,
              [this] { return Review(); }) {}

absl::Status Connections::YieldDescriptors() {
  const MutexLock lock(mutex_);
  const std::optional<size_t> open = CountDescriptors(descriptors_);
  if (!open) return absl::OkStatus();
  ForgetClosed();
  const size_t files = *open - std::min(*open, sockets_.size());
  // The store may add files until the next review, and a merge has its input and its output open at once.
  const size_t wanted = files + std::max<size_t>(32, descriptors_ / 8);
  const size_t left = descriptors_ - std::min(descriptors_, wanted);
  counts_.limit = std::min({kMaxConnections, descriptors_ / 2, std::max(left, kFewestConnections)});
  if (sockets_.size() > counts_.limit) EvictSilent();
  if (left >= kFewestConnections) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the server's files take ", files, " of the ", descriptors_,
                                                   " file descriptors that RLIMIT_NOFILE allows: raise that limit"));
}

BackgroundTask::Pause Connections::Review() {
  const absl::Status status = YieldDescriptors();
  LOG_IF(ERROR, !std::exchange(exhausted_, !status.ok()) && !status.ok()) << status.message();
  return kReviewPeriod;
}

bool Connections::Admit(int socket) {
  const MutexLock lock(mutex_);
  sockets_.erase(socket);
  if (sockets_.size() >= counts_.limit && Clock::now() >= next_sweep_) {
    ForgetClosed();
    if (sockets_.size() >= counts_.limit) EvictSilent();
    next_sweep_ = Clock::now() + kSweepPeriod;
  }
  if (sockets_.size() >= counts_.limit) {
    ++counts_.refused;
    return false;
  }
  sockets_[socket] = InodeOf(socket);
  return true;
}

Connections::Counts Connections::counts() {
  const MutexLock lock(mutex_);
  ForgetClosed();
  counts_.open = sockets_.size();
  return counts_;
}

void Connections::ForgetClosed() {
  absl::erase_if(sockets_, [](const auto& entry) { return InodeOf(entry.first) != entry.second; });
}

void Connections::EvictSilent() {
  if (Clock::now() >= next_warning_) {
    LOG(WARNING) << "a server takes at most " << counts_.limit << " connections: closing silent ones, or else new ones";
    next_warning_ = Clock::now() + std::chrono::minutes(1);
  }
  std::vector<std::pair<uint32_t, int>> silent;
  for (const auto& [socket, inode] : sockets_) {
    if (const uint32_t ms = SilentMs(socket); ms >= kSilentMs) silent.emplace_back(ms, socket);
  }
  std::ranges::sort(silent, std::greater());
  silent.resize(std::min<size_t>(silent.size(), sockets_.size() - counts_.limit + counts_.limit / 16 + 1));
  for (const auto& [ms, socket] : silent) {
    // The copy cannot turn into another file between the check and the shutdown, as gRPC's descriptor could.
    const FileDescriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
    if (!copy.valid()) continue;
    if (InodeOf(copy.get()) == sockets_[socket] && shutdown(copy.get(), SHUT_RDWR) == 0) ++counts_.evicted;
    sockets_.erase(socket);
  }
}

}  // namespace emberps::server
