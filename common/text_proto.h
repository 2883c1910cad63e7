#pragma once

#include <google/protobuf/text_format.h>

#include <string>

#include "absl/status/status.h"

namespace emberps {

// Parses protobuf's text format, and logs nothing. A failure is INVALID_ARGUMENT, and reads "LINE: the first error".
absl::Status ParseTextProto(google::protobuf::TextFormat::Parser& parser, const std::string& text,
                            google::protobuf::Message& message);

// The same for a file that Ember wrote. Unknown fields are skipped, so that a newer format is refused for its version.
[[nodiscard]] bool ParseStoredTextProto(const std::string& text, google::protobuf::Message& message);

}  // namespace emberps
