#include "tools/ps_peers/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

#include "common/status.h"

namespace emberps::peers {
namespace {

FileDescriptor TcpSocket() { return FileDescriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

absl::StatusOr<sockaddr_in> ListenOnAnyPort(const FileDescriptor& listener) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof(address);
  if (bind(listener.get(), reinterpret_cast<sockaddr*>(&address), length) != 0 || listen(listener.get(), 1) != 0 ||
      getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on loopback");
  }
  return address;
}

}  // namespace

absl::StatusOr<uint16_t> FreePort() {
  EMBER_ASSIGN_OR_RETURN(const sockaddr_in address, ListenOnAnyPort(TcpSocket()));
  return ntohs(address.sin_port);
}

absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> LoopbackConnection() {
  const FileDescriptor listener = TcpSocket();
  EMBER_ASSIGN_OR_RETURN(const sockaddr_in address, ListenOnAnyPort(listener));
  FileDescriptor near = TcpSocket();
  if (connect(near.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot connect over loopback");
  }
  FileDescriptor far(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!far.valid()) return absl::ErrnoToStatus(errno, "cannot accept over loopback");
  for (const int end : {near.get(), far.get()}) {
    if (const int yes = 1; setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes)) != 0) {
      return absl::ErrnoToStatus(errno, "cannot set TCP_NODELAY");
    }
  }
  return std::pair(std::move(near), std::move(far));
}

}  // namespace emberps::peers
