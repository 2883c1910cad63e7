#include "common/serialized_message.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message_lite.h>

namespace emberps {
namespace {

// Protobuf offers a field to WriteAliasedRaw when it does not fit the rest of the last buffer.
class AliasingStream final : public google::protobuf::io::ZeroCopyOutputStream {
 public:
  struct Field {
    size_t copied_before;
    absl::string_view bytes;
  };

  explicit AliasingStream(std::string& copied) : copied_(copied) {}
  const std::vector<Field>& fields() const { return fields_; }

  bool Next(void** data, int* size) override {
    constexpr int kBufferBytes = 256;
    copied_.resize(copied_.size() + kBufferBytes);
    *data = &copied_[copied_.size() - kBufferBytes];
    *size = kBufferBytes;
    return true;
  }
  void BackUp(int count) override { copied_.resize(copied_.size() - count); }
  int64_t ByteCount() const override { return std::ssize(copied_) + aliased_bytes_; }
  bool AllowsAliasing() const override { return true; }
  bool WriteAliasedRaw(const void* data, int size) override {
    const absl::string_view bytes(static_cast<const char*>(data), size);
    if (bytes.size() < SerializedMessage::kLargeFieldBytes) {
      copied_.append(bytes.data(), bytes.size());
    } else {
      fields_.push_back({copied_.size(), bytes});
      aliased_bytes_ += size;
    }
    return true;
  }

 private:
  std::string& copied_;
  std::vector<Field> fields_;
  int64_t aliased_bytes_ = 0;
};

}  // namespace

SerializedMessage::SerializedMessage(const google::protobuf::MessageLite& message) {
  if (const size_t bytes = message.ByteSizeLong(); bytes < kLargeFieldBytes) {
    copied_.resize(bytes);
    // It cannot fail, and returns the end of what it wrote.
    std::ignore = message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(copied_.data()));
    pieces_.emplace_back(copied_);
    return;
  }
  AliasingStream stream(copied_);
  {
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.EnableAliasing(true);
    message.SerializeWithCachedSizes(&coded);
  }
  const absl::string_view copied = copied_;
  size_t begin = 0;
  for (const auto& [end, field] : stream.fields()) {
    pieces_.insert(pieces_.end(), {copied.substr(begin, end - begin), field});
    begin = end;
  }
  pieces_.push_back(copied.substr(begin));
}

}  // namespace emberps
