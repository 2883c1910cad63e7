#include "tools/support/reserved_port.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>

namespace emberps {

absl::StatusOr<ReservedPort> ReservedPort::Take() {
  FileDescriptor holder(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int on = 1;
  if (!holder.valid() || setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(holder.get(), generic, size) != 0 || getsockname(holder.get(), generic, &size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot find a free port on 127.0.0.1");
  }
  return ReservedPort{std::move(holder), ntohs(address.sin_port)};
}

}  // namespace emberps
