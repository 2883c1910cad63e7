#include "server/service/rpc_server.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <optional>
#include <thread>

#include "absl/base/dynamic_annotations.h"
#include "absl/functional/function_ref.h"
#include "common/refusal.h"
#include "common/transport.h"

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

grpc::Status Converted(const absl::Status& status, grpc::ServerContext& context) {
  if (status.ok()) return grpc::Status::OK;
  const bool over_limit = absl::IsResourceExhausted(status);
  if (over_limit) context.AddTrailingMetadata(kLimitTrailer, "1");
  // The trailer goes out without a reason too, or the client would infer one from the code.
  v1::Refusal refusal;
  refusal.set_reason(over_limit ? v1::Refusal::OVER_LIMIT : ReasonOf(status));
  context.AddTrailingMetadata(kRefusalTrailer, refusal.SerializeAsString());
  // A client of release 0.1.0 takes any DATA_LOSS for lost history, and may try to repair that for ever.
  const absl::StatusCode code = refusal.reason() == v1::Refusal::DAMAGED ? absl::StatusCode::kInternal : status.code();
  return {static_cast<grpc::StatusCode>(code), std::string(status.message())};
}

std::string Flattened(const grpc::ByteBuffer& bytes) {
  grpc::Slice slice;
  return bytes.DumpToSingleSlice(&slice).ok() ? std::string(slice.begin(), slice.end()) : "";
}

}  // namespace

struct RpcServer::State {
  explicit State(Gate& given) : gate(given) {}

  Dispatcher::Task* Poll(bool wait);
  void ReleaseQueue() {
    if (--queue_users == 0) queue->Shutdown();
  }

  Gate& gate;
  grpc::AsyncGenericService service;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
  std::unique_ptr<grpc::Server> server;
  // The server until it has shut down, and each exchange.
  std::atomic<size_t> queue_users = 1;
  std::optional<Dispatcher> dispatcher;
};

// One call, from the wait for it to its end, when it deletes itself. It has one operation under way at a time.
class RpcServer::Exchange final : public Dispatcher::Task {
 public:
  // A tag. gRPC orders an operation's start before its event, but ThreadSanitizer sees that only through this atomic.
  using Event = std::atomic<Exchange*>;

  explicit Exchange(State& state) : state_(state), call_(context_, *state.dispatcher) {
    ++state_.queue_users;
    call_ended_ = this;
    context_.AsyncNotifyWhenDone(&call_ended_);
    grpc::ServerCompletionQueue* queue = state_.queue.get();
    Begin(Operation::kAccept, [&](Event* tag) { state_.service.RequestCall(&context_, &stream_, queue, queue, tag); });
  }

  // Returns whether it has a request to Run.
  bool Handle(const Event* event, bool ok) {
    if (event == &call_ended_) {
      ended_ = true;
      Release();
      return false;
    }
    switch (operation_) {
      case Operation::kAccept:
        if (ok) {
          Open();
        } else {
          // gRPC reports no end of a call that never began.
          references_ = 1;
          Release();
        }
        return false;
      case Operation::kRead:
        if (!ok)
          Finish(kind() == Gate::Kind::kStream ? absl::OkStatus() : absl::InvalidArgumentError("no request came"));
        return ok;
      case Operation::kWrite:
        call_.EndRequest();
        if (ok && kind() == Gate::Kind::kWatch) return true;
        ok ? Read() : Finish(absl::CancelledError());
        return false;
      case Operation::kFinish:
        Release();
        return false;
    }
    return false;
  }

  void Run() override {
    if (kind() != Gate::Kind::kWatch) {
      return state_.gate.Serve(*rpc_, call_, request_, [this](auto& status, auto& reply) { Answer(status, reply); });
    }
    grpc::ByteBuffer reply;
    const absl::Status status = AwaitChange(reply);
    Answer(status, reply);
  }

 private:
  enum class Operation { kAccept, kRead, kWrite, kFinish };

  Gate::Kind kind() const { return rpc_->rules.kind; }

  // Once `start` has given gRPC the tag, another thread may go on with the exchange.
  void Begin(Operation operation, absl::FunctionRef<void(Event* tag)> start) {
    operation_ = operation;
    operation_ended_.store(this, std::memory_order_release);
    // What follows is gRPC's inline code, which only its own atomics put before the event.
    ABSL_ANNOTATE_IGNORE_READS_AND_WRITES_BEGIN();
    start(&operation_ended_);
    ABSL_ANNOTATE_IGNORE_READS_AND_WRITES_END();
  }

