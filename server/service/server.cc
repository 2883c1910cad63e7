#include "server/service/server.h"

#include <glog/logging.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/mutex.h"
#include "common/status.h"
#include "common/transport.h"
#include "emberps_v1/status.pb.h"
#include "server/service/http_server.h"
#include "server/service/listener.h"
#include "server/service/metrics.h"
#include "server/service/service.h"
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

struct Server::Parts {
  explicit Parts(const AccessOptions& access) : gate(access), service(gate) {
    AddHealthService(gate, [this] { return service.ready(); });
    AddReflectionService(gate);
  }
  ~Parts() { StopGrpc(); }

  absl::Status StartGrpc(const TlsFiles& tls) {
    grpc::ServerBuilder builder;
    Tune(builder);
    gate.RegisterWith(builder);
    acceptor = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, CredentialsFrom(tls));
    grpc = builder.BuildAndStart();
    if (grpc == nullptr) return absl::InvalidArgumentError("gRPC cannot start; its own message is above");
    listener->Start([this](int socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{.fd = socket};
      acceptor->HandleNewConnection(&connection);
    });
    return absl::OkStatus();
  }

  void StopGrpc() {
    if (grpc == nullptr) return;
    listener->Stop();
    // Short, because gRPC also waits for idle clients to answer its goodbye. A request that is cut off is sent again.
    grpc->Shutdown(std::chrono::system_clock::now() + Milliseconds(100));
    grpc.reset();
  }

  HttpServer::Pages Pages() {
    return {.metrics =
                [this] {
                  const ReaderLock lock(page_mutex);
                  v1::ServerStatus status;
                  const bool ready = service.Describe(/*brief=*/false, status).ok();
                  return MetricsPage(ready ? &status : nullptr, gate, listener->connections().counts());
                },
            .ready =
                [this] {
                  const ReaderLock lock(page_mutex);
                  return service.ready();
                },
            .live =
                [this] {
                  const ReaderLock lock(page_mutex);
                  return service.live();
                }};
  }

  std::unique_ptr<Node> node;
  Gate gate;
  Service service;
  std::unique_ptr<Listener> listener;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
  std::unique_ptr<grpc::Server> grpc;
  // Held while a page uses the node. The HTTP port outlasts the node, so that a long write-back does not look dead.
  SharedMutex page_mutex;
  std::unique_ptr<HttpServer> http;
};

Server::Server(std::unique_ptr<Parts> parts, std::string address)
    : parts_(std::move(parts)), address_(std::move(address)) {}

Server::~Server() = default;

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options, const AccessOptions& access) {
  auto parts = std::make_unique<Parts>(access);
  EMBER_ASSIGN_OR_RETURN(parts->listener, Listener::Bind({options.host, options.port}, access));
  if (access.http) {
    EMBER_ASSIGN_OR_RETURN(parts->http, HttpServer::Start(*access.http, access, parts->Pages()));
    LOG(INFO) << "metrics at http://" << access.http->host << ":" << parts->http->port() << "/metrics";
  }
  EMBER_RETURN_IF_ERROR(parts->StartGrpc(access.tls));
  EMBER_ASSIGN_OR_RETURN(parts->node, Node::Open(options));
  parts->service.set_node(parts->node.get());
  std::string address = absl::StrCat(options.host, ":", parts->listener->port());
  return std::unique_ptr<Server>(new Server(std::move(parts), std::move(address)));
}

absl::Status Server::Stop() {
  parts_->StopGrpc();
  {
    const WriterLock lock(parts_->page_mutex);
    parts_->service.set_node(nullptr);
  }
  return WithContext(parts_->node->Close(), "cannot write the rows back");
}

}  // namespace emberps::server
