#include "server/service/field_count.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "absl/strings/str_cat.h"
#include "common/service_limits.h"

namespace emberps::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the schema, which has no cycle.
bool Count(CodedInputStream& input, int bytes, const Descriptor& type, size_t& fields) {
  const CodedInputStream::Limit outer = input.PushLimit(bytes);
  while (input.BytesUntilLimit() > 0) {
    const uint32_t tag = input.ReadTag();
    // The schema has no groups, and an unknown one would hide its fields.
    if (++fields > kMaxRequestFields || Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return false;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&input, tag)) return false;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size) || size > input.BytesUntilLimit()) return false;
    const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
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
  if (!whole) return absl::InvalidArgumentError("the request is not a valid " + type.name());
  return fields;
}

}  // namespace emberps::server
