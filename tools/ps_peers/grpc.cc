// What gRPC alone costs: sync unary calls that carry a step's bytes to another process, which has no table.
// The messages are one `bytes` field, so the calls are made as generated code makes them, without a .proto file.

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/method_handler.h>
#include <malloc.h>

#include <cstring>
#include <iostream>

#include "common/status.h"
#include "common/transport.h"
#include "tools/ps_peers/peer.h"
#include "tools/support/server_process.h"

namespace emberps::peers {
namespace {

using google::protobuf::BytesValue;
using google::protobuf::MessageLite;
using grpc::internal::RpcMethod;

constexpr const char* kPull = "/emberps.Empty/Pull";
constexpr const char* kPush = "/emberps.Empty/Push";

// As in ps_server. Buffers come from the heap, instead of being mapped and faulted in for every call.
void TuneAsEmber() {
  SkipDeadlockDetection();
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

std::chrono::system_clock::time_point CallDeadline() {
  return std::chrono::system_clock::now() + std::chrono::seconds(kCallTimeoutSeconds);
}

class EmptyService : public grpc::Service {
 public:
  explicit EmptyService(size_t dim) {
    Add(kPull, dim * sizeof(float));
    Add(kPush, 0);
  }

 private:
  void Add(const char* name, size_t reply_bytes_per_id) {
    const auto answer = [=](EmptyService*, grpc::ServerContext*, const BytesValue* request, BytesValue* reply) {
      reply->mutable_value()->resize(request->value().size() / sizeof(uint64_t) * reply_bytes_per_id);
      return grpc::Status::OK;
    };
    using Handler = grpc::internal::RpcMethodHandler<EmptyService, BytesValue, BytesValue, MessageLite, MessageLite>;
    AddMethod(new grpc::internal::RpcServiceMethod(name, RpcMethod::NORMAL_RPC, new Handler(answer, this)));
  }
};

class Grpc : public Peer {
 public:
  Grpc(std::unique_ptr<ServerProcess> server, std::shared_ptr<grpc::Channel> channel)
      : server_(std::move(server)),
        channel_(std::move(channel)),
        pull_(kPull, RpcMethod::NORMAL_RPC, channel_),
        push_(kPush, RpcMethod::NORMAL_RPC, channel_) {}

  absl::Status Pull(std::span<const uint64_t> ids, std::span<float> weights) override {
    Append(ids);
    EMBER_RETURN_IF_ERROR(Call(pull_));
    if (reply_.value().size() != weights.size_bytes()) return absl::InternalError("the reply has the wrong size");
    std::memcpy(weights.data(), reply_.value().data(), weights.size_bytes());
    return absl::OkStatus();
  }

  absl::Status Push(std::span<const uint64_t> ids, std::span<const float> gradients) override {
    Append(ids);
    Append(gradients);
    return Call(push_);
  }

 private:
  template <class T>
  void Append(std::span<const T> values) {
    request_.mutable_value()->append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  }

  absl::Status Call(const RpcMethod& method) {
    grpc::ClientContext context;
    context.set_deadline(CallDeadline());
    const grpc::Status status = grpc::internal::BlockingUnaryCall<BytesValue, BytesValue, MessageLite, MessageLite>(
        channel_.get(), method, &context, request_, &reply_);
    request_.mutable_value()->clear();
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

  std::unique_ptr<ServerProcess> server_;
  std::shared_ptr<grpc::Channel> channel_;
  RpcMethod pull_;
  RpcMethod push_;
  BytesValue request_;
  BytesValue reply_;
};

}  // namespace

absl::Status ServeGrpc(size_t dim) {
  TuneAsEmber();
  EmptyService service(dim);
  grpc::ServerBuilder builder;
  for (const auto& [name, value] : ServerChannelSettings()) builder.AddChannelArgument(name, value);
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port).RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("cannot listen on loopback");
  std::cout << "listening on 127.0.0.1:" << port << std::endl;
  server->Wait();  // Until its parent kills it, or ends.
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Peer>> StartGrpc(const Workload& workload) {
  TuneAsEmber();
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<ServerProcess> server,
                         ServerProcess::Start({.flags = {kGrpcServerCommand, absl::StrCat("--dim=", workload.dim)},
                                               .program = ProgramBesideThisOne("ps_peers")}));
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : ClientChannelSettings()) arguments.SetInt(name, value);
  auto channel = grpc::CreateCustomChannel(server->address(), grpc::InsecureChannelCredentials(), arguments);
  if (!channel->WaitForConnected(CallDeadline())) return absl::UnavailableError("cannot reach the gRPC server");
  return std::make_unique<Grpc>(std::move(server), std::move(channel));
}

}  // namespace emberps::peers
