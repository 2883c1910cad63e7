#include "rpc/wire.h"

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "absl/container/inlined_vector.h"
#include "common/serialized_message.h"

namespace emberps {

using google::protobuf::MessageLite;

grpc::ByteBuffer ToWire(const std::shared_ptr<const MessageLite>& message) {
  using Owner = std::shared_ptr<const MessageLite>;
  const SerializedMessage serialized(*message);
  absl::InlinedVector<grpc::Slice, 5> slices;
  for (const absl::string_view piece : serialized.pieces()) {
    if (slices.size() % 2 == 0) {
      slices.emplace_back(piece.data(), piece.size());
    } else {
      const auto release = [](void* owner) { delete static_cast<Owner*>(owner); };
      slices.emplace_back(const_cast<char*>(piece.data()), piece.size(), release, new Owner(message));
    }
  }
  return {slices.data(), slices.size()};
}

bool FromWire(grpc::ByteBuffer& bytes, MessageLite& message) {
  const bool parsed = [&] {
    grpc::ProtoBufferReader reader(&bytes);
    return reader.status().ok() && message.ParseFromZeroCopyStream(&reader);
  }();
  bytes.Clear();
  return parsed;
}

}  // namespace emberps
