#include "common/table_spec.h"

#include <limits>
#include <numeric>

#include "absl/strings/str_join.h"
#include "common/hashing.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"
#include "emberps_v1/rows.pb.h"

namespace emberps {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Part of the stored format.
constexpr uint64_t kDenseRowFloats = 1024;

// The optimizer or the initializer of a spec.
struct Choice {
  std::string name;
  const Message* settings;
};

Choice Chosen(const v1::TableSpec& spec, const std::string& oneof) {
  const auto* reflection = v1::TableSpec::GetReflection();
  const FieldDescriptor* field =
      reflection->GetOneofFieldDescriptor(spec, v1::TableSpec::descriptor()->FindOneofByName(oneof));
  if (field == nullptr) return {"zeros", &v1::Zeros::default_instance()};
  return {std::string(field->name()), &reflection->GetMessage(spec, field)};
}

absl::Status ValidateNumber(absl::string_view name, double value) {
  // Rows are floats, so a setting must be finite as a float too.
  if (value >= 0 && value <= std::numeric_limits<float>::max()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " must be finite and not negative, but is ", value));
}

absl::Status ValidateNumbers(const Choice& choice) {
  const auto* descriptor = choice.settings->GetDescriptor();
  for (int i = 0; i < descriptor->field_count(); ++i) {
    const FieldDescriptor* field = descriptor->field(i);
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_DOUBLE) continue;
    EMBER_RETURN_IF_ERROR(ValidateNumber(absl::StrCat(choice.name, ".", field->name()),
                                         choice.settings->GetReflection()->GetDouble(*choice.settings, field)));
  }
  return absl::OkStatus();
}

absl::Status ValidateSize(const v1::TableSpec& spec) {
  if (!IsDense(spec)) {
    if (spec.dim() >= 1 && spec.dim() <= kMaxDim) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("dim must be from 1 to ", kMaxDim, ", but is ", spec.dim()));
  }
  if (spec.has_dim())
    return absl::InvalidArgumentError("give dim for a sparse table or shape for a dense one, not both");
  if (static_cast<size_t>(spec.shape_size()) > kMaxDenseRank) {
    return absl::InvalidArgumentError(absl::StrCat("shape may have at most ", kMaxDenseRank, " dimensions"));
  }
  uint64_t size = 1;
  for (const uint64_t extent : spec.shape()) {
    if (extent == 0 || extent > kMaxDenseValues / size) {
      return absl::InvalidArgumentError(absl::StrCat("shape must hold from 1 to ", kMaxDenseValues, " values, but is [",
                                                     absl::StrJoin(spec.shape(), ", "), "]"));
    }
    size *= extent;
  }
  return absl::OkStatus();
}

// Each as text that is equal exactly when the setting is.
std::vector<std::string> SparseOnlySettings(const v1::TableSpec& spec) {
  const auto truth = [](bool value) { return value ? "true" : "false"; };
  std::string admission = "no admission";
  if (spec.has_admit_count()) admission = absl::StrCat("admit_count ", spec.admit_count());
  if (spec.has_admit_probability()) admission = "admit_probability " + ExactText(spec.admit_probability());
  if (spec.has_admit_score()) admission = "admit_score " + ExactText(spec.admit_score());
  return {"value_type " + v1::ValueType_Name(spec.value_type()),
          absl::StrCat("average_occurrences ", truth(spec.average_occurrences())),
          "min_weight " + ExactText(spec.min_weight()),
          "max_weight " + ExactText(spec.max_weight()),
          admission,
          absl::StrCat("keep_counts ", truth(KeepsCounts(spec))),
          absl::StrCat("expire_after_s ", spec.expire_after_s())};
}

