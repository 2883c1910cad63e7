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

// The sockets that listen on one port of all that an address stands for. None of them blocks.
struct ListeningPort {
  // With `await_data`, the kernel holds a connection back for a moment unless its client has sent something.
  static absl::StatusOr<ListeningPort> Open(const Address& address, const AccessOptions& access, bool await_data);

  std::vector<FileDescriptor> sockets;
  int number;
};

// The server's port. gRPC's own listener takes connections without limit, and does not say why it cannot bind.
class Listener {
 public:
  // Connections wait in the kernel until Start. `descriptors` is how many files the process may have open.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const Address& address, const AccessOptions& access,
                                                        size_t descriptors);
  ~Listener() { Stop(); }

  int port() const { return port_.number; }
  Connections& connections() { return connections_; }

  // `take` comes to own each admitted socket, but not the one that listens. It runs on the listener's thread.
  void Start(std::function<void(int socket, int listening)> take);
  // Refuses new connections from now on. Those that were taken stay open.
  void Stop();

 private:
  Listener(ListeningPort port, bool tls, size_t descriptors)
      : port_(std::move(port)), tls_(tls), connections_(descriptors) {}

  void Loop(const std::stop_token& stop, const std::function<void(int, int)>& take);

  const ListeningPort port_;
  const bool tls_;
  Connections connections_;
  std::jthread thread_;
};

}  // namespace emberps::server
