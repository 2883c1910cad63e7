#include <filesystem>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/numbers.h"
#include "common/output_file.h"
#include "common/status.h"
#include "common/text.h"
#include "common/value_type_names.h"
#include "config/command_line.h"
#include "config/job_placement.h"
#include "emberps/worker.h"
#include "tools/ps_train/job.h"
#include "tools/ps_train/predict.h"

ABSL_FLAG(emberps::RepeatedFlag, train, {},
          "The training data: a file, plain or gzipped, a folder or a quoted glob. Repeat the flag for more. Without "
          "it and --test, a click log is generated.");
ABSL_FLAG(emberps::RepeatedFlag, test, {},
          "The data to score on, given likewise. Without it, a tenth of --train is held out.");
ABSL_FLAG(
    std::string, format, "",
    "csv, criteo, avazu, movielens, libfm, libffm, paddle_slots or paddle_signs. Default: told from the content.");
ABSL_FLAG(std::string, label, "",
          "The column to predict, by name or number from 0. Default: the format's own, one with a label's name, or 0.");
ABSL_FLAG(std::string, positive, "", "Which of two labels counts as 1. Default: the greater number or the later word.");
ABSL_FLAG(std::optional<bool>, header, std::nullopt,
          "Whether a table's first row holds names; also --noheader. Default: told from the content.");
ABSL_FLAG(std::vector<std::string>, ignore, {}, "Columns to leave out, such as id,20-22.");
ABSL_FLAG(std::vector<std::string>, numeric, {},
          "Columns of whole numbers that are amounts and not categories, such as 1-13.");
ABSL_FLAG(std::vector<std::string>, categorical, {}, "Columns with fractions that are categories and not amounts.");
ABSL_FLAG(std::string, model, "fm", "lr (linear), fm (factorization machine) or deepfm.");
ABSL_FLAG(std::string, loss, "",
          "logistic or squared. Default: logistic, but squared for movielens, and for a label named rating with more "
          "than two values.");
ABSL_FLAG(std::string, mode, "", "sync, half_async, async or geo. Default: EMBERPS_MODE, or else async.");
ABSL_FLAG(std::optional<int>, epochs, std::nullopt, "Passes over the data. Default: chosen from the data.");
ABSL_FLAG(std::optional<int>, dim, std::nullopt, "Factors per id, for fm and deepfm. Default: 8.");
ABSL_FLAG(std::vector<std::string>, hidden, {}, "The widths of deepfm's hidden layers. Default: 64,32.");
ABSL_FLAG(std::optional<double>, lr, std::nullopt, "Adagrad's learning rate. Default: chosen from the data.");
ABSL_FLAG(std::optional<double>, l2, std::nullopt,
          "The L2 penalty on the summed loss; 0 turns it off. Default: chosen from the data.");
ABSL_FLAG(std::optional<int>, batch_size, std::nullopt, "Samples in one thread's step. Default: chosen from the data.");
ABSL_FLAG(std::string, save, "", "Save to this checkpoint after each epoch, and resume from it if it exists.");
ABSL_FLAG(std::string, predict, "", "Write a prediction for each test sample to this file, in order.");
ABSL_FLAG(std::string, value_type, "fp32", "How the servers store the rows: fp32, fp16 or bf16.");
ABSL_FLAG(bool, json, false, "Print the result as one JSON object.");

