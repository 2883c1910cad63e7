#include "server/service/server.h"

#include <glog/logging.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/status.h"
#include "common/transport.h"
#include "server/service/metrics.h"
#include "server/service/standard_services.h"

namespace emberps::server {
namespace {

std::shared_ptr<grpc::ServerCredentials> CredentialsFrom(const TlsFiles& tls) {
  if (tls.cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(tls.ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.ca;
  options.pem_key_cert_pairs.push_back({.private_key = tls.key, .cert_chain = tls.cert});
  return grpc::SslServerCredentials(options);
}

void Tune(grpc::ServerBuilder& builder) {
  for (const auto& [name, value] : ServerChannelSettings()) builder.AddChannelArgument(name, value);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // With fewer pollers, gRPC ends a thread and starts another for nearly every request.
  constexpr int kPollers = 64;
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kPollers);
  // Every worker may be waiting for the others, on a thread of its own.
  constexpr int kThreads = kMaxConnections + kMaxRequestsInFlight + kMaxFollowers + kMaxStreams + kPollers;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxTransportBytes).SetMaxThreads(kThreads));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options, const AccessOptions& access) {
  std::unique_ptr<Server> server(new Server(access));
  EMBER_ASSIGN_OR_RETURN(server->listener_, Listener::Bind({options.host, options.port}, access));
  if (access.http) {
    EMBER_ASSIGN_OR_RETURN(server->http_,
                           HttpServer::Start(*access.http, access, std::bind_front(&Server::PageAt, server.get())));
    LOG(INFO) << "metrics at http://" << access.http->host << ":" << server->http_->port() << "/metrics";
  }
  EMBER_RETURN_IF_ERROR(server->StartGrpc(access.tls));
  EMBER_ASSIGN_OR_RETURN(server->node_, Node::Open(options));
  server->service_.set_node(server->node_.get());
  return server;
}

Server::Server(const AccessOptions& access) : gate_(access) {}
Server::~Server() { StopGrpc(); }

absl::Status Server::StartGrpc(const TlsFiles& tls) {
  AddStandardServices(gate_, [this] { return service_.ready(); });
  grpc::ServerBuilder builder;
  Tune(builder);
  gate_.RegisterWith(builder);
  const std::shared_ptr acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, CredentialsFrom(tls));
  grpc_ = builder.BuildAndStart();
  if (grpc_ == nullptr) return absl::InvalidArgumentError("gRPC cannot start; its own message is above");
  listener_->Start([acceptor](int socket) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{.fd = socket};
    acceptor->HandleNewConnection(&connection);
  });
  return absl::OkStatus();
}

void Server::StopGrpc() {
  if (grpc_ == nullptr) return;
  listener_->Stop();
  // Short, because gRPC also waits for idle clients to answer its goodbye. A request that is cut off is sent again.
  grpc_->Shutdown(std::chrono::system_clock::now() + Milliseconds(100));
  grpc_.reset();
}

HttpServer::Page Server::PageAt(absl::string_view path) {
  using Page = HttpServer::Page;
  const ReaderLock lock(page_mutex_);
  if (path == "/ready") return service_.ready() ? Page{200, "ready\n"} : Page{503, "not ready\n"};
  if (path == "/live") return service_.live() ? Page{200, "live\n"} : Page{503, "needs a restart\n"};
  if (path != "/metrics") return {404, "the pages are /metrics, /ready and /live\n"};
  v1::ServerStatus status;
  const bool ready = service_.Describe(/*brief=*/false, status).ok();
  return {200, MetricsPage(ready ? &status : nullptr, gate_, listener_->connections().counts())};
}

absl::Status Server::Stop() {
  StopGrpc();
  {
    const WriterLock lock(page_mutex_);
    service_.set_node(nullptr);
  }
  return WithContext(node_->Close(), "cannot write the rows back");
}

}  // namespace emberps::server
