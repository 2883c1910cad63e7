#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/rpc/cluster.h"
#include "worker/rpc/methods.h"

namespace emberps {

// A set of RPCs that run side by side, driven by the one thread that uses this object. Each is retried with back-off
// until it succeeds or patience runs out, and a repeated write is applied once. The first failure ends them all.
class Calls {
 public:
  explicit Calls(Cluster& cluster) : Calls(cluster, cluster.patience()) {}
  Calls(Cluster& cluster, const Patience& patience);
  ~Calls();

  // Sends `request`, first waiting for room in the server's window. `on_reply` runs inside a later Start or Finish, and
  // must not call either.
  template <class Request, class Reply>
  void Start(size_t server, Method<Request, Reply> method, Request request,
             std::type_identity_t<std::function<absl::Status(Reply&)>> on_reply = nullptr) {
    Add(server, method.name, std::make_unique<Typed<Request, Reply>>(std::move(request), std::move(on_reply)));
  }

  // Once this is true, Start does nothing.
  bool failed() const;

  // Waits for every call. An error names its server.
  absl::Status Finish();

 private:
  // The messages of a call, and their fields that the retries keep.
  struct Exchange {
    virtual ~Exchange() = default;
    virtual absl::Status OnReply() = 0;

    const google::protobuf::Message* request_message = nullptr;
    google::protobuf::Message* reply_message = nullptr;
    v1::RequestId* id = nullptr;
    v1::Position* seen = nullptr;
    std::function<v1::Position()> position;
  };

  template <class Request, class Reply>
  struct Typed final : Exchange {
    Typed(Request given, std::function<absl::Status(Reply&)> handler)
        : request(std::move(given)), on_reply(std::move(handler)) {
      request_message = &request;
      reply_message = &reply;
      if constexpr (std::is_same_v<Request, v1::WriteRequest>) id = request.mutable_id();
      if constexpr (requires { request.seen(); }) seen = request.mutable_seen();
      if constexpr (requires { reply.position(); }) position = [this] { return reply.position(); };
    }
    absl::Status OnReply() override { return on_reply ? on_reply(reply) : absl::OkStatus(); }

    Request request;
    Reply reply;
    std::function<absl::Status(Reply&)> on_reply;
  };

  class Driver;
  void Add(size_t server, const char* method, std::unique_ptr<Exchange> exchange);

  std::unique_ptr<Driver> driver_;
};

// Sends the same request to several servers, and returns their replies in that order.
template <class Request, class Reply>
absl::StatusOr<std::vector<Reply>> CallEach(Cluster& cluster, const std::vector<size_t>& servers,
                                            Method<Request, Reply> method, const Request& request,
                                            const Patience& patience) {
  std::vector<Reply> replies(servers.size());
  Calls calls(cluster, patience);
  for (size_t i = 0; i < servers.size(); ++i) {
    calls.Start(servers[i], method, request, [&replies, i](Reply& reply) {
      replies[i] = std::move(reply);
      return absl::OkStatus();
    });
  }
  EMBER_RETURN_IF_ERROR(calls.Finish());
  return replies;
}

template <class Request, class Reply>
absl::StatusOr<Reply> CallOne(Cluster& cluster, size_t server, Method<Request, Reply> method, const Request& request,
                              const Patience& patience) {
  EMBER_ASSIGN_OR_RETURN(std::vector<Reply> replies, CallEach(cluster, {server}, method, request, patience));
  return std::move(replies.front());
}

}  // namespace emberps
