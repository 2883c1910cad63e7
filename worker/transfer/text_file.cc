#include "worker/transfer/text_file.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"
#include "emberps/hash.h"
#include "worker/transfer/definition.h"
#include "worker/transfer/text_fields.h"

namespace emberps {
namespace {

// "# emberps table VERSION DEFINITION" opens an export, and "# end of ROWS rows" closes it.
constexpr absl::string_view kClosing = "# end of ";

std::string ClosingLine(uint64_t rows) { return absl::StrCat(kClosing, rows, " rows"); }

// Turns lines into rows. Exports that were joined are read one after the other.
class TextParser {
 public:
  TextParser(TextLayout layout, std::optional<SparseSpec> table) : layout_(std::move(layout)), spec_(std::move(table)) {
    splitter_.emplace(layout_.separator, layout_.ids == IdKind::kStrings && !layout_.quotes);
  }

  absl::Status Parse(absl::string_view line, uint64_t number, RowBatch& batch) {
    absl::string_view stripped = absl::StripAsciiWhitespace(line);
    if (absl::ConsumePrefix(&stripped, kExportOpening)) return Open(stripped);
    if (open_ && absl::StartsWith(stripped, kClosing)) return Close(stripped);
    if (number == layout_.header_line) header_ = std::string(line);
    // Files that were joined repeat their header, unless that could be a row too.
    if (number <= layout_.header_line || (line == header_ && std::ranges::any_of(line, absl::ascii_isalpha)))
      return absl::OkStatus();
    if (stripped.find_first_not_of(",;\" \t") == absl::string_view::npos || IsComment(stripped))
      return absl::OkStatus();
    if (exported_ && !open_) return BadInput("a row follows the export's last line");
    if (!exported_ && rows_ == 0) {
      EMBER_ASSIGN_OR_RETURN(spec_,
                             ChooseDefinition(spec_, std::nullopt, layout_.values.size() - (layout_.counts ? 2 : 0)));
    }
    EMBER_ASSIGN_OR_RETURN(const std::span<const absl::string_view> fields, Split(line));
    EMBER_RETURN_IF_ERROR(AddRow(fields, batch));
    ++rows_;
    return absl::OkStatus();
  }

  absl::StatusOr<SparseSpec> Finish() const {
    if (open_) return BadInput("the file ends without its \"", kClosing, "N rows\" line, so it was cut short");
    if (!exported_ && rows_ == 0) return BadInput("the file holds no rows");
    if (layout_.rows.value_or(rows_) != rows_)
      return BadInput("the header gives ", *layout_.rows, " rows, but there are ", rows_);
    return *spec_;
  }

 private:
  absl::Status Open(absl::string_view rest) {
    if (open_) return BadInput("another export begins before this one has ended, so it was cut short");
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(rest, absl::MaxSplits(' ', 1));
    EMBER_RETURN_IF_ERROR(CheckFileVersion(parts.first));
    EMBER_ASSIGN_OR_RETURN(const SparseSpec recorded, DefinitionFromJson(parts.second));
    if ((exported_ || rows_ > 0) && layout_.counts != KeepsCounts(recorded)) {
      return BadInput("rows with shows and clicks and rows without are joined in one file");
    }
    EMBER_ASSIGN_OR_RETURN(spec_, ChooseDefinition(spec_, recorded, recorded.dim));
    layout_ = {.values = std::vector<size_t>(recorded.dim + (KeepsCounts(recorded) ? 2 : 0)),
               .counts = KeepsCounts(recorded)};
    std::iota(layout_.values.begin(), layout_.values.end(), 1);
    layout_.width = layout_.values.size() + 1;
    exported_ = open_ = true;
    rows_ = 0;
    return absl::OkStatus();
  }

  absl::Status Close(absl::string_view line) {
    open_ = false;
    if (line == ClosingLine(rows_)) return absl::OkStatus();
    return BadInput("the last line says ", Quoted(line), ", but there are ", rows_,
                    "; if rows were added or removed on purpose, correct it");
  }

  // Among words, "#" and "#tag" are ids too.
  bool IsComment(absl::string_view line) {
    if (line[0] != '#' || layout_.ids != IdKind::kStrings) return line[0] == '#';
    const auto fields = splitter_->Split(line);
    return !fields.ok() || fields->size() < layout_.width || !splitter_->ParseValue(fields->back()).ok();
  }

  absl::StatusOr<std::span<const absl::string_view>> Split(absl::string_view line) {
    auto fields = splitter_->Split(line);
    if (layout_.ids == IdKind::kStrings || (fields.ok() && fields->size() == layout_.width)) return fields;
    // Files that were joined may differ in their separator.
    const std::string text(line);
    return splitter_.emplace(SeparatorOf({&text, 1})).Split(line);
  }

