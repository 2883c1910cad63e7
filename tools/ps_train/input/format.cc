#include "tools/ps_train/input/format.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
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

// Nothing for a bare label, which several formats allow.
std::optional<Format> FormatOfLine(absl::string_view line) {
  line = line.substr(0, line.find(" #"));
  const absl::string_view first = TakeToken(line);
  size_t tokens = 0;
  size_t colons = 0;
  for (absl::string_view token = TakeToken(line); !token.empty(); token = TakeToken(line)) {
    if (!absl::StrContains(token, ':')) return Format::kCsv;
    ++tokens;
    colons += std::count(token.begin(), token.end(), ':');
  }
  if (ParseNumber(first)) {
    if (tokens == 0) return std::nullopt;
    return colons >= 2 * tokens ? Format::kLibFfm : Format::kLibFm;
  }
  const size_t colon = first.find(':');
  if (colon == absl::string_view::npos || !ParseNumber(first.substr(colon + 1)) ||
      first.find_first_of(",;|") != absl::string_view::npos) {
    return Format::kCsv;
  }
  return ParseUnsigned(first.substr(0, colon)) ? Format::kPaddleSigns : Format::kPaddleSlots;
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

absl::StatusOr<std::vector<Record>> ReadHead(const RecordFile& file) {
  constexpr size_t kRecords = 1000;
  constexpr size_t kBytes = size_t{4} << 20;
  EMBER_ASSIGN_OR_RETURN(RecordReader reader, RecordReader::Open(file));
  std::vector<Record> head;
  for (size_t bytes = 0; head.size() < kRecords && bytes < kBytes; bytes += head.back().text.size()) {
    absl::string_view text;
    EMBER_ASSIGN_OR_RETURN(const bool more, reader.Next(text));
    if (!more) break;
    head.push_back({reader.line_number(), std::string(text)});
  }
  if (head.empty()) return absl::InvalidArgumentError(absl::StrCat(Quoted(file.path), " holds no samples"));
  return head;
}

absl::StatusOr<Format> DetectFormat(const std::string& path) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead({.path = path}));
  // By majority, so that a malformed line is reported as one and does not change the format.
  std::map<Format, int> votes = {{Format::kCsv, 0}};
  for (const Record& record : head) {
    if (const std::optional<Format> format = FormatOfLine(record.text)) ++votes[*format];
  }
  const Format format = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
  if (format == Format::kPaddleSigns) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(path),
                     " holds number:number pairs with no label before them; give --format paddle_signs if they are "
                     "id:slot, or --format paddle_slots if they are slot:id"));
  }
  return format;
}

}  // namespace emberps::train
