#pragma once

#include <google/protobuf/message.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "config/access_options.h"
#include "server/service/in_flight.h"
#include "server/service/rpc_counters.h"

namespace grpc {
class ByteBuffer;
class ServerBuilder;
class ServerContext;
template <class W, class R>
class ServerReaderWriter;
}  // namespace grpc

namespace emberps::server {

// Each includes those before it.
enum class Rights { kNone, kRead, kFull };

// What a handler knows of its call.
class Call {
 public:
  Call(grpc::ServerContext& context, Rights rights, InFlight& in_flight, Pool::Permit& memory)
      : context_(context), rights_(rights), in_flight_(in_flight), memory_(memory) {}

  // A handler waits briefly, then says what it is waiting for, and the client asks again. So the client can report the
  // cause before its own deadline, and a stopping server is never held up for long.
  Deadline WaitDeadline() const;

  absl::Status Require(Rights rights) const;

  // Sets aside this much more memory, until the reply is sent. UNAVAILABLE if the server has too little to spare.
  absl::Status Reserve(size_t bytes);
  // For a handler that gives its request away before it waits. A large request stays counted.
  void Unreserve();

 private:
  friend class Gate;

  // Reserves what a request will take, and parses it.
  absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request);
  absl::Status Serialize(const google::protobuf::Message& reply, grpc::ByteBuffer& bytes);

  grpc::ServerContext& context_;
  const Rights rights_;
  InFlight& in_flight_;
  Pool::Permit& memory_;
  size_t reserved_ = 0;
};

// An open stream of the health or the reflection service.
class Stream {
 public:
  using Bytes = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
  Stream(grpc::ServerContext& context, Bytes& bytes) : context_(context), bytes_(bytes) {}

  // False at the end of the client's messages.
  absl::StatusOr<bool> Read(google::protobuf::Message& request);
  // False once the client has gone.
  bool Write(const google::protobuf::Message& reply);
  bool cancelled() const;

 private:
  grpc::ServerContext& context_;
  Bytes& bytes_;
};

// The one way into a server. An RPC exists only if it is added here, with its rules. A request is parsed only after
// its token is checked and its memory is set aside, which the handlers that gRPC generates cannot do.
class Gate {
 public:
  struct Rules {
    Rights rights;
    // Whether the request may be larger than kMaxPlainRequestBytes.
    bool bulky = false;
    // The pool from which a call takes a permit while it runs. Calls that wait for other workers, or keep a lease
    // alive, take none.
    Pool InFlight::*permits = &InFlight::requests;
  };

  explicit Gate(const AccessOptions& access);
  ~Gate();

  // `path` is "/SERVICE/METHOD". `handler` is absl::Status(Call&, Request&, Reply&), and may take
  // the request's content.
  template <class Request, class Reply, class Handler>
  void Add(const std::string& path, Rules rules, Handler handler) {
    AddUnary(path, rules, [handler](Call& call, grpc::ByteBuffer& in, grpc::ByteBuffer& out) {
      Request request;
      Reply reply;
      absl::Status status = call.Parse(in, request);
      if (status.ok()) status = handler(call, request, reply);
      return status.ok() ? call.Serialize(reply, out) : status;
    });
  }

  // A stream needs no token, so it must show nothing of the data.
  void AddStream(const char* path, std::function<absl::Status(Stream&)> handler);

  // Nothing may be added afterwards, and the gate must outlive the gRPC server.
  void RegisterWith(grpc::ServerBuilder& builder);

  const std::deque<RpcCounters>& counters() const { return counters_; }
  const InFlight& in_flight() const { return in_flight_; }

 private:
  class Methods;
  using Unary = std::function<absl::Status(Call&, grpc::ByteBuffer&, grpc::ByteBuffer&)>;

  void AddUnary(const std::string& path, Rules rules, Unary handler);
  absl::Status Admit(const Call& call, const Rules& rules, size_t request_bytes, Pool::Permit& permit);
  Rights RightsOf(const grpc::ServerContext& context) const;

  const std::string token_;
  const std::string read_token_;
  InFlight in_flight_;
  // gRPC keeps pointers to these.
  std::deque<std::string> paths_;
  std::deque<RpcCounters> counters_;
  std::unique_ptr<Methods> methods_;
};

}  // namespace emberps::server