  absl::Status AddRow(std::span<const absl::string_view> fields, RowBatch& batch) const {
    absl::string_view id = layout_.id_column < fields.size() ? fields[layout_.id_column] : "";
    if (layout_.words_may_split() && fields.size() > layout_.width) {
      const absl::string_view last = fields[fields.size() - layout_.width];
      // A number there is more likely a weight too many.
      if (!ParseFloat(last).ok()) {
        id = {id.data(), static_cast<size_t>(last.data() + last.size() - id.data())};
        fields = fields.last(layout_.width);
      }
    }
    const size_t dim = spec_->dim;
    if (fields.size() != layout_.width) {
      if (layout_.values.size() + 1 != layout_.width)
        return BadInput("expected ", layout_.width, " columns but found ", fields.size());
      return BadInput("expected an id and ", dim, " weights", layout_.counts ? ", then shows and clicks" : "", ", but ",
                      std::max<size_t>(fields.size(), 1) - 1, " values follow the id");
    }
    EMBER_ASSIGN_OR_RETURN(batch.ids.emplace_back(), IdOf(id));
    for (size_t i = 0; i < layout_.values.size(); ++i) {
      EMBER_ASSIGN_OR_RETURN(const float value, splitter_->ParseValue(fields[layout_.values[i]]));
      EMBER_RETURN_IF_ERROR(i < dim ? CheckWeight(value, spec_->value_type) : CheckCount("a count", value));
      (i < dim ? batch.rows : i == dim ? batch.shows : batch.clicks).push_back(value);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> IdOf(absl::string_view text) const {
    if (layout_.ids == IdKind::kRows) return rows_;
    if (layout_.ids == IdKind::kStrings) {
      const absl::string_view tail = text.substr(text.find_last_of(" \t") + 1);
      const bool holds_weight = tail.size() < text.size() && absl::StrContains(tail, '.') && ParseFloat(tail).ok();
      if (!text.empty() && !holds_weight) return HashString({text.data(), text.size()});
      return BadInput("the id ", Quoted(text),
                      text.empty() ? " is empty" : " ends in a number; separate the id and the weights alike");
    }
    absl::StatusOr<uint64_t> id = ParseWholeId(text);
    if (id.ok() || exported_) return id;
    double value = 0;
    const char* advice = !absl::SimpleAtod(text, &value) ? "give --ids strings to hash the ids as strings"
                         : value == std::trunc(value)
                             ? "write the ids as integers, since this one may have lost digits"
                             : "give --ids rows if the file has no ids, or name their column in --id_column";
    return BadInput(id.status().message(), "; ", advice);
  }

  TextLayout layout_;
  std::optional<FieldSplitter> splitter_;
  std::string header_;
  std::optional<SparseSpec> spec_;
  // Whether an opening line has been seen, and its closing line has not.
  bool exported_ = false;
  bool open_ = false;
  // Since the last opening line.
  uint64_t rows_ = 0;
};

}  // namespace

absl::StatusOr<TextWriter> TextWriter::Create(const std::string& path, const SparseSpec& spec, char separator) {
  EMBER_ASSIGN_OR_RETURN(const std::string definition, DefinitionToJson(spec));
  std::string first_line = absl::StrCat(kExportOpening, kFileVersion, " ", definition);
  if (separator != kSpaces) {
    std::vector<std::string> names = {"id"};
    for (size_t k = 0; k < spec.dim; ++k) names.push_back(absl::StrCat("w", k));
    if (KeepsCounts(spec)) names.insert(names.end(), {"shows", "clicks"});
    first_line = absl::StrJoin(names, {&separator, 1});
  }
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, OutputFile::Create(path));
  EMBER_RETURN_IF_ERROR(file->Append(first_line + "\n"));
  return TextWriter(std::move(file), spec.dim, separator);
}

absl::Status TextWriter::Write(const RowBatch& batch) {
  std::string text;
  for (size_t i = 0; i < batch.ids.size(); ++i) {
    absl::StrAppend(&text, static_cast<int64_t>(batch.ids[i]));
    for (size_t k = 0; k < dim_; ++k) absl::StrAppend(&text, separator_, ExactText(batch.rows[i * dim_ + k]));
    if (!batch.shows.empty())
      absl::StrAppend(&text, separator_, ExactText(batch.shows[i]), separator_, ExactText(batch.clicks[i]));
    text += '\n';
  }
  rows_ += batch.ids.size();
  return file_->Append(text);
}

absl::Status TextWriter::Finish() {
  if (separator_[0] == kSpaces) EMBER_RETURN_IF_ERROR(file_->Append(ClosingLine(rows_) + "\n"));
  return file_->Commit();
}

absl::StatusOr<SparseSpec> ReadText(const std::string& path, const TextLayout& layout,
                                    const std::optional<SparseSpec>& table, const RowHandler& on_rows) {
  EMBER_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path));
  TextParser parser(layout, table);
  RowBatch batch;
  for (absl::string_view line;;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, NextLine(lines, line));
    if (!more) break;
    if (const absl::Status status = parser.Parse(line, lines.line_number(), batch); !status.ok()) {
      return AtLine(status, path, lines.line_number());
    }
    if (batch.rows.size() + 2 * batch.ids.size() < kFloatsPerBatch) continue;
    EMBER_RETURN_IF_ERROR(on_rows(batch, lines.FractionRead()));
    batch = {};
  }
  absl::StatusOr<SparseSpec> spec = parser.Finish();
  if (!spec.ok()) return AtLine(spec.status(), path, std::max<uint64_t>(lines.line_number(), 1));
  if (!batch.ids.empty()) EMBER_RETURN_IF_ERROR(on_rows(batch, 1));
  return spec;
}

}  // namespace emberps
