#include "server/service/gate.h"

#include <grpcpp/server_context.h>
#include <openssl/crypto.h>

#include "absl/strings/strip.h"
#include "common/transport.h"

namespace emberps::server {
namespace {

bool IsToken(absl::string_view given, const std::string& token) {
  return !token.empty() && given.size() == token.size() && CRYPTO_memcmp(given.data(), token.data(), token.size()) == 0;
}

}  // namespace

void Gate::AddRpc(const std::string& path, Rpc rpc) {
  if (rpc.rules.kind == Kind::kUnary) rpc.counters = &counters_.emplace_back(path.substr(path.rfind('/') + 1));
  rpcs_.emplace(path, std::move(rpc));
}

void Gate::AddStreamOf(const std::string& path) {
  Rpc rpc = rpcs_.at(path);
  rpc.rules.kind = Kind::kStream;
  AddRpc(path + kStreamSuffix, std::move(rpc));
}

absl::StatusOr<const Gate::Rpc*> Gate::Open(const std::string& path, Call& call) {
  const auto found = rpcs_.find(path);
  if (found == rpcs_.end()) return absl::UnimplementedError("there is no such method");
  const Rpc& rpc = found->second;
  call.rights_ = RightsOf(call.context_);
  if (absl::Status refusal = call.Require(rpc.rules.rights); !refusal.ok()) {
    if (rpc.counters != nullptr) rpc.counters->Add(refusal.code(), Clock::duration::zero(), 0, 0);
    return refusal;
  }
  call.pools_ = &(in_flight_.*rpc.rules.memory);
  if (rpc.rules.kind == Kind::kUnary) {
    // Neither a flood of rows nor one without a token may keep a heartbeat out.
    Pool& calls = rpc.rules.rights == Rights::kNone ? in_flight_.health_calls
                  : rpc.rules.bulky                 ? in_flight_.bulky_calls
                                                    : in_flight_.plain_calls;
    if (call.place_.GrowTo(calls, 1)) return &rpc;
    rpc.counters->Add(absl::StatusCode::kUnavailable, Clock::duration::zero(), 0, 0);
    return absl::UnavailableError(absl::StrCat("it is busy: ", calls.capacity(), " such calls are open"));
  }
  // Streams that need no token are few and small, and take nothing that workers could then lack.
  if (rpc.rules.rights == Rights::kNone) {
    call.pools_ = nullptr;
    if (call.place_.GrowTo(in_flight_.streams, 1)) return &rpc;
    return absl::UnavailableError(absl::StrCat("it is busy: ", in_flight_.streams.capacity(), " streams are open"));
  }
  if (call.place_.GrowTo(in_flight_.row_streams, 1)) return &rpc;
  return absl::UnimplementedError(absl::StrCat(kMaxRowStreams, " streams are open: make single calls"));
}

void Gate::Serve(const Rpc& rpc, Call& call, grpc::ByteBuffer& request, Done done) {
  const Clock::time_point start = Clock::now();
  const size_t received = request.Length();
  absl::StatusOr<SharedReply> handled = RunHandler(rpc, call, request);
  const absl::Status outcome = handled.status();
  auto finish = [&rpc, &call, start, received, reply = std::move(handled).value_or(nullptr),
                 done = std::move(done)](absl::Status status) {
    grpc::ByteBuffer bytes;
    if (status.ok()) status = call.Serialize(reply, bytes);
    if (!status.ok()) bytes.Clear();
    if (rpc.counters != nullptr) rpc.counters->Add(status.code(), Clock::now() - start, received, bytes.Length());
    done(status, bytes);
  };
  const auto wait = std::exchange(call.wait_, nullptr);
  wait&& outcome.ok() ? wait(std::move(finish)) : finish(outcome);
}

absl::StatusOr<Gate::SharedReply> Gate::RunHandler(const Rpc& rpc, Call& call, grpc::ByteBuffer& request) {
  const Rules& rules = rpc.rules;
  const size_t request_bytes = request.Length();
  if (!rules.bulky && request_bytes > kMaxPlainRequestBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this request may take at most ", kMaxPlainRequestBytes, " bytes, but takes ", request_bytes));
  }
  Pool::Permit permit;
  if (rules.permits != nullptr && !permit.GrowTo(in_flight_.*rules.permits, 1)) {
    return absl::UnavailableError(
        absl::StrCat("it is busy: ", (in_flight_.*rules.permits).capacity(), " such requests are in flight"));
  }
  if (!rules.brief) EMBER_RETURN_IF_ERROR(call.HandOver());
  return rpc.handler(call, request);
}

Rights Gate::RightsOf(const grpc::ServerContext& context) const {
  if (token_.empty() && read_token_.empty()) return Rights::kFull;
  const auto found = context.client_metadata().find(kTokenKey);
  if (found == context.client_metadata().end()) return Rights::kNone;
  absl::string_view given(found->second.data(), found->second.size());
  if (!absl::ConsumePrefix(&given, kTokenPrefix)) return Rights::kNone;
  if (IsToken(given, token_)) return Rights::kFull;
  return IsToken(given, read_token_) ? Rights::kRead : Rights::kNone;
}

}  // namespace emberps::server
