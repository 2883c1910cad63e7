// The commands that move a table's rows to and from files.
#include "emberps/transfer.h"

#include <iostream>

#include "absl/flags/flag.h"
#include "common/text.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/ps_ctl/progress_log.h"
#include "tools/support/report.h"

ABSL_FLAG(
    std::string, format, "",
    "text or safetensors. An import also takes paddle. By default the file chooses between text and safetensors.");
ABSL_FLAG(std::string, ids, "",
          "numbers, strings (which are hashed), or rows if the file has none and its rows count from 0. By default the "
          "content chooses between numbers and strings.");
ABSL_FLAG(std::optional<std::string>, id_column, std::nullopt,
          "The column of the ids, by name or number from 0. Default: one with an id's name, or 0.");
ABSL_FLAG(std::optional<bool>, header, std::nullopt,
          "Whether the first line is a header; also --noheader. By default the file tells.");
ABSL_FLAG(std::optional<uint32_t>, embedx_dim, std::nullopt, "For paddle, and required: that setting of its accessor.");
ABSL_FLAG(std::optional<std::string>, rule, std::nullopt,
          "For paddle: naive, adagrad, std_adagrad, adam or shared_adam. Default: adagrad.");
ABSL_FLAG(std::optional<std::string>, embedx_rule, std::nullopt,
          "For paddle: the rule of embedx_w, if it is not --rule.");
ABSL_FLAG(std::optional<double>, lr, std::nullopt,
          "For paddle: its learning rate, for new tables. Default: 0.05, or 0.001 for Adam.");
ABSL_FLAG(std::optional<double>, initial_g2sum, std::nullopt,
          "For paddle: that setting of its AdaGrad rules. Default: 3.");
ABSL_FLAG(std::optional<double>, embedx_threshold, std::nullopt,
          "For paddle: the score at which an id gets its embedx_w, for a new table. Default: 10.");

namespace emberps {
namespace {

OnTransfer TransferReporter(const char* verb, const std::string& name) {
  return [verb, name, log = ProgressLog()](const TransferProgress& progress) mutable {
    log.Update(progress.checking ? "checking the input for" : verb, name, progress.done, progress.total);
    return absl::OkStatus();
  };
}

absl::StatusOr<std::optional<FileFormat>> FormatFlag(absl::string_view choices) {
  const std::string format = absl::GetFlag(FLAGS_format);
  if (format.empty()) return std::nullopt;
  if (format == "text") return FileFormat::kText;
  if (format == "safetensors") return FileFormat::kSafetensors;
  return absl::InvalidArgumentError(absl::StrCat("--format must be ", choices, ", not ", Quoted(format)));
}

absl::StatusOr<std::optional<IdKind>> IdsFlag() {
  const std::string ids = absl::GetFlag(FLAGS_ids);
  if (ids.empty()) return std::nullopt;
  if (ids == "numbers") return IdKind::kNumbers;
  if (ids == "strings") return IdKind::kStrings;
  if (ids == "rows") return IdKind::kRows;
  return absl::InvalidArgumentError("--ids must be numbers, strings or rows, not " + Quoted(ids));
}

absl::StatusOr<int> RunExport(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 2, 2, "export TABLE FILE"));
  const std::string& name = arguments.words[0];
  const std::string& path = arguments.words[1];
  EMBER_ASSIGN_OR_RETURN(const std::optional<FileFormat> format, FormatFlag("text or safetensors"));
  EMBER_ASSIGN_OR_RETURN(Worker worker, ConnectReader());
  EMBER_ASSIGN_OR_RETURN(const SparseTable table, worker.OpenSparse(name));
  EMBER_ASSIGN_OR_RETURN(const uint64_t rows, Export(table, path, {format, TransferReporter("exporting", name)}));
  std::cout << (absl::GetFlag(FLAGS_json)
                    ? JsonObject(
                          {{"table", JsonString(name)}, {"file", JsonString(path)}, {"rows", absl::StrCat(rows)}})
                    : absl::StrCat("exported ", rows, " rows of ", Cell(name), " to ", Cell(path)))
            << "\n";
  return 0;
}

