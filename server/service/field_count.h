#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include "absl/status/statusor.h"

namespace emberps::server {

// How many values parsing `input` as a message of `type` would make, at all depths, without allocating any. A packed
// array counts as one for every 16 bytes. Fails if the input is malformed, or holds more than kMaxRequestFields.
absl::StatusOr<size_t> CountFields(google::protobuf::io::ZeroCopyInputStream& input, size_t bytes,
                                   const google::protobuf::Descriptor& type);

// Of memory, for each of them, beyond its size on the wire.
inline constexpr size_t kBytesPerField = 128;

}  // namespace emberps::server
