#include "tools/ps_train/input/libfm_layout.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/labels.h"
#include "tools/ps_train/input/prescan.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

// libFM has no fields, so its indices are dealt out to this many.
constexpr size_t kLibFmFields = 16;

// Takes "digits:" off `token`.
std::optional<uint64_t> TakeIndex(absl::string_view& token) {
  const size_t colon = token.find(':');
  if (colon == absl::string_view::npos) return std::nullopt;
  const std::optional<uint64_t> index = ParseUnsigned(token.substr(0, colon));
  token.remove_prefix(colon + 1);
  return index;
}

bool StartsWithPair(absl::string_view record) { return absl::StrContains(TakeToken(record), ':'); }

struct LibFmParser {
  bool has_fields;
  size_t fields;
  // Absent if the lines have no labels.
  std::optional<LabelParser> labels;

  static absl::Status ParseLabel(absl::string_view token, LabelParser& parser, Sample& sample) {
    const size_t colon = token.find(':');
    EMBER_ASSIGN_OR_RETURN(sample.label, parser.Parse(token.substr(0, colon)));
    sample.weight = colon == absl::string_view::npos ? 1 : ParseNumber(token.substr(colon + 1)).value_or(-1);
    if (sample.weight >= 0) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("in ", Quoted(token), ", the weight is not a number of 0 or more"));
  }

  absl::Status operator()(absl::string_view record, Sample& sample) {
    if (labels) EMBER_RETURN_IF_ERROR(ParseLabel(TakeToken(record), *labels, sample));
    for (absl::string_view token = TakeToken(record); !token.empty() && token[0] != '#'; token = TakeToken(record)) {
      if (absl::StartsWith(token, "qid:")) continue;
      absl::string_view rest = token;
      const std::optional<uint64_t> field = TakeIndex(rest);
      const std::optional<uint64_t> index = has_fields ? TakeIndex(rest) : field;
      const std::optional<float> value = ParseNumber(rest);
      if (field && index && !value && !rest.empty() && IsMissing(rest)) continue;
      if (!field || !index || !value) {
        return absl::InvalidArgumentError(
            absl::StrCat(Quoted(token), " is not ", has_fields ? "field:" : "", "index:value with a finite value"));
      }
      if (*value == 0) continue;
      sample.features.push_back({.id = FeatureId(has_fields ? *field : 0, *index),
                                 .value = *value,
                                 .field = static_cast<uint8_t>(*field % fields),
                                 .column = ColumnNumber(has_fields ? *field : 0)});
    }
    return absl::OkStatus();
  }
};

Input InputOf(const Schema& schema, const std::vector<DataFile>& files, bool labeled) {
  const std::optional<LabelParser> labels = labeled ? std::optional(LabelParser(schema)) : std::nullopt;
  return LineInput(files, LibFmParser{schema.format == Format::kLibFfm, schema.fields, labels}, labeled);
}

}  // namespace

absl::StatusOr<Layout> LibFmLayout(Format format, const std::vector<DataFile>& files, const InputOptions& options) {
  if ((!options.label.empty() && options.label != "0") || !options.ignore.empty() || !options.numeric.empty() ||
      !options.categorical.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("--label, --ignore, --numeric and --categorical name columns, but ",
                                                   Quoted(files[0].path), " is ", FormatName(format),
                                                   ", which has none"));
  }
  const bool has_fields = format == Format::kLibFfm;
  Schema schema = {
      .format = format, .loss = options.loss.value_or(Loss::kLogistic), .fields = has_fields ? 1 : kLibFmFields};
  ColumnProfile labels;
  EMBER_RETURN_IF_ERROR(PrescanLines(files, [&](absl::string_view line) {
    schema.weighted = schema.weighted || StartsWithPair(line);
    const absl::string_view label = TakeToken(line);
    labels.Add(label.substr(0, label.find(':')));
    for (absl::string_view token; has_fields && !(token = TakeToken(line)).empty();) {
      schema.fields = std::max(schema.fields, std::min<uint64_t>(TakeIndex(token).value_or(0), kMaxFields - 1) + 1);
    }
  }));
  EMBER_RETURN_IF_ERROR(ChooseClasses(labels, options.positive, /*by_default=*/false, schema));
  return Layout{.train = InputOf(schema, files, /*labeled=*/true), .schema = schema};
}

absl::StatusOr<Input> LibFmInput(const Schema& schema, const std::vector<DataFile>& files,
                                 const std::vector<Record>& head) {
  if (!std::ranges::all_of(head, StartsWithPair, &Record::text)) return InputOf(schema, files, /*labeled=*/true);
  if (!schema.weighted) return InputOf(schema, files, /*labeled=*/false);
  // Indices ascend, which labels before them need not. Two classes in their place would be a coincidence.
  std::set<uint64_t> firsts;
  const bool ascend = std::ranges::all_of(head, [&](const Record& record) {
    absl::string_view line = record.text;
    absl::string_view first = TakeToken(line);
    absl::string_view second = TakeToken(line);
    const std::optional<uint64_t> index = TakeIndex(first);
    return index && *firsts.insert(*index).first < TakeIndex(second).value_or(UINT64_MAX);
  });
  if (!ascend || schema.format == Format::kLibFfm || (schema.loss == Loss::kLogistic && firsts.size() == 2))
    return InputOf(schema, files, /*labeled=*/true);
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(files[0].path),
                   " may start its lines with label:weight or with index:value; start some line with a plain label"));
}

}  // namespace emberps::train
