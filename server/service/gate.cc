#include "server/service/gate.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <openssl/crypto.h>

#include "absl/strings/strip.h"
#include "common/refusal.h"
#include "common/status.h"
#include "common/transport.h"
#include "server/service/field_count.h"

namespace emberps::server {
namespace {

using google::protobuf::Message;
using MessageTraits = grpc::SerializationTraits<Message>;

// So little is not worth counting, and a reply this small is never refused after its request has taken effect.
constexpr size_t kFreeBytes = size_t{16} << 10;

// A reply, which gRPC keeps until it is sent, and with it the memory that it counts as.
struct Answer {
  mutable grpc::ByteBuffer bytes;
  Pool::Permit memory;
};

grpc::Status Converted(const absl::Status& status, grpc::ServerContext& context) {
  if (status.ok()) return grpc::Status::OK;
  const bool over_limit = absl::IsResourceExhausted(status);
  if (over_limit) context.AddTrailingMetadata(kLimitTrailer, "1");
  // The trailer goes out without a reason too, or the client would infer one from the code.
  v1::Refusal refusal;
  refusal.set_reason(over_limit ? v1::Refusal::OVER_LIMIT : ReasonOf(status));
  context.AddTrailingMetadata(kRefusalTrailer, refusal.SerializeAsString());
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

bool IsToken(absl::string_view given, const std::string& token) {
  return !token.empty() && given.size() == token.size() && CRYPTO_memcmp(given.data(), token.data(), token.size()) == 0;
}

absl::Status CheckPlain(size_t request_bytes) {
  if (request_bytes <= kMaxPlainRequestBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("this request may take at most ", kMaxPlainRequestBytes, " bytes, but takes ", request_bytes));
}

absl::Status Deserialize(grpc::ByteBuffer& bytes, Message& request) {
  if (MessageTraits::Deserialize(&bytes, &request).ok()) return absl::OkStatus();
  return absl::InvalidArgumentError("the request is not a valid " + request.GetDescriptor()->name());
}

}  // namespace
}  // namespace emberps::server

template <>
class grpc::SerializationTraits<emberps::server::Answer> {
 public:
  static Status Serialize(const emberps::server::Answer& answer, ByteBuffer* buffer, bool* own_buffer) {
    buffer->Swap(&answer.bytes);
    *own_buffer = true;
    return Status::OK;
  }
};

namespace emberps::server {

Deadline Call::WaitDeadline() const {
  constexpr Milliseconds kLongestWait(2000);
  const auto now = std::chrono::system_clock::now();
  return Clock::now() + (std::min(context_.deadline(), now + 2 * kLongestWait) - now) / 2;
}

absl::Status Call::Require(Rights rights) const {
  if (rights_ >= rights) return absl::OkStatus();
  if (rights_ == Rights::kRead) return absl::PermissionDeniedError("this token only allows reading");
  return absl::UnauthenticatedError(context_.client_metadata().contains(kTokenKey)
                                        ? "the token is wrong: check EMBERPS_TOKEN_FILE"
                                        : "a token is needed: set EMBERPS_TOKEN_FILE");
}

absl::Status Call::Reserve(size_t bytes) {
  const size_t total = reserved_ + bytes;
  Pool& pool = total > kLargeRequestBytes ? in_flight_.large_bytes : in_flight_.small_bytes;
  if (total > kFreeBytes && !memory_.GrowTo(pool, total)) {
    return absl::UnavailableError("it is busy: the requests in flight take all the memory that they may");
  }
  reserved_ = total;
  return absl::OkStatus();
}

void Call::Unreserve() {
  if (reserved_ > kLargeRequestBytes) return;
  memory_.Return();
  reserved_ = 0;
}

absl::Status Call::Parse(grpc::ByteBuffer& bytes, Message& request) {
  const size_t size = bytes.Length();
  size_t fields = 0;
  if (size > kFreeBytes / 16) {
    grpc::ProtoBufferReader reader(&bytes);
    EMBER_ASSIGN_OR_RETURN(fields, CountFields(reader, size, *request.GetDescriptor()));
  }
  EMBER_RETURN_IF_ERROR(Reserve(size + fields * kBytesPerField));
  return Deserialize(bytes, request);
}

absl::Status Call::Serialize(const Message& reply, grpc::ByteBuffer& bytes) {
  bool owned = false;
  if (!MessageTraits::Serialize(reply, &bytes, &owned).ok()) return absl::InternalError("cannot encode the reply");
  const size_t size = bytes.Length();
  return size > std::max(reserved_, kFreeBytes) ? Reserve(size - reserved_) : absl::OkStatus();
}

absl::StatusOr<bool> Stream::Read(Message& request) {
  grpc::ByteBuffer bytes;
  if (!bytes_.Read(&bytes)) return false;
  EMBER_RETURN_IF_ERROR(CheckPlain(bytes.Length()));
  EMBER_RETURN_IF_ERROR(Deserialize(bytes, request));
  return true;
}

bool Stream::Write(const Message& reply) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  return MessageTraits::Serialize(reply, &bytes, &owned).ok() && bytes_.Write(bytes);
}

bool Stream::cancelled() const { return context_.IsCancelled(); }

// Registers handlers the way that gRPC's generated code does.
class Gate::Methods final : public grpc::Service {
 public:
  using Type = grpc::internal::RpcMethod::RpcType;
  using UnaryHandler = grpc::internal::RpcMethodHandler<Methods, grpc::ByteBuffer, Answer>;
  using StreamHandler = grpc::internal::BidiStreamingHandler<Methods, grpc::ByteBuffer, grpc::ByteBuffer>;