absl::StatusOr<Imported> ImportFromPaddle(Worker& worker, const std::string& name, const std::string& path) {
  if (!absl::GetFlag(FLAGS_embedx_dim)) {
    return absl::InvalidArgumentError("--format paddle needs --embedx_dim, since the files do not record it");
  }
  if (!absl::GetFlag(FLAGS_ids).empty() || absl::GetFlag(FLAGS_id_column) || absl::GetFlag(FLAGS_header)) {
    return absl::InvalidArgumentError("--ids, --id_column and --header are not for --format paddle");
  }
  PaddleOptions options{.embedx_dim = *absl::GetFlag(FLAGS_embedx_dim),
                        .embedx_rule = absl::GetFlag(FLAGS_embedx_rule),
                        .lr = absl::GetFlag(FLAGS_lr),
                        .on_progress = TransferReporter("importing", name)};
  options.rule = absl::GetFlag(FLAGS_rule).value_or(options.rule);
  options.initial_g2sum = absl::GetFlag(FLAGS_initial_g2sum).value_or(options.initial_g2sum);
  options.embedx_threshold = absl::GetFlag(FLAGS_embedx_threshold).value_or(options.embedx_threshold);
  return ImportPaddle(worker, name, path, options);
}

absl::StatusOr<Imported> ImportFromFile(Worker& worker, const std::string& name, const std::string& path) {
  EMBER_ASSIGN_OR_RETURN(const std::optional<FileFormat> format, FormatFlag("text, safetensors or paddle"));
  if (absl::GetFlag(FLAGS_embedx_dim) || absl::GetFlag(FLAGS_rule) || absl::GetFlag(FLAGS_embedx_rule) ||
      absl::GetFlag(FLAGS_lr) || absl::GetFlag(FLAGS_initial_g2sum) || absl::GetFlag(FLAGS_embedx_threshold)) {
    return absl::InvalidArgumentError("the flags for PaddlePaddle's tables need --format paddle");
  }
  EMBER_ASSIGN_OR_RETURN(const std::optional<IdKind> ids, IdsFlag());
  return Import(
      worker, name, path,
      {format, TransferReporter("importing", name), ids, absl::GetFlag(FLAGS_id_column), absl::GetFlag(FLAGS_header)});
}

absl::StatusOr<int> RunImport(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 2, 2, "import TABLE PATH"));
  const std::string& name = arguments.words[0];
  const bool paddle = absl::GetFlag(FLAGS_format) == "paddle";
  EMBER_ASSIGN_OR_RETURN(Worker worker, ConnectWriter());
  EMBER_ASSIGN_OR_RETURN(const Imported imported,
                         (paddle ? ImportFromPaddle : ImportFromFile)(worker, name, arguments.words[1]));
  EMBER_RETURN_IF_ERROR(worker.Close());
  for (const std::string& notice : imported.notices) std::cerr << "note: " << notice << "\n";

  const std::string first = paddle ? name + ".embed_w" : name;
  const bool second = absl::GetFlag(FLAGS_embedx_dim) > 0U;
  std::vector<std::string> tables = {JsonString(first)};
  if (second) tables.push_back(JsonString(name + ".embedx_w"));
  std::cout << (absl::GetFlag(FLAGS_json)
                    ? JsonObject({{"tables", JsonArray(tables)}, {"rows", absl::StrCat(imported.rows)}})
                    : absl::StrCat("imported ", imported.rows, " rows into ", Cell(first),
                                   second ? " and " + Cell(name + ".embedx_w") : ""))
            << "\n";
  return 0;
}

}  // namespace

std::vector<Command> TransferCommands() {
  return {
      {"export",
       "Write a table's rows to a file.",
       {.usage =
            "Usage: ps_ctl export TABLE FILE\n\nWrites a sparse table's ids and weights while training goes on: as "
            "safetensors, CSV or TSV\nif FILE's suffix says so, and otherwise as text. CSV, TSV and text are gzipped "
            "if it ends in .gz.",
        .flags = {"servers", "format", "json"}},
       &RunExport},
      {"import",
       "Read rows from a file, or from a PaddlePaddle table.",
       {.usage = "Usage: ps_ctl import TABLE FILE\n       ps_ctl import TABLE FOLDER --format paddle --embedx_dim N "
                 "[--rule RULE]\n\nChecks the whole input, then assigns its rows. A missing table is created. Text has "
                 "an id and its\nweights on each line. PaddlePaddle's rows go to the tables TABLE.embed_w and "
                 "TABLE.embedx_w.",
        .flags = {"servers", "format", "ids", "id_column", "header", "embedx_dim", "rule", "embedx_rule", "lr",
                  "initial_g2sum", "embedx_threshold", "json"}},
       &RunImport},
  };
}

}  // namespace emberps