absl::Status ValidateSparseOnlySettings(const v1::TableSpec& spec) {
  const auto require = [](bool holds, absl::string_view rule) {
    return holds ? absl::OkStatus() : absl::InvalidArgumentError(rule);
  };
  if (IsDense(spec)) {
    const std::vector<std::string> given = SparseOnlySettings(spec);
    const auto other = std::ranges::mismatch(given, SparseOnlySettings({})).in1;
    return other == given.end() ? absl::OkStatus() : absl::InvalidArgumentError(*other + " is for sparse tables only");
  }
  constexpr double kLargest = std::numeric_limits<float>::max();
  absl::Status status = require(spec.value_type() != v1::INT8, "int8 is for serving copies only");
  status.Update(
      require(spec.min_weight() <= spec.max_weight() && spec.min_weight() <= kLargest && spec.max_weight() >= -kLargest,
              "min_weight and max_weight must have a finite number between them"));
  // A float counts no further.
  status.Update(require(!spec.has_admit_count() || (spec.admit_count() >= 1 && spec.admit_count() <= 1 << 24),
                        "admit_count must be from 1 to 2^24"));
  status.Update(
      require(!spec.has_admit_probability() || (spec.admit_probability() > 0 && spec.admit_probability() <= 1),
              "admit_probability must be above 0 and at most 1"));
  status.Update(ValidateNumber("admit_score", spec.admit_score()));
  status.Update(require(spec.expire_after_s() <= UINT32_MAX, "expire_after_s must be from 0 to 2^32 - 1"));
  return status;
}

absl::Status ValidateSettings(const v1::TableSpec& spec) {
  // Settings of a newer release would be stored and then ignored. A newer optimizer is such a setting.
  v1::TableSpec known = spec;
  known.DiscardUnknownFields();
  if (known.ByteSizeLong() != spec.ByteSizeLong()) {
    return absl::InvalidArgumentError("it has settings that this release does not know");
  }
  EMBER_RETURN_IF_ERROR(ValidateSize(spec));
  if (spec.optimizer_case() == v1::TableSpec::OPTIMIZER_NOT_SET)
    return absl::InvalidArgumentError("it has no optimizer");
  EMBER_RETURN_IF_ERROR(ValidateNumbers(Chosen(spec, "optimizer")));
  EMBER_RETURN_IF_ERROR(ValidateNumbers(Chosen(spec, "initializer")));
  if (spec.adam().beta1() >= 1 || spec.adam().beta2() >= 1) {
    return absl::InvalidArgumentError("adam.beta1 and adam.beta2 must be below 1");
  }
  if (spec.adamw().beta1() >= 1 || spec.adamw().beta2() >= 1) {
    return absl::InvalidArgumentError("adamw.beta1 and adamw.beta2 must be below 1");
  }
  // Far enough from float's range that no draw overflows.
  constexpr double kLargestSpread = 1e30;
  if (spec.uniform().scale() > kLargestSpread || spec.normal().stddev() > kLargestSpread) {
    return absl::InvalidArgumentError(absl::StrCat("the initializer's spread must be at most ", kLargestSpread));
  }
  if (IsDense(spec) && spec.has_rowwise_adagrad()) {
    return absl::InvalidArgumentError("rowwise_adagrad is for sparse tables only");
  }
  return ValidateSparseOnlySettings(spec);
}

std::string SizeText(const v1::TableSpec& spec) {
  return IsDense(spec) ? absl::StrCat("shape [", absl::StrJoin(spec.shape(), ", "), "]")
                       : absl::StrCat("dim ", spec.dim());
}

// Every part of the definition as text that is equal exactly when the part is.
std::vector<std::string> DefinitionParts(const v1::TableSpec& spec) {
  std::vector<std::string> parts = SparseOnlySettings(spec);
  parts.insert(parts.begin(), SizeText(spec));
  for (const std::string oneof : {"optimizer", "initializer"}) {
    const Choice choice = Chosen(spec, oneof);
    parts.push_back(absl::StrCat(oneof, " ", choice.name));
    const auto* descriptor = choice.settings->GetDescriptor();
    const auto* reflection = choice.settings->GetReflection();
    for (int i = 0; i < descriptor->field_count(); ++i) {
      const FieldDescriptor* field = descriptor->field(i);
      if (field->name() == "lr") continue;
      parts.push_back(absl::StrCat(choice.name, ".", field->name(), " ",
                                   field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE
                                       ? ExactText(reflection->GetDouble(*choice.settings, field))
                                       : absl::StrCat(reflection->GetUInt64(*choice.settings, field))));
    }
  }
  return parts;
}

