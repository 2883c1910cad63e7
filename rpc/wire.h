#pragma once

#include <memory>

namespace google::protobuf {
class MessageLite;
}
namespace grpc {
class ByteBuffer;
}

// Messages to and from gRPC's buffers, at both ends.
namespace emberps {

// gRPC sends the message's arrays from where they lie. It shares the message until then, even after a call has been
// cancelled, so those arrays must not change again.
grpc::ByteBuffer ToWire(const std::shared_ptr<const google::protobuf::MessageLite>& message);

// Frees `bytes`. Returns whether they were such a message.
[[nodiscard]] bool FromWire(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);

}  // namespace emberps
