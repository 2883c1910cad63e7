#pragma once

#include <google/protobuf/message.h>

#include <functional>

#include "absl/status/status.h"
#include "common/deadline.h"
#include "server/service/dispatcher.h"
#include "server/service/in_flight.h"

namespace grpc {
class ByteBuffer;
class ServerContext;
}  // namespace grpc

namespace emberps::server {

// Each includes those before it.
enum class Rights { kNone, kRead, kFull };

// What a handler knows of its call, and what the call holds. A stream has one request at a time. Not thread-safe.
class Call {
 public:
  Call(const grpc::ServerContext& context, Dispatcher& dispatcher) : context_(context), dispatcher_(dispatcher) {}

  // A handler waits briefly, then says what it is waiting for, and the client asks again. So the client can report the
  // cause before its own deadline, and a stopping server is never held up for long. `timeout_ms` is the request's, or
  // 0.
  Deadline WaitDeadline(uint32_t timeout_ms = 0) const;

  absl::Status Require(Rights rights) const;

  // Sets aside this much more memory, until the reply is sent. UNAVAILABLE if the server has too little to spare.
  absl::Status Reserve(size_t bytes);
  // For a handler that gives its request away before it waits. A large request stays counted.
  void Unreserve();
  // For a request that will take long: lets others be served meanwhile. UNAVAILABLE if there is no thread for that.
  absl::Status HandOver();
  // Sends the reply, or this error. It must be called once, from any thread, and nothing may use the call afterwards.
  using Done = std::function<void(absl::Status)>;
  // For a reply that must wait for another server, which is not worth a thread. If the handler then succeeds, `wait`
  // runs once it has returned. The request is gone by then, and the reply lasts until it is done.
  void Defer(std::function<void(Done)> wait) { wait_ = std::move(wait); }
  // The reply has been sent.
  void EndRequest();

 private:
  friend class Gate;

  // Reserves what a request will take, and parses it.
  absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request);
  absl::Status Serialize(const std::shared_ptr<const google::protobuf::Message>& reply, grpc::ByteBuffer& bytes);
  absl::Status SetAside(size_t bytes);

  const grpc::ServerContext& context_;
  Dispatcher& dispatcher_;
  Rights rights_ = Rights::kNone;
  // Null if its memory is not counted.
  MemoryPools* pools_ = nullptr;
  // Its place among the open calls of its kind.
  Pool::Permit place_;
  Pool::Permit memory_;
  size_t reserved_ = 0;
  std::function<void(Done)> wait_;
};

}  // namespace emberps::server
