#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "config/environment.h"

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

namespace emberps {

struct AccessOptions;

// How a client reaches servers, be it a worker, a tool or a follower. Thread-safe.
class Connector {
 public:
  // Reads the files that EMBERPS_TOKEN_FILE, EMBERPS_TLS_CA, EMBERPS_TLS_CERT and EMBERPS_TLS_KEY name.
  static absl::StatusOr<Connector> From(const Environment& environment);
  // For a server that calls other servers. What the environment does not set comes from the server's own `access`: its
  // token, its CA or else its certificate chain as the CA, and its certificate if it asks its clients for one.
  static absl::StatusOr<Connector> ForPeers(const Environment& environment, const AccessOptions& access);

  // `address` is HOST:PORT.
  std::shared_ptr<grpc::Channel> Open(const std::string& address) const;
  // Adds the token, if there is one, to a call that is about to start.
  void Prepare(grpc::ClientContext& context) const;
  // How a finished call ended, with a short message. UNAVAILABLE means that it may be sent again. A refusal
  // has its reason, for ReasonOf, whichever release the server is of.
  absl::Status Outcome(const grpc::Status& status, const grpc::ClientContext& context) const;

 private:
  struct State;
  explicit Connector(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace emberps
