#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace google::protobuf {
class MessageLite;
}

namespace emberps {

// A message's ordinary encoding in pieces, so that its arrays can be sent or journaled without a copy. Each large
// `bytes` field is a piece that points into the message, and must stay unchanged for as long as that piece is used.
class SerializedMessage {
 public:
  static constexpr size_t kLargeFieldBytes = size_t{16} << 10;

  explicit SerializedMessage(const google::protobuf::MessageLite& message);
  SerializedMessage(const SerializedMessage&) = delete;
  SerializedMessage& operator=(const SerializedMessage&) = delete;

  // Those at odd indexes are the large fields. The others belong to this object, and may be empty.
  std::span<const absl::string_view> pieces() const { return pieces_; }

 private:
  std::string copied_;
  std::vector<absl::string_view> pieces_;
};

}  // namespace emberps
