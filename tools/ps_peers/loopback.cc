#include "tools/ps_peers/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "common/status.h"
#include "tools/support/reserved_port.h"

namespace emberps::peers {

absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> LoopbackConnection() {
  EMBER_ASSIGN_OR_RETURN(const ReservedPort port, ReservedPort::Take());
  if (listen(port.socket.get(), 1) != 0) return absl::ErrnoToStatus(errno, "cannot listen on loopback");
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port.number), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  FileDescriptor near(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (connect(near.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot connect over loopback");
  }
  pollfd arrival{.fd = port.socket.get(), .events = POLLIN};
  poll(&arrival, 1, /*timeout=*/10'000);
  FileDescriptor far(accept4(port.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!far.valid()) return absl::ErrnoToStatus(errno, "cannot accept over loopback");
  for (const int end : {near.get(), far.get()}) {
    if (const int yes = 1; setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes)) != 0) {
      return absl::ErrnoToStatus(errno, "cannot set TCP_NODELAY");
    }
  }
  return std::pair(std::move(near), std::move(far));
}

}  // namespace emberps::peers
