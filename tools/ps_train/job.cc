#include "tools/ps_train/job.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "tools/ps_train/job_counts.h"
#include "tools/ps_train/parameter_store.h"
#include "tools/ps_train/passes.h"
#include "tools/ps_train/predict.h"
#include "tools/ps_train/resume.h"
#include "tools/ps_train/tuning.h"
#include "tools/ps_train/unseen.h"

namespace emberps::train {
namespace {

// Describes the run as flags that repeat it. Settings that a rehearsal chose are left out, since giving them as flags
// would change the tuning.
std::string DescribePlan(const Report& report, const TrainOptions& options) {
  const Settings& settings = report.settings;
  std::string text = absl::StrCat("training on ", ShortCount(static_cast<double>(report.train_samples)),
                                  " samples with ", report.workers, report.workers == 1 ? " worker" : " workers",
                                  ": --mode ", report.mode, " --model ", settings.model);
  if (settings.shape.dim > 0) absl::StrAppend(&text, " --dim ", settings.shape.dim);
  absl::StrAppend(&text, " --loss ", LossName(report.loss));
  if (!settings.tuned || options.epochs) absl::StrAppend(&text, " --epochs ", settings.epochs);
  absl::StrAppend(&text, " --batch_size ", settings.batch_size);
  if (!settings.tuned || options.lr) absl::StrAppendFormat(&text, " --lr %.3g", settings.lr);
  if (!settings.tuned) absl::StrAppendFormat(&text, " --l2 %.3g", settings.penalty.weights);
  return text;
}

// Rank 0 rehearses and the others wait, so that all agree whatever their processors.
absl::StatusOr<Settings> AgreeOnSettings(Worker& worker, TrainOptions options, Task& task, Progress& progress) {
  options.averaged = worker.mode() == "geo" && worker.world_size() > 1;
  Settings usual = ChooseSettings(options, task.summary, task.fields, worker.world_size());
  EMBER_RETURN_IF_ERROR(CheckSize(usual, task.summary));
  if (!ShouldTune(options, task.summary, task.fields)) return usual;
  std::vector<double> own = ToValues(worker.rank() == 0 ? Tune(options, task.summary, task.fields) : Tuning());
  if (worker.rank() != 0) std::ranges::fill(own, 0);
  EMBER_ASSIGN_OR_RETURN(const std::vector<double> agreed, worker.Sum(own));
  const Tuning tuning = TuningOf(agreed);
  if (tuning.epochs == 0) return absl::AbortedError("rank 0 left before it had chosen the settings");
  Settings settings = ChooseSettings(options, task.summary, task.fields, worker.world_size(), tuning);
  task.summary.encoder = task.summary.encoder.With(tuning.emphasis);
  progress.Say(Describe(tuning, settings, task.summary.encoder));
  return settings;
}

absl::StatusOr<IdCounts> CountIdsIfPenalized(Worker& worker, const Table& rows, const Task& task,
                                             const Settings& settings, Progress& progress) {
  constexpr uint64_t kNoticeableSamples = 2'000'000;
  if (settings.penalty.weights == 0) return IdCounts();
  if (task.summary.samples > kNoticeableSamples) progress.Say("counting ids for --l2, in one pass over the data");
  return CountOverWorkers(worker, rows, task);
}

absl::Status SayWhatIsUnseen(const Task& task, const SparseTable& rows, Progress& progress) {
  if (!task.test_input || !task.schema) return absl::OkStatus();
  EMBER_ASSIGN_OR_RETURN(const auto warnings, WarnOfUnseenValues(*task.test_input, *task.schema, rows));
  for (const std::string& warning : warnings) progress.Say(warning);
  return absl::OkStatus();
}

absl::Status ScoreOverWorkers(Worker& worker, Passes& passes, Progress& progress, Report& report) {
  EMBER_ASSIGN_OR_RETURN(const Metrics own, passes.Test());
  EMBER_ASSIGN_OR_RETURN(const std::vector<double> sums, worker.Sum(own.sums()));
  Metrics all(report.loss);
  all.Merge(sums);
  report.score = all.Compute();

  EMBER_ASSIGN_OR_RETURN(const std::vector<double> present, worker.Sum(std::array{1.0}));
  if (present[0] < report.workers) {
    report.workers = static_cast<int>(present[0]);
    progress.Say(absl::StrFormat("warning: only %d of %d workers remain, and the others' samples are left out",
                                 report.workers, worker.world_size()));
  }
  return absl::OkStatus();
}

// Brings `report` up to date, and returns the time spent training.
absl::StatusOr<double> RunEpoch(int epoch, Worker& worker, Passes& passes, Progress& progress, Report& report) {
  const absl::Time start = absl::Now();
  progress.StartEpoch(epoch, report.settings.epochs, report.train_samples, start);
  EMBER_ASSIGN_OR_RETURN(const uint64_t trained, passes.Train(epoch, progress));
  // A sum is a barrier too: after it the servers hold all of this epoch, and after the next, everyone has scored it.
  EMBER_ASSIGN_OR_RETURN(const std::vector<double> samples, worker.Sum(std::array{static_cast<double>(trained)}));
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
  report.train_samples = static_cast<uint64_t>(samples[0]);
  EMBER_RETURN_IF_ERROR(ScoreOverWorkers(worker, passes, progress, report));
  progress.Say(absl::StrFormat("epoch %d/%d  %s  %s samples/s", epoch, report.settings.epochs,
                               FormatScore(report.score), ShortCount(samples[0] / seconds)));
  return seconds;
}

}  // namespace

absl::StatusOr<Report> RunJob(Worker& worker, Task task, const TrainOptions& options, Progress& progress) {
  for (const std::string& note : task.notes) progress.Say(note);
  EMBER_ASSIGN_OR_RETURN(const Settings settings, AgreeOnSettings(worker, options, task, progress));
  task.summary.drawn = std::vector<Sample>();
  Report report = {.settings = settings,
                   .loss = task.summary.objective.loss,
                   .mode = worker.mode(),
                   .workers = worker.world_size(),
                   .train_samples = task.summary.samples,
                   .best = task.best};
  progress.Say(DescribePlan(report, options));

  EMBER_ASSIGN_OR_RETURN(const ParameterStore store, ParameterStore::Open(worker, settings));
  EMBER_RETURN_IF_ERROR(worker.Barrier());
  int epochs_done = 0;
  if (!options.save.empty()) {
    EMBER_ASSIGN_OR_RETURN(epochs_done, Resume(worker, store.rows(), options.save, settings, task));
    // Everyone has read the stored description before it is replaced.
    EMBER_RETURN_IF_ERROR(worker.Barrier());
  }
  EMBER_ASSIGN_OR_RETURN(const IdCounts counts, CountIdsIfPenalized(worker, store.rows(), task, settings, progress));
  Passes passes(worker, store, task, settings, counts);
  const Description description{settings, task.summary.objective, task.summary.encoder, task.schema};
  if (worker.rank() == 0) EMBER_RETURN_IF_ERROR(StoreDescription(description, store.rows()));
  if (epochs_done > 0)
    progress.Say(absl::StrCat("resuming from checkpoint ", options.save, " after epoch ", epochs_done));
  if (epochs_done >= settings.epochs) EMBER_RETURN_IF_ERROR(ScoreOverWorkers(worker, passes, progress, report));
  double samples = 0;
  for (int epoch = epochs_done + 1; epoch <= settings.epochs; ++epoch) {
    EMBER_ASSIGN_OR_RETURN(const double seconds, RunEpoch(epoch, worker, passes, progress, report));
    report.seconds += seconds;
    samples += static_cast<double>(report.train_samples);
    report.samples_per_s = samples / report.seconds;
    if (epoch == epochs_done + 1 && worker.rank() == 0)
      EMBER_RETURN_IF_ERROR(SayWhatIsUnseen(task, store.rows(), progress));
    if (!options.save.empty()) EMBER_RETURN_IF_ERROR(SaveEpoch(worker, options.save, settings, task, epoch));
  }
  if (worker.rank() == 0 && !options.predict.empty()) {
    EMBER_ASSIGN_OR_RETURN(const uint64_t predicted, WritePredictions(store, description, *task.test, options.predict));
    if (!task.test_labeled()) report.score.samples = predicted;
  }
  return report;
}

}  // namespace emberps::train
