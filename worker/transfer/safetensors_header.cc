#include "worker/transfer/safetensors_header.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxJsonBytes = uint64_t{4} << 20;
constexpr const char* kMetadata = "__metadata__";

const Value& Member(const Value& object, const std::string& key) {
  const auto found = object.struct_value().fields().find(key);
  return found == object.struct_value().fields().end() ? Value::default_instance() : found->second;
}

absl::StatusOr<std::vector<uint64_t>> Sizes(const Value& tensor, const std::string& key) {
  std::vector<uint64_t> sizes;
  const Value& list = Member(tensor, key);
  for (const Value& each : list.list_value().values()) {
    const double size = each.number_value();
    if (!each.has_number_value() || !(size >= 0 && size <= 0x1p53) || size != std::trunc(size)) break;
    sizes.push_back(static_cast<uint64_t>(size));
  }
  if (list.has_list_value() && std::ssize(sizes) == list.list_value().values_size()) return sizes;
  return absl::InvalidArgumentError(key + " is not a list of whole numbers");
}

absl::StatusOr<SafetensorsHeader::Tensor> ToTensor(const Value& value, uint64_t data_bytes) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<uint64_t> shape, Sizes(value, "shape"));
  EMBER_ASSIGN_OR_RETURN(const std::vector<uint64_t> offsets, Sizes(value, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1]) return absl::InvalidArgumentError("data_offsets is no range");
  if (offsets[1] > data_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("it ends ", offsets[1] - data_bytes, " bytes past the file's end, so the file is truncated"));
  }
  return SafetensorsHeader::Tensor{Member(value, "dtype").string_value(), shape, offsets[0], offsets[1]};
}

}  // namespace

absl::StatusOr<std::string> SafetensorsHeader::Encode() const {
  Struct texts;
  for (const auto& [key, text] : metadata) (*texts.mutable_fields())[key].set_string_value(text);
  std::string escaped;
  if (const auto status = google::protobuf::util::MessageToJsonString(texts, &escaped); !status.ok()) {
    return absl::InternalError(status.ToString());
  }
  // Protobuf would write large numbers with an exponent, which other readers refuse.
  std::string out = absl::StrCat(std::string(kLengthBytes, '\0'), "{\"", kMetadata, "\":", escaped);
  for (const auto& [name, tensor] : tensors) {
    absl::StrAppendFormat(&out, R"(,"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})", name, tensor.dtype,
                          absl::StrJoin(tensor.shape, ","), tensor.begin, tensor.end);
  }
  out += '}';
  out.resize(std::max<size_t>(out.size(), bytes), ' ');
  const uint64_t length = out.size() - kLengthBytes;
  std::memcpy(out.data(), &length, kLengthBytes);
  return out;
}

absl::StatusOr<SafetensorsHeader> SafetensorsHeader::Read(std::istream& file, uint64_t file_bytes) {
  uint64_t length = 0;
  if (!file.read(reinterpret_cast<char*>(&length), kLengthBytes) || length > kMaxJsonBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("it does not start with a safetensors header of at most ", kMaxJsonBytes >> 20, " MiB"));
  }
  std::string json(length, '\0');
  if (kLengthBytes + length > file_bytes || !file.read(json.data(), std::ssize(json))) {
    return absl::InvalidArgumentError("it ends within its header, so it is truncated");
  }
  Struct members;
  if (const auto status = google::protobuf::util::JsonStringToMessage(json, &members); !status.ok()) {
    return absl::InvalidArgumentError("its header is not a JSON object: " + Quoted(std::string(status.message())));
  }
  SafetensorsHeader header{.bytes = kLengthBytes + length};
  for (const auto& [name, value] : members.fields()) {
    if (name == kMetadata) {
      for (const auto& [key, text] : value.struct_value().fields()) header.metadata[key] = text.string_value();
      continue;
    }
    absl::StatusOr<Tensor> tensor = ToTensor(value, file_bytes - header.bytes);
    if (!tensor.ok()) return WithContext(tensor.status(), "tensor " + Quoted(name));
    header.tensors[name] = *std::move(tensor);
  }
  return header;
}

bool LooksLikeSafetensors(const std::string& path) {
  std::error_code unreadable;
  std::array<char, kLengthBytes + 1> start{};
  return std::filesystem::is_regular_file(path, unreadable) &&
         std::ifstream(path, std::ios::binary).read(start.data(), start.size()) &&
         std::memcmp(&start[3], "\0\0\0\0\0{", 6) == 0;
}

}  // namespace emberps
