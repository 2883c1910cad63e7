#include "worker/transfer/paddle_files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

namespace fs = std::filesystem;

// Slot, unseen days, delta score, shows and clicks stand between the key and the weights.
constexpr size_t kStatistics = 5;

absl::StatusOr<std::vector<std::string>> Entries(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry); entry.increment(error)) {
    paths.push_back(entry->path());
  }
  if (error) return BadInput("cannot read ", Quoted(folder), ": ", error.message());
  std::ranges::sort(paths);
  return paths;
}

absl::StatusOr<std::vector<std::string>> PartsIn(const std::string& folder) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> entries, Entries(folder));
  std::map<uint64_t, std::string> by_shard;
  for (const std::string& entry : entries) {
    const std::optional<uint64_t> shard = PaddleShardOf(entry);
    if (shard && !by_shard.emplace(*shard, entry).second) {
      return BadInput(Quoted(by_shard[*shard]), " and ", Quoted(entry), " are the same shard; remove the older");
    }
  }
  std::vector<std::string> parts;
  for (const auto& [shard, path] : by_shard) {
    if (!parts.empty() && !by_shard.contains(shard - 1)) {
      return BadInput("a part is missing between ", Quoted(parts.back()), " and ", Quoted(path));
    }
    parts.push_back(path);
  }
  return parts;
}

// Paddle ends every line, so a plain file that does not was cut. Gzip has its own check.
bool EndsMidLine(const std::string& path) {
  constexpr int kGzipStart = 0x1F;
  std::ifstream file(path, std::ios::binary);
  return file.get() != kGzipStart && file.seekg(-1, std::ios::end) && file.get() != '\n';
}

absl::Status WrongLength(size_t values, const PaddlePart& embed, const PaddlePart& embedx) {
  const size_t least = kStatistics + embed.floats();
  std::string hint;
  for (PaddlePart other = {1, embedx.rule}; other.dim <= kMaxDim; ++other.dim) {
    if (least + other.floats() == values) hint = absl::StrCat(", which would fit embedx_dim ", other.dim);
  }
  for (const PaddleRule& rule : PaddleRule::All()) {
    const size_t shorter = kStatistics + PaddlePart{1, rule}.floats();
    if (values == shorter || values == shorter + PaddlePart{embedx.dim, rule}.floats()) {
      hint = absl::StrCat(", which would fit the rule ", rule.name());
      break;
    }
  }
  return BadInput("with embedx_dim ", embedx.dim, " and the rules ", embed.rule.name(), " and ", embedx.rule.name(),
                  " a line has ", 1 + least, " or ", 1 + least + embedx.floats(), " fields, but this has ", 1 + values,
                  hint);
}

absl::Status CheckPart(std::span<const float> values, const PaddlePart& part) {
  for (const float weight : values.first(part.dim)) EMBER_RETURN_IF_ERROR(CheckWeight(weight, part.value_type));
  return part.rule.CheckState(values.subspan(part.dim));
}

absl::StatusOr<PaddleRow> ParseRow(const std::vector<absl::string_view>& fields, const PaddlePart& embed,
                                   const PaddlePart& embedx, std::vector<float>& values) {
  PaddleRow row;
  EMBER_ASSIGN_OR_RETURN(row.id, ParseId(fields.front()));
  const size_t least = kStatistics + embed.floats();
  values.resize(fields.size() - 1);
  if (values.size() != least && values.size() != least + embedx.floats()) {
    return WrongLength(values.size(), embed, embedx);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    EMBER_ASSIGN_OR_RETURN(values[i], ParseFloat(fields[i + 1]));
  }
  row.unseen_days = values[1];
  row.shows = values[3];
  row.clicks = values[4];
  row.embed = std::span(values).subspan(kStatistics, embed.floats());
  row.embedx = std::span(values).subspan(least);
  EMBER_RETURN_IF_ERROR(CheckCount("unseen_days", row.unseen_days));
  EMBER_RETURN_IF_ERROR(CheckCount("show", row.shows));
  EMBER_RETURN_IF_ERROR(CheckCount("click", row.clicks));
  EMBER_RETURN_IF_ERROR(CheckPart(row.embed, embed));
  if (!row.embedx.empty()) EMBER_RETURN_IF_ERROR(CheckPart(row.embedx, embedx));
  return row;
}

}  // namespace

std::optional<uint64_t> PaddleShardOf(const std::string& path) {
  const std::string name = fs::path(path).filename();
  const std::vector<absl::string_view> words = absl::StrSplit(absl::StripSuffix(name, ".gz"), '-');
  uint64_t server = 0;
  uint64_t shard = 0;
  if (words.size() != 3 || words[0] != "part") return std::nullopt;
  return absl::SimpleAtoi(words[1], &server) && absl::SimpleAtoi(words[2], &shard) ? std::optional(shard)
                                                                                   : std::nullopt;
}

absl::StatusOr<std::vector<std::string>> ListPaddleParts(const std::string& path) {
  std::error_code unreadable;
  if (!fs::is_directory(path, unreadable)) return std::vector{path};
  EMBER_ASSIGN_OR_RETURN(std::vector<std::string> parts, PartsIn(path));
  if (!parts.empty()) return parts;

  std::vector<std::string> tables;
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> entries, Entries(path));
  for (const std::string& entry : entries) {
    if (!fs::is_directory(entry, unreadable)) continue;
    EMBER_ASSIGN_OR_RETURN(std::vector<std::string> inner, PartsIn(entry));
    if (inner.empty()) continue;
    parts = std::move(inner);
    tables.push_back(fs::path(entry).filename());
  }
  if (tables.size() == 1) return parts;
  if (tables.empty()) return BadInput(Quoted(path), " holds no files named like part-000-00000");
  return BadInput(Quoted(path),
                  " holds several tables, so name one of its folders: ", Quoted(absl::StrJoin(tables, " ")));
}

absl::Status ReadPaddlePart(const std::string& path, const PaddlePart& embed, const PaddlePart& embedx,
                            const PaddleRowHandler& on_row) {
  EMBER_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path));
  std::vector<absl::string_view> fields;
  std::vector<float> values;
  for (absl::string_view line;;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, NextLine(lines, line));
    if (!more) break;
    fields = absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (fields.empty()) continue;
    const absl::StatusOr<PaddleRow> row = ParseRow(fields, embed, embedx, values);
    if (!row.ok()) {
      const uint64_t number = lines.line_number();
      if (EndsMidLine(path) && !lines.Next(line).value_or(true)) break;
      return AtLine(row.status(), path, number);
    }
    EMBER_RETURN_IF_ERROR(on_row(*row, lines));
  }
  if (!EndsMidLine(path)) return absl::OkStatus();
  return AtLine(BadInput("the file ends within this line, so it is truncated"), path, lines.line_number());
}

}  // namespace emberps
