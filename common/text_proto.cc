#include "common/text_proto.h"

#include <google/protobuf/io/tokenizer.h>

#include "absl/strings/str_cat.h"

namespace emberps {
namespace {

class FirstError final : public google::protobuf::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int /*column*/, absl::string_view message) override { Keep(line, message); }
#else
  void AddError(int line, int /*column*/, const std::string& message) override { Keep(line, message); }
#endif

  const std::string& text() const { return text_; }

 private:
  void Keep(int line, absl::string_view message) {
    if (text_.empty()) text_ = absl::StrCat(line + 1, ": ", message);
  }

  std::string text_;
};

}  // namespace

absl::Status ParseTextProto(google::protobuf::TextFormat::Parser& parser, const std::string& text,
                            google::protobuf::Message& message) {
  FirstError error;
  parser.RecordErrorsTo(&error);
  const bool parsed = parser.ParseFromString(text, &message);
  parser.RecordErrorsTo(nullptr);
  return parsed ? absl::OkStatus() : absl::InvalidArgumentError(error.text());
}

bool ParseStoredTextProto(const std::string& text, google::protobuf::Message& message) {
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  return ParseTextProto(parser, text, message).ok();
}

}  // namespace emberps
