#include "tools/ps_train/settings.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"

namespace emberps::train {
namespace {

constexpr size_t kDefaultDim = 8;

// The penalty keeps further epochs from overfitting, so their number is a matter of time: a fixed amount of work.
int DefaultEpochs(double samples, double features) {
  constexpr double kFeatureVisits = 4e7;
  return static_cast<int>(std::clamp(std::round(kFeatureVisits / (samples * features)), 1.0, double{kUsualEpochs}));
}

// As large as leaves each worker a thousand steps, which are ten rounds of GEO. Doubled epochs take no more steps.
size_t DefaultBatchSize(double sample_visits, int workers, bool doubled) {
  const double size = sample_visits / (1000.0 * std::max(workers, 4));
  return std::bit_floor(static_cast<size_t>(std::clamp(size, doubled ? 16.0 : 8.0, 1024.0)));
}

ModelShape ChooseShape(const TrainOptions& options, size_t fields) {
  ModelShape shape = {.dim = options.model == "lr" ? 0 : options.dim.value_or(kDefaultDim), .fields = fields};
  if (options.model == "deepfm") shape.hidden = options.hidden.empty() ? std::vector<size_t>{64, 32} : options.hidden;
  return shape;
}

// Features share the explaining of a label, so the more a sample has, the smaller each weight is expected to be.
Penalty ChoosePenalty(std::optional<double> l2, int epochs, Loss loss, double samples, double features) {
  const bool logistic = loss == Loss::kLogistic;
  // One pass hardly overfits, and needs no counting of ids before it.
  const double weights = l2.value_or(epochs == 1 ? 0 : features * (logistic ? 0.5 : 1.5));
  return {.weights = static_cast<float>(weights),
          .factors = static_cast<float>(weights * (logistic ? 0.8 : 0.4) / std::sqrt(features)),
          .rare_count = static_cast<float>(8 * features),
          .layers = static_cast<float>(20 * weights / features / std::sqrt(samples))};
}

}  // namespace

Settings ChooseSettings(const TrainOptions& options, const DataSummary& summary, size_t fields, int workers,
                        const std::optional<Tuning>& tuning) {
  const auto samples = static_cast<double>(summary.samples);
  const double features = std::max(summary.features_per_sample, 2.0);

  Settings settings = {.model = options.model, .shape = ChooseShape(options, fields), .value_type = options.value_type};
  settings.epochs = options.epochs.value_or(tuning ? tuning->epochs : DefaultEpochs(samples, features));
  const bool doubled = !options.epochs && settings.epochs > kUsualEpochs;
  settings.batch_size = options.batch_size.value_or(DefaultBatchSize(samples * settings.epochs, workers, doubled));
  // All of a sample's features move its output at once.
  settings.lr = options.lr.value_or(tuning ? tuning->lr : 0.4 / std::sqrt(features));
  settings.tuned = tuning.has_value();
  settings.anneals = tuning && options.may_anneal();
  // A row's factors start as long, and move as fast, whatever their number.
  const double spread = std::sqrt(static_cast<double>(std::max<size_t>(settings.shape.dim, 1)) / kDefaultDim);
  settings.factor_scale = static_cast<float>(0.5 / spread);
  settings.factor_gradient_scale = static_cast<float>(2 * spread);
  settings.penalty = ChoosePenalty(options.l2, settings.epochs, summary.objective.loss, samples, features);
  if (tuning) settings.penalty.weights = static_cast<float>(tuning->l2);
  if (tuning && !tuning->pairs) settings.penalty.rare_count = std::numeric_limits<float>::infinity();
  return settings;
}

// Every thread holds the layers, and a batch's activations.
absl::Status CheckSize(const Settings& settings, const DataSummary& summary) {
  constexpr double kMostValues = 0x1p28;
  const auto batch_size = static_cast<double>(settings.batch_size);
  double values =
      batch_size * std::max(summary.features_per_sample, 2.0) * static_cast<double>(settings.shape.row_size());
  size_t inputs = settings.shape.fields * settings.shape.dim;
  for (const size_t width : settings.shape.hidden) {
    values += (batch_size + static_cast<double>(width)) * static_cast<double>(inputs + width);
    inputs = width;
  }
  if (values <= kMostValues) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("one step could need ", std::ceil(values / kMostValues),
                                                 " GiB of values; lower --batch_size, --dim or --hidden"));
}

}  // namespace emberps::train
