#include "tools/ps_train/task.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/data/click_log.h"
#include "tools/ps_train/input/file_dataset.h"

namespace emberps::train {
namespace {

absl::StatusOr<Task> GenerateTask(const InputOptions& options) {
  constexpr uint64_t kTrainSamples = 4'000'000;
  constexpr uint64_t kTestSamples = 100'000;
  if (options.format || !options.label.empty() || !options.ignore.empty() || !options.numeric.empty() ||
      !options.categorical.empty() || !options.positive.empty() || options.header || options.loss == Loss::kSquared) {
    return absl::InvalidArgumentError(
        "--format, --label, --ignore, --numeric, --categorical, --positive, --header and --loss squared need --train");
  }
  auto train = std::make_unique<ClickLog>(0, kTrainSamples);
  auto test = std::make_unique<ClickLog>(kTrainSamples, kTestSamples);
  EMBER_ASSIGN_OR_RETURN(DataSummary summary, Summarize(*train, Loss::kLogistic));
  const Score best = test->BestScore();
  return Task{.train = std::move(train),
              .test = std::move(test),
              .fields = ClickLog::kFields,
              .summary = std::move(summary),
              .best = best,
              .notes = {"data: a click log generated from a hidden model, since there is no --train"}};
}

// Finds a test file that does not fit before the first epoch, and not after it.
absl::Status CheckStart(const Dataset& dataset) {
  constexpr int kSamples = 10'000;
  EMBER_ASSIGN_OR_RETURN(const auto reader, dataset.Read(Share{}, /*seed=*/std::nullopt));
  Sample sample;
  bool more = true;
  for (int i = 0; i < kSamples && more; ++i) {
    EMBER_ASSIGN_OR_RETURN(more, reader->Next(sample));
  }
  return absl::OkStatus();
}

std::string NameOf(const Input& input) {
  const size_t others = input.files.size() - 1;
  return absl::StrCat(Quoted(input.files[0].path),
                      others == 0 ? "" : absl::StrCat(", with ", others, others == 1 ? " more file," : " more files,"));
}

// As happens when --train is the folder that also holds the test file.
std::optional<std::string> FindShared(const Input& train, const Input& test) {
  std::error_code gone;
  std::set<std::filesystem::path> trained;
  for (const DataFile& file : train.files) trained.insert(std::filesystem::canonical(file.path, gone));
  for (const DataFile& file : test.files) {
    if (trained.contains(std::filesystem::canonical(file.path, gone))) return file.path;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Task> LoadTask(const InputOptions& options) {
  if (options.train.empty()) return GenerateTask(options);
  using Part = FileDataset::Part;
  EMBER_ASSIGN_OR_RETURN(const Layout layout, DetectLayout(options));
  const Part trained = layout.test ? Part::kAll : Part::kKept;
  auto train = std::make_unique<FileDataset>(layout.train, trained);
  auto test = layout.test ? std::make_unique<FileDataset>(*layout.test)
                          : std::make_unique<FileDataset>(layout.train, Part::kHeldOut);
  // A small input is drawn from as a whole. Of a large one, a worker should read little more than its share.
  const FileDataset spots(layout.train, trained, FileDataset::kDrawingWindowBytes);
  const bool whole = IsSmall(layout.train.files);
  EMBER_ASSIGN_OR_RETURN(DataSummary summary, Summarize(whole ? *train : spots, layout.schema.loss));
  EMBER_RETURN_IF_ERROR(CheckStart(*test));

  std::vector<std::string> notes = {absl::StrCat("data: ", NameOf(layout.train), " is ", layout.description)};
  if (!layout.test) {
    notes.push_back(
        absl::StrCat("test: one sample in ", kHoldOutOneIn, " is held out of training, since there is no --test"));
  } else if (const std::optional<std::string> shared = FindShared(layout.train, *layout.test)) {
    notes.push_back(
        absl::StrCat("warning: ", Quoted(*shared), " is both trained on and scored, so the score is too good"));
  }
  for (const std::string& warning : layout.warnings) notes.push_back("warning: " + warning);
  if (!summary.labels_vary) {
    notes.emplace_back("warning: the first samples all have one label; check --label, or shuffle a sorted file");
  }
  return Task{.train = std::move(train),
              .test = std::move(test),
              .fields = layout.schema.fields,
              .schema = layout.schema,
              .test_input = layout.test,
              .summary = std::move(summary),
              .notes = std::move(notes)};
}

}  // namespace emberps::train
