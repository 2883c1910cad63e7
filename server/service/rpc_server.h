#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "config/credentials.h"
#include "server/service/gate.h"

namespace emberps::server {

// Runs gRPC, and takes each of its calls through a gate. An open stream holds no thread between its requests.
class RpcServer {
 public:
  // `gate` must outlive this.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Gate& gate, const TlsFiles& tls);
  // Cuts off the calls that do not end within a moment, and waits for their handlers.
  ~RpcServer();

  // Takes over a connected socket.
  void Accept(int socket, int listening);

 private:
  struct State;
  class Exchange;

  explicit RpcServer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace emberps::server
