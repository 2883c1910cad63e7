#include "worker/transfer/definition.h"

#include <google/protobuf/util/json_util.h>

#include "common/limits.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "worker/tables/spec_conversion.h"

namespace emberps {

absl::Status CheckFileVersion(absl::string_view version) {
  if (version == kFileVersion) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the format's version is ", Quoted(version), ", and this release reads only ", kFileVersion));
}

absl::StatusOr<std::string> DefinitionToJson(const SparseSpec& spec) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(ToProto(spec), &json, options);
  if (!status.ok()) return absl::InternalError(status.ToString());
  return json;
}

absl::StatusOr<SparseSpec> DefinitionFromJson(absl::string_view json) {
  v1::TableSpec spec;
  if (const auto status = google::protobuf::util::JsonStringToMessage(std::string(json), &spec); !status.ok()) {
    return absl::InvalidArgumentError("the table's definition is malformed: " + Quoted(std::string(status.message())));
  }
  EMBER_RETURN_IF_ERROR(ValidateSpec(spec));
  if (IsDense(spec)) return absl::InvalidArgumentError("the definition is of a dense table");
  return FromProto(spec);
}

bool KeepsCounts(const SparseSpec& spec) {
  return spec.keep_counts || std::holds_alternative<AdmitByCount>(spec.admission) ||
         std::holds_alternative<AdmitByScore>(spec.admission);
}

absl::StatusOr<SparseSpec> ChooseDefinition(const std::optional<SparseSpec>& table,
                                            const std::optional<SparseSpec>& recorded, size_t dim) {
  if (dim < 1 || dim > kMaxDim) {
    return absl::InvalidArgumentError(absl::StrCat("a row must have from 1 to ", kMaxDim, " weights, but has ", dim));
  }
  SparseSpec spec = table.value_or(recorded.value_or(SparseSpec{.dim = dim}));
  if (spec.dim == dim) return spec;
  return absl::InvalidArgumentError(
      absl::StrCat("the rows have ", dim, " weights, but table ", Quoted(spec.name), " has dim ", spec.dim));
}

}  // namespace emberps
