#include "tests/rpc/scripted_server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tests/support/run_program.h"

namespace emberps {
namespace {

class ScriptedCall final : public grpc::ServerGenericBidiReactor {
 public:
  explicit ScriptedCall(std::optional<grpc::StatusCode> code) : silent_(!code) {
    if (code == grpc::StatusCode::OK) {
      StartWriteAndFinish(&reply_, {}, grpc::Status::OK);
    } else if (code) {
      Finish({*code, "scripted"});
    }
  }

 private:
  void OnCancel() override {
    if (silent_) Finish(grpc::Status::CANCELLED);
  }
  void OnDone() override { delete this; }

  const bool silent_;
  const grpc::Slice nothing_;
  const grpc::ByteBuffer reply_{&nothing_, 1};
};

}  // namespace

ScriptedServer::ScriptedServer(std::initializer_list<Answer> answers) : answers_(answers) {
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterCallbackGenericService(this);
  server_ = builder.BuildAndStart();
  RequireOk(server_ ? absl::OkStatus() : absl::UnavailableError("cannot listen"));
  address_ = absl::StrCat("127.0.0.1:", port);
}

ScriptedServer::~ScriptedServer() { server_->Shutdown(std::chrono::system_clock::now()); }

grpc::ServerGenericBidiReactor* ScriptedServer::CreateReactor(grpc::GenericCallbackServerContext* context) {
  const Answer& answer = answers_[std::min(calls_++, answers_.size() - 1)];
  for (const auto& [key, value] : answer.trailers) context->AddTrailingMetadata(key, value);
  return new ScriptedCall(answer.code);
}

RpcClient PlainClient(const std::vector<std::string>& addresses) {
  return {addresses, Must(Connector::From(Environment({})))};
}

}  // namespace emberps
