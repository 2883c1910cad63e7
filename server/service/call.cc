#include "server/service/call.h"

#include <grpcpp/server_context.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "common/status.h"
#include "common/transport.h"
#include "rpc/wire.h"
#include "server/service/field_count.h"

namespace emberps::server {
namespace {

// So little is not worth counting, and a reply this small is never refused after its request has taken effect.
constexpr size_t kFreeBytes = size_t{16} << 10;
// A request that needs more memory takes long enough to be worth waking a thread for the next.
constexpr size_t kBriefBytes = size_t{256} << 10;

}  // namespace

Deadline Call::WaitDeadline(uint32_t timeout_ms) const {
  constexpr Milliseconds kLongestWait(2000);
  const Milliseconds timeout =
      timeout_ms == 0 ? 2 * kLongestWait : std::min(Milliseconds(timeout_ms), 2 * kLongestWait);
  const auto now = std::chrono::system_clock::now();
  return Clock::now() + (std::min(context_.deadline(), now + timeout) - now) / 2;
}

absl::Status Call::Require(Rights rights) const {
  if (rights_ >= rights) return absl::OkStatus();
  if (rights_ == Rights::kRead) return absl::PermissionDeniedError("this token only allows reading");
  return absl::UnauthenticatedError(context_.client_metadata().contains(kTokenKey)
                                        ? "the token is wrong: check EMBERPS_TOKEN_FILE"
                                        : "a token is needed: set EMBERPS_TOKEN_FILE");
}

absl::Status Call::Reserve(size_t bytes) {
  EMBER_RETURN_IF_ERROR(SetAside(bytes));
  return reserved_ > kBriefBytes ? HandOver() : absl::OkStatus();
}

absl::Status Call::SetAside(size_t bytes) {
  const size_t total = reserved_ + bytes;
  if (pools_ != nullptr && total > kFreeBytes &&
      !memory_.GrowTo(total > kLargeRequestBytes ? pools_->large : pools_->small, total)) {
    return absl::UnavailableError("it is busy: the requests in flight take all the memory that they may");
  }
  reserved_ = total;
  return absl::OkStatus();
}

void Call::Unreserve() {
  if (reserved_ <= kLargeRequestBytes) EndRequest();
}

void Call::EndRequest() {
  memory_.Return();
  reserved_ = 0;
}

absl::Status Call::HandOver() {
  return dispatcher_.HandOver() ? absl::OkStatus() : absl::UnavailableError("it is busy: every thread has a request");
}

absl::Status Call::Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
  const size_t size = bytes.Length();
  size_t fields = 0;
  if (size > kFreeBytes / 16) {
    grpc::ProtoBufferReader reader(&bytes);
    EMBER_ASSIGN_OR_RETURN(fields, CountFields(reader, size, *request.GetDescriptor()));
  }
  EMBER_RETURN_IF_ERROR(Reserve(size + fields * kBytesPerField));
  if (FromWire(bytes, request)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the request is not a valid ", request.GetDescriptor()->name()));
}

absl::Status Call::Serialize(const std::shared_ptr<const google::protobuf::Message>& reply, grpc::ByteBuffer& bytes) {
  ToWire(reply).Swap(&bytes);
  const size_t size = bytes.Length();
  return size > std::max(reserved_, kFreeBytes) ? SetAside(size - reserved_) : absl::OkStatus();
}

}  // namespace emberps::server
