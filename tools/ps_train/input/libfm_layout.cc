#include "tools/ps_train/input/libfm_layout.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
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

struct LibFmParser {
  bool has_fields;
  size_t fields;
  LabelParser labels;

  absl::Status operator()(absl::string_view record, Sample& sample) {
    EMBER_ASSIGN_OR_RETURN(sample.label, labels.Parse(TakeToken(record)));
    for (absl::string_view token = TakeToken(record); !token.empty() && token[0] != '#'; token = TakeToken(record)) {
      if (absl::StartsWith(token, "qid:")) continue;
      absl::string_view rest = token;
      const std::optional<uint64_t> field = TakeIndex(rest);
      const std::optional<uint64_t> index = has_fields ? TakeIndex(rest) : field;
      const std::optional<float> value = ParseNumber(rest);
      if (!field || !index || !value) {
        return absl::InvalidArgumentError(
            absl::StrCat(Quoted(token), " is not ", has_fields ? "field:" : "", "index:value with a finite value"));
      }
      if (*value == 0) continue;
      sample.features.push_back({.id = FeatureId(has_fields ? *field : 0, *index),
                                 .value = *value,
                                 .field = static_cast<uint16_t>(*field % fields)});
    }
    return absl::OkStatus();
  }
};

size_t CountFields(const std::vector<Record>& head) {
  uint64_t highest = 0;
  for (const Record& record : head) {
    absl::string_view rest = record.text;
    for (absl::string_view token = TakeToken(rest); !token.empty(); token = TakeToken(rest)) {
      highest = std::max(highest, TakeIndex(token).value_or(0));
    }
  }
  return std::min<uint64_t>(highest, kMaxFields - 1) + 1;
}

}  // namespace

absl::StatusOr<Layout> LibFmLayout(Format format, const InputOptions& options) {
  if ((!options.label.empty() && options.label != "0") || !options.ignore.empty() || !options.numeric.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("--label, --ignore and --numeric name columns, but ",
                                                   Quoted(options.train), " is ", FormatName(format),
                                                   ", which has none"));
  }
  const RecordFile file = {.path = options.train};
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead(file));
  const Schema schema = {.format = format,
                         .loss = options.loss.value_or(Loss::kLogistic),
                         .fields = format == Format::kLibFfm ? CountFields(head) : kLibFmFields};
  return Layout{
      .train = {file, LibFmParserOf(schema)}, .schema = schema, .description = std::string(FormatName(format))};
}

Parser LibFmParserOf(const Schema& schema) {
  return LibFmParser{schema.format == Format::kLibFfm, schema.fields, LabelParser(schema.loss)};
}

}  // namespace emberps::train