  void Open() {
    new Exchange(state_);
    const absl::StatusOr<const Gate::Rpc*> rpc = state_.gate.Open(context_.method(), call_);
    if (!rpc.ok()) {
      if (!state_.gate.MayAnswerRefused(call_)) context_.TryCancel();
      return Finish(rpc.status());
    }
    rpc_ = *rpc;
    Read();
  }

  void Read() {
    Begin(Operation::kRead, [&](Event* tag) { stream_.Read(&request_, tag); });
  }

  void Answer(const absl::Status& status, const grpc::ByteBuffer& reply) {
    if (!status.ok()) {
      Finish(status);
    } else if (kind() == Gate::Kind::kUnary) {
      Begin(Operation::kFinish, [&](Event* tag) { stream_.WriteAndFinish(reply, {}, grpc::Status::OK, tag); });
    } else {
      Begin(Operation::kWrite, [&](Event* tag) { stream_.Write(reply, tag); });
    }
  }

  absl::Status AwaitChange(grpc::ByteBuffer& reply) {
    for (; !ended_; std::this_thread::sleep_for(Milliseconds(100))) {
      grpc::ByteBuffer request = request_;
      absl::Status status;
      state_.gate.Serve(*rpc_, call_, request, [&](auto& outcome, auto& bytes) {
        status = outcome;
        reply = bytes;
      });
      if (!status.ok()) return status;
      if (std::exchange(watched_, Flattened(reply)) != Flattened(reply)) return absl::OkStatus();
      call_.EndRequest();
    }
    return absl::CancelledError();
  }

  void Finish(const absl::Status& status) {
    request_.Clear();
    call_.EndRequest();
    const grpc::Status converted = Converted(status, context_);
    Begin(Operation::kFinish, [&](Event* tag) { stream_.Finish(converted, tag); });
  }

  void Release() {
    if (--references_ > 0) return;
    State& state = state_;
    delete this;
    state.ReleaseQueue();
  }

  State& state_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  Call call_;
  const Gate::Rpc* rpc_ = nullptr;
  grpc::ByteBuffer request_;
  // A watch's last reply.
  std::optional<std::string> watched_;

  Operation operation_ = Operation::kAccept;
  Event operation_ended_;
  // It may come at any time, on any thread.
  Event call_ended_;
  std::atomic<bool> ended_ = false;
  // One for the operations, and one for the end of the call.
  std::atomic<int> references_ = 2;
};

Dispatcher::Task* RpcServer::State::Poll(bool wait) {
  const gpr_timespec deadline = wait ? gpr_inf_future(GPR_CLOCK_MONOTONIC) : gpr_time_0(GPR_CLOCK_MONOTONIC);
  void* tag = nullptr;
  for (bool ok = false; queue->AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT;) {
    const auto* event = static_cast<const Exchange::Event*>(tag);
    if (Exchange* exchange = *event; exchange->Handle(event, ok)) return exchange;
  }
  return nullptr;
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Gate& gate, const TlsFiles& tls) {
  auto state = std::make_unique<State>(gate);
  grpc::ServerBuilder builder;
  for (const auto& [name, value] : ServerChannelSettings()) builder.AddChannelArgument(name, value);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxTransportBytes));
  builder.RegisterAsyncGenericService(&state->service);
  state->queue = builder.AddCompletionQueue();
  state->acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, CredentialsFrom(tls));
  state->server = builder.BuildAndStart();
  if (state->server == nullptr) return absl::InvalidArgumentError("gRPC cannot start; its own message is above");
  state->dispatcher.emplace(gate.in_flight().threads, std::bind_front(&State::Poll, state.get()));
  new Exchange(*state);
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(state)));
}

RpcServer::RpcServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

RpcServer::~RpcServer() {
  // Short, because gRPC also waits for idle streams and clients. A request that is cut off is sent again.
  state_->server->Shutdown(std::chrono::system_clock::now() + Milliseconds(100));
  state_->ReleaseQueue();
}

void RpcServer::Accept(int socket, int listening) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{.listener_fd = listening,
                                                                                     .fd = socket};
  state_->acceptor->HandleNewConnection(&connection);
}

}  // namespace emberps::server
