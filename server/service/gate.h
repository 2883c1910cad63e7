#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/status.h"
#include "config/access_options.h"
#include "server/service/call.h"
#include "server/service/rpc_counters.h"

namespace emberps::server {

// The one way into a server. An RPC exists only if it is added here, with its rules. A request is parsed only after
// its token is checked and its memory is set aside, which the handlers that gRPC generates cannot do.
class Gate {
 public:
  enum class Kind {
    kUnary,
    // Answers each request in turn, until one fails or the client has no more.
    kStream,
    // Answers its one request again whenever the answer changes. Its handler may not defer.
    kWatch,
  };
  struct Rules {
    Rights rights;
    Kind kind = Kind::kUnary;
    // Whether the request may be larger than kMaxPlainRequestBytes.
    bool bulky = false;
    // Whether its handler seldom waits, so that a small request is not worth waking another thread for.
    bool brief = false;
    // The pool from which a request takes a permit while it runs. Those that report, or keep a lease alive, take none.
    Pool InFlight::* permits = &InFlight::requests;
    // A call that holds memory while it waits must not take it from reads.
    MemoryPools InFlight::* memory = &InFlight::prompt_memory;
  };
  using SharedReply = std::shared_ptr<const google::protobuf::Message>;
  struct Rpc {
    Rules rules;
    std::function<absl::StatusOr<SharedReply>(Call&, grpc::ByteBuffer& request)> handler;
    // Null unless it is counted.
    RpcCounters* counters = nullptr;
  };

  // `threads` is how many may serve requests.
  Gate(const AccessOptions& access, size_t threads)
      : token_(access.token), read_token_(access.read_token), in_flight_(threads) {}

  // `path` is "/SERVICE/METHOD". `handler` is absl::Status(Call&, Request&, Reply&), and may take the request's
  // content. A Reply that is no message has one as message(). Only unary RPCs are counted. Nothing may be added once
  // calls arrive.
  template <class Request, class Reply, class Handler>
  void Add(const std::string& path, Rules rules, const Handler& handler) {
    const auto serve = [handler](Call& call, grpc::ByteBuffer& bytes) -> absl::StatusOr<SharedReply> {
      Request request;
      const auto reply = std::make_shared<Reply>();
      EMBER_RETURN_IF_ERROR(call.Parse(bytes, request));
      EMBER_RETURN_IF_ERROR(handler(call, request, *reply));
      if constexpr (requires { reply->message(); }) {
        return SharedReply(reply, &reply->message());
      } else {
        return SharedReply(reply);
      }
    };
    AddRpc(path, {rules, serve});
  }
  // Adds a stream of the requests of a unary RPC, with that one's rules and counters.
  void AddStreamOf(const std::string& path);

  // The rest is thread-safe.

  // Checks a call's token, and its right to stay open, before any request is read.
  absl::StatusOr<const Rpc*> Open(const std::string& path, Call& call);
  // Whether a call that Open has refused may stay until its client has taken the refusal, which may be never.
  bool MayAnswerRefused(Call& call) { return call.place_.GrowTo(in_flight_.refused_calls, 1); }
  // Calls `done` once, with the reply's bytes unless there is an error. It does so before it returns, unless the
  // handler has deferred its reply.
  using Done = std::function<void(const absl::Status&, const grpc::ByteBuffer& reply)>;
  void Serve(const Rpc& rpc, Call& call, grpc::ByteBuffer& request, Done done);

  const std::deque<RpcCounters>& counters() const { return counters_; }
  const InFlight& in_flight() const { return in_flight_; }

 private:
  void AddRpc(const std::string& path, Rpc rpc);
  absl::StatusOr<SharedReply> RunHandler(const Rpc& rpc, Call& call, grpc::ByteBuffer& request);
  Rights RightsOf(const grpc::ServerContext& context) const;

  const std::string token_;
  const std::string read_token_;
  InFlight in_flight_;
  absl::flat_hash_map<std::string, Rpc> rpcs_;
  std::deque<RpcCounters> counters_;
};

}  // namespace emberps::server
