#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "config/access_options.h"
#include "config/server_options.h"

namespace emberps::server {

// A running parameter server.
class Server {
 public:
  // Starts to listen, then claims the data directory and recovers it. Until this returns, the server reports that it is
  // not ready, and calls are UNAVAILABLE.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options, const AccessOptions& access);
  ~Server();

  // HOST:PORT, with the port that was picked.
  const std::string& address() const { return address_; }

  // Finishes the running requests and writes everything back. Call it once.
  absl::Status Stop();

 private:
  struct Parts;
  Server(std::unique_ptr<Parts> parts, std::string address);

  std::unique_ptr<Parts> parts_;
  std::string address_;
};

}  // namespace emberps::server
