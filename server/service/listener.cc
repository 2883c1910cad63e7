#include "server/service/listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <system_error>

#include "absl/strings/ascii.h"
#include "common/status.h"
#include "common/transport.h"
#include "server/service/endpoint.h"

namespace emberps::server {
namespace {

bool Set(const FileDescriptor& socket, int level, int option, int value) {
  return setsockopt(socket.get(), level, option, &value, sizeof value) == 0;
}

// Accepted sockets inherit the options. Fills in the port that was picked.
bool Listen(const FileDescriptor& socket, Endpoint& endpoint, bool await_data) {
  return socket.valid() && Set(socket, SOL_SOCKET, SO_REUSEADDR, 1) && Set(socket, IPPROTO_TCP, TCP_NODELAY, 1) &&
         Set(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kPeerTimeoutMs) &&
         (!await_data || Set(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1)) &&
         (endpoint.address.ss_family != AF_INET6 || Set(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0)) &&
         bind(socket.get(), endpoint.generic(), endpoint.size) == 0 && listen(socket.get(), SOMAXCONN) == 0 &&
         getsockname(socket.get(), endpoint.generic(), &endpoint.size) == 0;
}

// gRPC would only hang up on a client without TLS, which would take that for an outage and go on trying.
bool TurnAwayPlainText(int socket) {
  std::array<char, 4096> received{};
  if (recv(socket, received.data(), 1, MSG_PEEK) != 1 || !absl::ascii_isupper(received[0])) return false;
  // Closing with unread data would reset the connection, and might lose the answer.
  recv(socket, received.data(), received.size(), 0);
  constexpr absl::string_view kAnswer = "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks gRPC over TLS.\n";
  send(socket, kAnswer.data(), kAnswer.size(), MSG_NOSIGNAL);
  return true;
}

}  // namespace

absl::StatusOr<ListeningPort> ListeningPort::Open(const Address& address, const AccessOptions& access,
                                                  bool await_data) {
  EMBER_ASSIGN_OR_RETURN(std::vector<Endpoint> endpoints, ResolveForListening(address, access));
  std::vector<FileDescriptor> sockets;
  int port = address.port;
  int error = 0;
  for (Endpoint& endpoint : endpoints) {
    endpoint.set_port(port);
    FileDescriptor listening(socket(endpoint.address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (Listen(listening, endpoint, await_data)) {
      port = endpoint.port();
      sockets.push_back(std::move(listening));
    } else if (error != EADDRINUSE) {
      error = errno;
    }
  }
  // A name may also stand for an address of a kind that this machine lacks.
  if (sockets.empty() || error == EADDRINUSE) return CannotListen(address, std::generic_category().message(error));
  return ListeningPort{std::move(sockets), port};
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const Address& address, const AccessOptions& access,
                                                         size_t descriptors) {
  const bool tls = !access.tls.cert.empty();
  // TurnAwayPlainText needs the client's first bytes to look at.
  EMBER_ASSIGN_OR_RETURN(ListeningPort port, ListeningPort::Open(address, access, /*await_data=*/tls));
  return std::unique_ptr<Listener>(new Listener(std::move(port), tls, descriptors));
}

void Listener::Start(std::function<void(int, int)> take) {
  thread_ = std::jthread([this, take = std::move(take)](const std::stop_token& stop) { Loop(stop, take); });
}

void Listener::Stop() {
  thread_.request_stop();
  // This also wakes the thread.
  for (const FileDescriptor& listening : port_.sockets) shutdown(listening.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

void Listener::Loop(const std::stop_token& stop, const std::function<void(int, int)>& take) {
  std::vector<pollfd> watched;
  watched.reserve(port_.sockets.size());
  for (const FileDescriptor& listening : port_.sockets) watched.push_back({.fd = listening.get(), .events = POLLIN});
  while (!stop.stop_requested()) {
    poll(watched.data(), watched.size(), -1);
    for (const pollfd& listening : watched) {
      const int socket = accept4(listening.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (socket < 0) {
        // Out of descriptors or memory, the connection stays queued and poll returns at once.
        if (errno != EAGAIN && !stop.stop_requested()) std::this_thread::sleep_for(Milliseconds(10));
      } else if ((tls_ && TurnAwayPlainText(socket)) || !connections_.Admit(socket)) {
        close(socket);
      } else {
        take(socket, listening.fd);
      }
    }
  }
}

}  // namespace emberps::server