  template <class Handler, class Function>
  void Add(const char* path, Type type, Function function) {
    AddMethod(new grpc::internal::RpcServiceMethod(path, type, new Handler(std::move(function), this)));
  }
};

Gate::Gate(const AccessOptions& access)
    : token_(access.token), read_token_(access.read_token), methods_(std::make_unique<Methods>()) {}

Gate::~Gate() = default;

void Gate::RegisterWith(grpc::ServerBuilder& builder) { builder.RegisterService(methods_.get()); }

void Gate::AddUnary(const std::string& path, Rules rules, Unary handler) {
  RpcCounters& counters = counters_.emplace_back(path.substr(path.rfind('/') + 1));
  methods_->Add<Methods::UnaryHandler>(
      paths_.emplace_back(path).c_str(), Methods::Type::NORMAL_RPC,
      [this, rules, &counters, handler = std::move(handler)](Methods*, grpc::ServerContext* context,
                                                             const grpc::ByteBuffer* request, Answer* answer) {
        const Clock::time_point start = Clock::now();
        const size_t received = request->Length();
        Call call(*context, RightsOf(*context), in_flight_, answer->memory);
        Pool::Permit permit;
        absl::Status status = Admit(call, rules, received, permit);
        // gRPC makes the buffer for this handler alone, and parsing frees it.
        if (status.ok()) status = handler(call, *const_cast<grpc::ByteBuffer*>(request), answer->bytes);
        if (!status.ok()) answer->bytes.Clear();
        counters.Add(status.code(), Clock::now() - start, received, answer->bytes.Length());
        return Converted(status, *context);
      });
}

void Gate::AddStream(const char* path, std::function<absl::Status(Stream&)> handler) {
  methods_->Add<Methods::StreamHandler>(
      path, Methods::Type::BIDI_STREAMING,
      [this, handler = std::move(handler)](Methods*, grpc::ServerContext* context, Stream::Bytes* bytes) {
        Pool::Permit permit;
        Stream stream(*context, *bytes);
        return Converted(permit.GrowTo(in_flight_.streams, 1)
                             ? handler(stream)
                             : absl::UnavailableError(absl::StrCat("it is busy: ", kMaxStreams, " streams are open")),
                         *context);
      });
}

absl::Status Gate::Admit(const Call& call, const Rules& rules, size_t request_bytes, Pool::Permit& permit) {
  EMBER_RETURN_IF_ERROR(call.Require(rules.rights));
  if (!rules.bulky) EMBER_RETURN_IF_ERROR(CheckPlain(request_bytes));
  if (rules.permits == nullptr) return absl::OkStatus();
  Pool& pool = in_flight_.*rules.permits;
  if (permit.GrowTo(pool, 1)) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("it is busy: ", pool.capacity(), " such requests are in flight"));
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
