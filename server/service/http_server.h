#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "config/access_options.h"

struct mg_connection;
struct mg_context;

namespace emberps::server {

// Answers GET and HEAD, on a few threads of its own.
class HttpServer {
 public:
  struct Page {
    int code;
    std::string body;
  };
  using Pages = std::function<Page(absl::string_view path)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address, const AccessOptions& access,
                                                           Pages pages);
  ~HttpServer();

  int port() const;

 private:
  explicit HttpServer(Pages pages) : pages_(std::move(pages)) {}

  int Answer(mg_connection* connection) const;

  const Pages pages_;
  mg_context* context_ = nullptr;
};

}  // namespace emberps::server
