#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/access_options.h"

namespace emberps::server {

// An IPv4 or IPv6 address and a port.
struct Endpoint {
  sockaddr_storage address;
  socklen_t size;

  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&address); }
  int port() const;
  void set_port(int port);
  bool IsLoopback() const;
  // HOST:PORT, in numbers.
  std::string ToString() const;
};

// All that `address` stands for. Fails if any of it lies beyond loopback and `access` does not allow that.
absl::StatusOr<std::vector<Endpoint>> ResolveForListening(const Address& address, const AccessOptions& access);

absl::Status CannotListen(const Address& address, absl::string_view cause);

}  // namespace emberps::server