namespace emberps::train {
namespace {

constexpr absl::string_view kUsage =
    R"(Trains a click or rating model on Ember's servers, and prints its score on test data.

Usage:
  ps_ctl launch --num_servers 2 --num_workers 2 -- ps_train [--train FILE [--test FILE]] [flags]
  ps_train --test FILE [--predict OUT] [--save NAME]

The second form does not train. It uses the model that the servers hold, or restores --save first.
Servers, rank and number of workers come from the environment. Each worker trains on CPU_NUM threads.)";

template <class Number>
absl::Status CheckRange(absl::string_view flag, std::optional<Number> value, Number low, Number high) {
  if (!value || (low <= *value && *value <= high)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(flag, " is ", *value, " but must be from ", low, " to ", high));
}

absl::Status NotOneOf(absl::string_view flag, absl::string_view value, absl::string_view choices) {
  return absl::InvalidArgumentError(absl::StrCat(flag, " is ", Quoted(value), " but must be ", choices));
}

absl::StatusOr<InputOptions> InputOptionsFromFlags() {
  InputOptions options = {.train = absl::GetFlag(FLAGS_train).values,
                          .test = absl::GetFlag(FLAGS_test).values,
                          .predicts = !absl::GetFlag(FLAGS_predict).empty(),
                          .header = absl::GetFlag(FLAGS_header),
                          .positive = absl::GetFlag(FLAGS_positive),
                          .label = absl::GetFlag(FLAGS_label),
                          .ignore = absl::GetFlag(FLAGS_ignore),
                          .numeric = absl::GetFlag(FLAGS_numeric),
                          .categorical = absl::GetFlag(FLAGS_categorical)};
  if (const std::string format = absl::GetFlag(FLAGS_format); !format.empty()) {
    EMBER_ASSIGN_OR_RETURN(options.format, ParseFormat(format));
  }
  if (const std::string loss = absl::GetFlag(FLAGS_loss); !loss.empty()) {
    if (loss != "logistic" && loss != "squared") return NotOneOf("--loss", loss, "logistic or squared");
    options.loss = loss == "logistic" ? Loss::kLogistic : Loss::kSquared;
  }
  return options;
}

absl::StatusOr<TrainOptions> TrainOptionsFromFlags() {
  EMBER_RETURN_IF_ERROR(CheckRange("--dim", absl::GetFlag(FLAGS_dim), 1, 8191));
  EMBER_RETURN_IF_ERROR(CheckRange("--epochs", absl::GetFlag(FLAGS_epochs), 1, 100'000));
  EMBER_RETURN_IF_ERROR(CheckRange("--batch_size", absl::GetFlag(FLAGS_batch_size), 1, 1 << 20));
  EMBER_RETURN_IF_ERROR(CheckRange("--lr", absl::GetFlag(FLAGS_lr), 1e-9, 1e3));
  EMBER_RETURN_IF_ERROR(CheckRange("--l2", absl::GetFlag(FLAGS_l2), 0.0, 1e9));
  TrainOptions options = {.model = absl::GetFlag(FLAGS_model),
                          .dim = absl::GetFlag(FLAGS_dim),
                          .epochs = absl::GetFlag(FLAGS_epochs),
                          .batch_size = absl::GetFlag(FLAGS_batch_size),
                          .lr = absl::GetFlag(FLAGS_lr),
                          .l2 = absl::GetFlag(FLAGS_l2),
                          .save = absl::GetFlag(FLAGS_save),
                          .predict = absl::GetFlag(FLAGS_predict)};
  const std::string value_type = absl::GetFlag(FLAGS_value_type);
  const auto type = FindValueType<ValueType>(value_type, kFloatTypeNames);
  if (!type) return NotOneOf("--value_type", value_type, "fp32, fp16 or bf16");
  options.value_type = *type;
  if (options.model != "lr" && options.model != "fm" && options.model != "deepfm") {
    return NotOneOf("--model", options.model, "lr, fm or deepfm");
  }
  for (const std::string& text : absl::GetFlag(FLAGS_hidden)) {
    size_t width = 0;
    if (!absl::SimpleAtoi(text, &width) || width < 1 || width > 8192) {
      return NotOneOf("a width in --hidden", text, "from 1 to 8192");
    }
    options.hidden.push_back(width);
  }
  if (!options.hidden.empty() && options.model != "deepfm") {
    return absl::InvalidArgumentError("--hidden needs --model deepfm");
  }
  return options;
}

absl::StatusOr<Options> WorkerOptionsFromFlags() {
  Options options;
  if (const std::string mode = absl::GetFlag(FLAGS_mode); !mode.empty()) {
    EMBER_RETURN_IF_ERROR(WithContext(options.strategy.Set("mode", mode), "--mode"));
  }
  if (!Environment::OfProcess().Get("FLAGS_communicator_geo_average"))
    EMBER_RETURN_IF_ERROR(options.strategy.Set("geo_average", "writers"));
  return options;
}

// Finds a bad --predict before the training, and not after it.
absl::Status CheckOutput(const std::string& out, const InputOptions& input) {
  if (const std::optional<std::string> format = FormatPromisedBy(out)) {
    return absl::InvalidArgumentError(absl::StrCat("--predict writes a number on each line, but ", Quoted(out),
                                                   " is named like a ", *format, " file; end it in .txt or .csv"));
  }
  for (const std::vector<std::string>& names : {input.train, input.test}) {
    if (names.empty()) continue;
    EMBER_ASSIGN_OR_RETURN(const std::vector<DataFile> files, ListFiles(names));
    for (const DataFile& file : files) {
      if (std::error_code absent; std::filesystem::equivalent(out, file.path, absent)) {
        return absl::InvalidArgumentError(absl::StrCat("--predict would overwrite the data in ", Quoted(file.path)));
      }
    }
  }
  return OutputFile::Create(out).status();
}

template <class Result>
absl::Status Print(const Result& result) {
  std::cout << (absl::GetFlag(FLAGS_json) ? FormatJson(result) : FormatText(result)) << std::flush;
  return std::cout ? absl::OkStatus() : absl::UnavailableError("cannot write the result to standard output");
}

// One process predicts, so that the file has one order.
absl::Status RunWithoutTraining(const InputOptions& input, const TrainOptions& options, bool speaks) {
  if (!options.save.empty()) {
    // A mistyped file must not cost the servers what they hold.
    EMBER_ASSIGN_OR_RETURN(const std::vector<DataFile> files, ListFiles(input.test));
    EMBER_RETURN_IF_ERROR(FirstWithSamples(files).status());
    EMBER_ASSIGN_OR_RETURN(Worker worker, Worker::Connect());
    EMBER_RETURN_IF_ERROR(worker.Restore(options.save).status());
    EMBER_RETURN_IF_ERROR(worker.Close());
  }
  if (!speaks) return absl::OkStatus();
  EMBER_ASSIGN_OR_RETURN(Worker reader, Worker::Connect({.read_only = true}));
  EMBER_ASSIGN_OR_RETURN(const Prediction prediction, PredictFile(reader, input.test, options.predict));
  for (const std::string& warning : prediction.warnings) std::cerr << warning << "\n";
  return Print(prediction);
}

absl::Status Run(const std::vector<std::string>& arguments) {
  if (!arguments.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("unexpected argument ", Quoted(arguments[0]),
                     "; files follow --train and --test, one for each flag, or as a folder or a glob in quotes"));
  }
  EMBER_ASSIGN_OR_RETURN(const InputOptions input, InputOptionsFromFlags());
  EMBER_ASSIGN_OR_RETURN(const TrainOptions options, TrainOptionsFromFlags());
  EMBER_ASSIGN_OR_RETURN(const Options connection, WorkerOptionsFromFlags());
  EMBER_ASSIGN_OR_RETURN(const JobPlacement placement, ResolvePlacement({}, {}, {}, Environment::OfProcess()));
  const bool speaks = placement.rank == 0;
  if (speaks && !options.predict.empty()) EMBER_RETURN_IF_ERROR(CheckOutput(options.predict, input));
  if (input.train.empty() && !input.test.empty()) return RunWithoutTraining(input, options, speaks);
  // Before connecting, so that a mistake in the data leaves the servers' last model alone.
  EMBER_ASSIGN_OR_RETURN(Task task, LoadTask(input));
  EMBER_ASSIGN_OR_RETURN(Worker worker, Worker::Connect(connection));

  Progress progress(speaks ? &std::cerr : nullptr, TerminalColumns());
  EMBER_ASSIGN_OR_RETURN(const Report report, RunJob(worker, std::move(task), options, progress));
  EMBER_RETURN_IF_ERROR(worker.Close());
  return speaks ? Print(report) : absl::OkStatus();
}

}  // namespace
}  // namespace emberps::train

int main(int argc, char** argv) {
  const std::vector<std::string> arguments = emberps::ParseCommandLine(argc, argv, emberps::train::kUsage);
  return emberps::ExitCode("ps_train", emberps::train::Run(arguments));
}
