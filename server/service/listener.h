#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"
#include "config/access_options.h"
#include "server/service/connections.h"

namespace emberps::server {

// The server's port. gRPC's own listener takes connections without limit, and does not say why it cannot bind.
class Listener {
 public:
  // Connections wait in the kernel until Start.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const Address& address, const AccessOptions& access);
  ~Listener() { Stop(); }

  int port() const { return port_; }
  Connections& connections() { return connections_; }

  // `take` comes to own each admitted socket, on the listener's thread.
  void Start(std::function<void(int socket)> take);
  // Refuses new connections from now on. Those that were taken stay open.
  void Stop();

 private:
  Listener(std::vector<FileDescriptor> sockets, int port, bool tls)
      : sockets_(std::move(sockets)), port_(port), tls_(tls) {}

  void Loop(const std::stop_token& stop, const std::function<void(int)>& take);

  const std::vector<FileDescriptor> sockets_;
  const int port_;
  const bool tls_;
  Connections connections_;
  std::jthread thread_;
};

}  // namespace emberps::server
