#include "server/service/field_count.h"

#include <google/protobuf/io/coded_stream.h>

#include "absl/strings/str_cat.h"
#include "common/service_limits.h"

namespace emberps::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

// A tag is a field's number, and then three bits for its wire type.
constexpr int kWireTypeBits = 3;
enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// The schema has no groups, and an unknown one would hide its fields, so they are refused.
bool SkipScalar(CodedInputStream& input, uint32_t wire_type) {
  uint64_t ignored = 0;
  if (wire_type == kVarint) return input.ReadVarint64(&ignored);
  return (wire_type == kFixed64 && input.Skip(8)) || (wire_type == kFixed32 && input.Skip(4));
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the schema, which has no cycle.
bool Count(CodedInputStream& input, int bytes, const Descriptor& type, size_t& fields) {
  const CodedInputStream::Limit outer = input.PushLimit(bytes);
  while (input.BytesUntilLimit() > 0) {
    const uint32_t tag = input.ReadTag();
    const auto number = static_cast<int>(tag >> kWireTypeBits);
    if (++fields > kMaxRequestFields || number == 0) return false;
    if (const uint32_t wire_type = tag % (1 << kWireTypeBits); wire_type != kLengthDelimited) {
      if (!SkipScalar(input, wire_type)) return false;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size) || size > input.BytesUntilLimit()) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(number);
    if (field != nullptr && field->is_packable()) fields += size / 16;
    const Descriptor* inner = field == nullptr ? nullptr : field->message_type();
    if (!(inner == nullptr ? input.Skip(size) : Count(input, size, *inner, fields))) return false;
  }
  input.PopLimit(outer);
  return true;
}

}  // namespace

absl::StatusOr<size_t> CountFields(google::protobuf::io::ZeroCopyInputStream& input, size_t bytes,
                                   const Descriptor& type) {
  CodedInputStream coded(&input);
  size_t fields = 0;
  const bool whole = Count(coded, static_cast<int>(bytes), type, fields);
  if (fields > kMaxRequestFields) {
    return absl::ResourceExhaustedError(absl::StrCat("a request may hold at most ", kMaxRequestFields, " fields"));
  }
  if (!whole) return absl::InvalidArgumentError(absl::StrCat("the request is not a valid ", type.name()));
  return fields;
}

}  // namespace emberps::server
