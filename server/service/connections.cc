#include "server/service/connections.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include "common/file_descriptor.h"
#include "common/service_limits.h"

namespace emberps::server {
namespace {

// Longer than a handler waits, so that a worker at a barrier does not count as silent.
constexpr uint32_t kSilentMs = 3000;
// A sweep looks at every socket, which a flood must not cause for each of its connections.
constexpr Milliseconds kSweepPeriod(100);

// 0 if the descriptor is not an open socket.
ino_t InodeOf(int socket) {
  struct stat status {};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

uint32_t SilentMs(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 ? info.tcpi_last_data_recv : 0;
}

}  // namespace

Connections::Connections() {
  rlimit files{.rlim_cur = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  counts_.limit = std::min<uint64_t>(kMaxConnections, files.rlim_cur / 2);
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
  silent.resize(std::min<size_t>(silent.size(), counts_.limit / 16 + 1));
  for (const auto& [ms, socket] : silent) {
    // The copy cannot turn into another file between the check and the shutdown, as gRPC's descriptor could.
    const FileDescriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
    if (!copy.valid()) continue;
    if (InodeOf(copy.get()) == sockets_[socket] && shutdown(copy.get(), SHUT_RDWR) == 0) ++counts_.evicted;
    sockets_.erase(socket);
  }
}

}  // namespace emberps::server
