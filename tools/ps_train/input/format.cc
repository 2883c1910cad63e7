#include "tools/ps_train/input/format.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

// A format's own name comes before its aliases.
constexpr std::pair<absl::string_view, Format> kNames[] = {
    {"csv", Format::kCsv},
    {"tsv", Format::kCsv},
    {"criteo", Format::kCriteo},
    {"avazu", Format::kAvazu},
    {"movielens", Format::kMovieLens},
    {"libfm", Format::kLibFm},
    {"libsvm", Format::kLibFm},
    {"libffm", Format::kLibFfm},
    {"paddle_slots", Format::kPaddleSlots},
    {"paddle_signs", Format::kPaddleSigns},
};

using Halves = std::pair<absl::string_view, absl::string_view>;

// Nothing for a bare label, which several formats allow.
std::optional<Format> FormatOfLine(absl::string_view line) {
  line = line.substr(0, line.find(" #"));
  const absl::string_view first = TakeToken(line);
  size_t tokens = 0;
  size_t colons = 0;
  size_t indexed = 0;
  for (absl::string_view token = TakeToken(line); !token.empty(); token = TakeToken(line)) {
    if (!absl::StrContains(token, ':')) return Format::kCsv;
    ++tokens;
    const Halves pair = absl::StrSplit(token, absl::MaxSplits(':', 1));
    if (ParseUnsigned(pair.first) && ParseNumber(pair.second)) ++indexed;
    colons += std::count(token.begin(), token.end(), ':');
  }
  const Halves halves = absl::StrSplit(first, absl::MaxSplits(':', 1));
  const bool numbered = ParseNumber(halves.first).has_value();
  if (first.find_first_of(",;|\x01") != absl::string_view::npos) return Format::kCsv;
  if (numbered && tokens > 0 && colons >= 2 * tokens) return Format::kLibFfm;
  if (halves.first == first) {
    if (tokens > 0 && (numbered || indexed == tokens)) return Format::kLibFm;
    return numbered ? std::nullopt : std::optional(Format::kCsv);
  }
  if (halves.second.empty() || absl::StrContains(halves.second, ':')) return Format::kCsv;
  return numbered ? Format::kPaddleSigns : Format::kPaddleSlots;
}

}  // namespace

absl::StatusOr<Format> ParseFormat(absl::string_view name) {
  std::string known;
  for (const auto& [candidate, format] : kNames) {
    if (absl::EqualsIgnoreCase(name, candidate)) return format;
    absl::StrAppend(&known, known.empty() ? "" : ", ", candidate);
  }
  return absl::InvalidArgumentError(absl::StrCat("--format is ", Quoted(name), " but must be one of ", known));
}

absl::string_view FormatName(Format format) {
  return std::ranges::find(kNames, format, &std::pair<absl::string_view, Format>::second)->first;
}

bool IsTable(Format format) {
  return format == Format::kCsv || format == Format::kCriteo || format == Format::kAvazu ||
         format == Format::kMovieLens;
}

absl::StatusOr<std::vector<Record>> ReadHead(const RecordFile& file, size_t most) {
  constexpr size_t kBytes = size_t{4} << 20;
  EMBER_ASSIGN_OR_RETURN(RecordReader reader, RecordReader::Open(file));
  std::vector<Record> head;
  for (size_t bytes = 0; head.size() < most && bytes < kBytes; bytes += head.back().text.size()) {
    absl::string_view text;
    EMBER_ASSIGN_OR_RETURN(const bool more, reader.Next(text));
    if (!more) break;
    head.push_back({reader.line_number(), std::string(text)});
  }
  return head;
}

absl::StatusOr<std::string> FirstWithSamples(std::span<const DataFile> files) {
  for (const size_t records : {2, 1}) {
    for (const DataFile& file : files) {
      EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead({.path = file.path}, records));
      if (head.size() == records) return file.path;
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(Quoted(files[0].path), " holds no samples"));
}

absl::StatusOr<Format> DetectFormat(const std::string& path) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead({.path = path}));
  // By majority, so that a malformed line is reported as one and does not change the format.
  std::map<Format, int> votes = {{Format::kCsv, 0}};
  std::set<absl::string_view> befores;
  std::set<absl::string_view> afters;
  for (const Record& record : head) {
    const std::optional<Format> format = FormatOfLine(record.text);
    if (format) ++votes[*format];
    if (format != Format::kPaddleSigns) continue;
    absl::string_view text = record.text;
    const Halves halves = absl::StrSplit(TakeToken(text), ':');
    befores.insert(halves.first);
    afters.insert(halves.second);
  }
  const Format format = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
  // The label's slot would be the same on every line, and a whole number.
  const bool may_be_signs = afters.size() == 1 && ParseUnsigned(*afters.begin());
  return format == Format::kPaddleSigns && befores.size() > 1 && !may_be_signs ? Format::kLibFm : format;
}

}  // namespace emberps::train
