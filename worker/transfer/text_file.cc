#include "worker/transfer/text_file.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"
#include "worker/transfer/definition.h"

namespace emberps {
namespace {

// "# emberps table VERSION DEFINITION" opens an export, and "# end of ROWS rows" closes it.
constexpr absl::string_view kOpening = "# emberps table ";
constexpr absl::string_view kClosing = "# end of ";

std::string ClosingLine(uint64_t rows) { return absl::StrCat(kClosing, rows, " rows"); }

// What follows a line's first field separates all of them. A space stands for any run of spaces and tabs.
char SeparatorOf(absl::string_view line) {
  const size_t end = line.find_first_not_of(" \t", line.find_first_of(" \t,;"));
  return end != absl::string_view::npos && (line[end] == ',' || line[end] == ';') ? line[end] : ' ';
}

void SplitFields(absl::string_view line, char separator, std::vector<absl::string_view>& fields) {
  fields.clear();
  const absl::string_view separators = separator == ' ' ? " \t" : absl::string_view(&separator, 1);
  for (absl::string_view field : absl::StrSplit(line, absl::ByAnyChar(separators))) {
    field = absl::StripAsciiWhitespace(field);
    if (field.empty() && separator == ' ') continue;
    if (field.size() >= 2 && field.front() == '"' && field.back() == '"') field = field.substr(1, field.size() - 2);
    fields.push_back(field);
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
}

// Turns lines into rows. Exports that were joined are read one after the other.
class TextParser {
 public:
  explicit TextParser(std::optional<SparseSpec> table) : spec_(std::move(table)) {}

  absl::Status Parse(absl::string_view line, RowBatch& batch) {
    line = absl::StripAsciiWhitespace(line);
    if (absl::ConsumePrefix(&line, kOpening)) return Open(line);
    if (open_ && absl::StartsWith(line, kClosing)) return Close(line);
    if (absl::StartsWith(line, "#")) return absl::OkStatus();
    const char separator = SeparatorOf(line);
    SplitFields(line, separator, fields_);
    if (fields_.empty()) return absl::OkStatus();
    if (exported_ && !open_) return BadInput("a row follows the export's last line");
    if (!exported_ && rows_ == 0 && NamesColumns()) return CheckColumnNames(separator);
    if (!exported_ && rows_ == 0) {
      EMBER_ASSIGN_OR_RETURN(spec_, ChooseDefinition(spec_, std::nullopt, fields_.size() - 1));
    }
    ++rows_;
    return AddRow(/*decimal_comma=*/separator == ';', batch);
  }

  absl::StatusOr<SparseSpec> Finish() const {
    if (open_) return BadInput("the file ends without its \"", kClosing, "N rows\" line, so it was cut short");
    if (!exported_ && rows_ == 0) return BadInput("the file holds no rows");
    return *spec_;
  }

 private:
  absl::Status Open(absl::string_view rest) {
    if (open_) return BadInput("another export begins before this one has ended, so it was cut short");
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(rest, absl::MaxSplits(' ', 1));
    EMBER_RETURN_IF_ERROR(CheckFileVersion(parts.first));
    EMBER_ASSIGN_OR_RETURN(const SparseSpec recorded, DefinitionFromJson(parts.second));
    if ((exported_ || rows_ > 0) && counts_ != KeepsCounts(recorded)) {
      return BadInput("rows with shows and clicks and rows without are joined in one file");
    }
    EMBER_ASSIGN_OR_RETURN(spec_, ChooseDefinition(spec_, recorded, recorded.dim));
    counts_ = KeepsCounts(recorded);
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

  // "id" first, as pandas writes above numbered columns, or else no number at all.
  bool NamesColumns() const {
    return absl::EqualsIgnoreCase(fields_.front(), "id") ||
           std::ranges::none_of(fields_, [](absl::string_view field) { return ParseFloat(field).ok(); });
  }

  // Otherwise a column of row numbers would pass for the ids, and the ids for weights.
  absl::Status CheckColumnNames(char separator) const {
    const auto is_id = [](absl::string_view name) { return absl::EqualsIgnoreCase(name, "id"); };
    if (separator != ' ' && !is_id(fields_.front()) && std::ranges::any_of(fields_, is_id))
      return BadInput("the column \"id\" must be the first");
    return absl::OkStatus();
  }

  absl::Status AddRow(bool decimal_comma, RowBatch& batch) const {
    const size_t dim = spec_->dim;
    if (fields_.size() != 1 + dim + (counts_ ? 2 : 0)) {
      return BadInput("expected an id and ", dim, " weights", counts_ ? ", then shows and clicks" : "", ", but ",
                      fields_.size() - 1, " values follow the id");
    }
    EMBER_ASSIGN_OR_RETURN(batch.ids.emplace_back(), ParseId(fields_.front()));
    for (size_t i = 1; i < fields_.size(); ++i) {
      EMBER_ASSIGN_OR_RETURN(const float value, decimal_comma
                                                    ? ParseFloat(absl::StrReplaceAll(fields_[i], {{",", "."}}))
                                                    : ParseFloat(fields_[i]));
      EMBER_RETURN_IF_ERROR(i <= dim ? CheckWeight(value, spec_->value_type) : CheckCount("a count", value));
      (i <= dim ? batch.rows : i == dim + 1 ? batch.shows : batch.clicks).push_back(value);
    }
    return absl::OkStatus();
  }

  std::optional<SparseSpec> spec_;
  // Whether an opening line has been seen, and its closing line has not.
  bool exported_ = false;
  bool open_ = false;
  bool counts_ = false;
  // Since the last opening line.
  uint64_t rows_ = 0;
  std::vector<absl::string_view> fields_;
};

}  // namespace

absl::StatusOr<TextWriter> TextWriter::Create(const std::string& path, const SparseSpec& spec) {
  EMBER_ASSIGN_OR_RETURN(const std::string definition, DefinitionToJson(spec));
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, OutputFile::Create(path));
  EMBER_RETURN_IF_ERROR(file->Append(absl::StrCat(kOpening, kFileVersion, " ", definition, "\n")));
  return TextWriter(std::move(file), spec.dim);
}

absl::Status TextWriter::Write(const RowBatch& batch) {
  std::string text;
  for (size_t i = 0; i < batch.ids.size(); ++i) {
    absl::StrAppend(&text, static_cast<int64_t>(batch.ids[i]));
    for (size_t k = 0; k < dim_; ++k) absl::StrAppend(&text, " ", ExactText(batch.rows[i * dim_ + k]));
    if (!batch.shows.empty()) absl::StrAppend(&text, " ", ExactText(batch.shows[i]), " ", ExactText(batch.clicks[i]));
    text += '\n';
  }
  rows_ += batch.ids.size();
  return file_->Append(text);
}

absl::Status TextWriter::Finish() {
  EMBER_RETURN_IF_ERROR(file_->Append(ClosingLine(rows_) + "\n"));
  return file_->Commit();
}

absl::StatusOr<SparseSpec> ReadText(const std::string& path, const std::optional<SparseSpec>& table,
                                    const RowHandler& on_rows) {
  EMBER_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path));
  TextParser parser(table);
  RowBatch batch;
  for (absl::string_view line;;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, NextLine(lines, line));
    if (!more) break;
    if (const absl::Status status = parser.Parse(line, batch); !status.ok()) {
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
