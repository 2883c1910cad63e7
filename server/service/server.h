#pragma once

#include <memory>

#include "server/service/http_server.h"
#include "server/service/listener.h"
#include "server/service/resources.h"
#include "server/service/rpc_server.h"
#include "server/service/service.h"

namespace emberps::server {

// A running parameter server.
class Server {
 public:
  // Starts to listen, then claims the data directory and recovers it. Until this returns, the server reports that it is
  // not ready, and calls are UNAVAILABLE. A member of a cluster that fails for good later sends its process SIGTERM.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options, const AccessOptions& access,
                                                       const Resources& resources);
  ~Server();

  // The port that was picked.
  int port() const { return listener_->port(); }

  // Under --etcd, first hands over or leaves the members in sync. Then it finishes the running requests and writes
  // everything back. Call it once.
  absl::Status Stop();

 private:
  Server(const AccessOptions& access, size_t request_threads);

  absl::Status StartGrpc(const TlsFiles& tls);
  absl::StatusOr<std::unique_ptr<Node>> OpenNode(ServerOptions options, const AccessOptions& access);
  void StopGrpc();
  HttpServer::Page PageAt(absl::string_view path);

  std::unique_ptr<Node> node_;
  Gate gate_;
  Service service_{gate_};
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<RpcServer> grpc_;
  // Held while a page uses the node. The HTTP port outlasts the node, so that a long write-back does not look dead.
  SharedMutex page_mutex_;
  std::unique_ptr<HttpServer> http_;
};

}  // namespace emberps::server
