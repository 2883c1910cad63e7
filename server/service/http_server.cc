#include "server/service/http_server.h"

#include <civetweb.h>

#include <array>

#include "common/status.h"
#include "server/service/endpoint.h"

namespace emberps::server {
namespace {

// civetweb says why it cannot start only through its log callback, on the starting thread.
thread_local std::string first_complaint;

int Send(mg_connection* connection, int code, const std::string& body) {
  const std::string head = absl::StrCat("HTTP/1.1 ", code, " ", mg_get_response_code_text(connection, code),
                                        "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                                        "\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\nContent-Length: ",
                                        body.size(), "\r\n\r\n");
  mg_write(connection, head.data(), head.size());
  if (absl::string_view(mg_get_request_info(connection)->request_method) != "HEAD") {
    mg_write(connection, body.data(), body.size());
  }
  return code;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Address& address, const AccessOptions& access,
                                                              Pages pages) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints, ResolveForListening(address, access));
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(pages)));
  mg_callbacks callbacks{};
  callbacks.begin_request = [](mg_connection* connection) {
    return static_cast<const HttpServer*>(mg_get_request_info(connection)->user_data)->Answer(connection);
  };
  callbacks.log_message = [](const mg_connection*, const char* message) {
    if (first_complaint.empty()) first_complaint = message;
    return 1;
  };
  // A name may also stand for an address of a kind that this machine lacks.
  for (const Endpoint& endpoint : endpoints) {
    // With the plus, [::] takes IPv4 too.
    const std::string port = address.host == "[::]" ? absl::StrCat("+", address.port) : endpoint.ToString();
    std::array<const char*, 7> options = {"listening_ports",    port.c_str(), "num_threads", "4",
                                          "request_timeout_ms", "2000",       nullptr};
    server->context_ = mg_start(&callbacks, server.get(), options.data());
    if (server->context_ != nullptr) return server;
  }
  return CannotListen(address, first_complaint);
}

HttpServer::~HttpServer() {
  if (context_ != nullptr) mg_stop(context_);
}

int HttpServer::port() const {
  mg_server_port port{};
  mg_get_server_ports(context_, 1, &port);
  return port.port;
}

int HttpServer::Answer(mg_connection* connection) const {
  const mg_request_info& request = *mg_get_request_info(connection);
  const absl::string_view method = request.request_method;
  if (method != "GET" && method != "HEAD") return Send(connection, 405, "only GET is allowed\n");
  const Page page = pages_(absl::NullSafeStringView(request.local_uri));
  return Send(connection, page.code, page.body);
}

}  // namespace emberps::server