// What a user can do who wants `asked` in place of `stored`.
std::string WayToRedefine(const v1::TableSpec& stored, const v1::TableSpec& asked) {
  if (SizeText(stored) != SizeText(asked)) {
    return "its weights do not fit that size, so use another name, or drop the table (ps_ctl drop TABLE) to start "
           "afresh";
  }
  return absl::StrCat("to carry its weights over, without the optimizer's state, ",
                      IsDense(stored)
                          ? "open it by its name alone and look its values up, drop it, and open it with the new "
                            "definition and those values"
                          : "export it (ps_ctl export TABLE FILE), drop it (ps_ctl drop TABLE), open it with the new "
                            "definition, and import the file (ps_ctl import TABLE FILE)",
                      "; to use it as it is, open it by its name alone");
}

}  // namespace

absl::Status ValidateName(absl::string_view what, absl::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes && IsUtf8(name)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a ", what, "'s name must be 1 to ", kMaxNameBytes, " bytes of UTF-8, but is ", Quoted(name)));
}

absl::Status ValidateLearningRate(double lr) { return ValidateNumber("the learning rate", lr); }

absl::Status ValidateSpec(const v1::TableSpec& spec) {
  EMBER_RETURN_IF_ERROR(ValidateName("table", spec.name()));
  return WithContext(ValidateSettings(spec), absl::StrCat("table ", Quoted(spec.name())));
}

absl::Status ValidateShrink(const v1::TableSpec& spec, const v1::ShrinkRule& rule) {
  if (IsDense(spec)) return absl::InvalidArgumentError("a dense table cannot be shrunk");
  if (!(rule.decay() > 0 && rule.decay() <= 1)) {
    return absl::InvalidArgumentError(absl::StrCat("decay must be above 0 and at most 1, but is ", rule.decay()));
  }
  EMBER_RETURN_IF_ERROR(ValidateNumber("min_score", rule.min_score()));
  if (rule.max_idle_s() > UINT32_MAX) return absl::InvalidArgumentError("max_idle must be from 0 to 2^32 - 1 seconds");
  if (KeepsCounts(spec) || (rule.decay() == 1 && rule.min_score() == 0)) return absl::OkStatus();
  return absl::InvalidArgumentError("decay and min_score need a table that was made with keep_counts");
}

absl::Status CheckSameDefinition(const v1::TableSpec& stored, const v1::TableSpec& asked) {
  const std::vector<std::string> stored_parts = DefinitionParts(stored);
  const std::vector<std::string> asked_parts = DefinitionParts(asked);
  const auto [stored_part, asked_part] = std::ranges::mismatch(stored_parts, asked_parts);
  if (stored_part == stored_parts.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("table ", Quoted(stored.name()), " exists with ", *stored_part,
                                                 ", but was asked for with ", *asked_part, "; ",
                                                 WayToRedefine(stored, asked)));
}

double InitialLearningRate(const v1::TableSpec& spec) {
  const Message& settings = *Chosen(spec, "optimizer").settings;
  return settings.GetReflection()->GetDouble(settings, settings.GetDescriptor()->FindFieldByName("lr"));
}

std::string OptimizerName(const v1::TableSpec& spec) { return Chosen(spec, "optimizer").name; }

bool KeepsCounts(const v1::TableSpec& spec) {
  return spec.keep_counts() || spec.has_admit_count() || spec.has_admit_score();
}

bool NeedsTallies(const v1::TableSpec& spec) {
  return spec.keep_counts() || spec.average_occurrences() || HasAdmission(spec);
}

bool HasAdmission(const v1::TableSpec& spec) { return spec.admission_case() != v1::TableSpec::ADMISSION_NOT_SET; }

bool IsDense(const v1::TableSpec& spec) { return spec.shape_size() > 0; }

uint64_t DenseSize(const v1::TableSpec& spec) {
  return std::accumulate(spec.shape().begin(), spec.shape().end(), uint64_t{1}, std::multiplies<>());
}

size_t RowDim(const v1::TableSpec& spec) {
  return IsDense(spec) ? std::min(DenseSize(spec), kDenseRowFloats) : spec.dim();
}

std::vector<uint64_t> DenseRowIds(const v1::TableSpec& spec) {
  std::vector<uint64_t> ids((DenseSize(spec) + kDenseRowFloats - 1) / kDenseRowFloats);
  std::iota(ids.begin(), ids.end(), HashBytes(spec.name()));
  return ids;
}

}  // namespace emberps
