#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>

#include <atomic>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rpc/client.h"

namespace emberps {

// A gRPC server in this process, on loopback, that answers as no ps_server of this build would.
class ScriptedServer final : private grpc::CallbackGenericService {
 public:
  struct Answer {
    // OK comes with an empty reply. Without a code, the server stays silent until the client gives up.
    std::optional<grpc::StatusCode> code;
    std::map<std::string, std::string> trailers;
  };

  // Gives these answers to calls of any method, in turn, and then repeats the last. A failure's message is "scripted".
  ScriptedServer(std::initializer_list<Answer> answers);
  ~ScriptedServer() override;

  const std::string& address() const { return address_; }
  size_t calls() const { return calls_; }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override;

  const std::vector<Answer> answers_;
  std::atomic<size_t> calls_ = 0;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

// A client with neither TLS nor a token.
RpcClient PlainClient(const std::vector<std::string>& addresses);

}  // namespace emberps
