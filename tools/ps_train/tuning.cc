#include "tools/ps_train/tuning.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/ps_train/rehearsal.h"

namespace emberps::train {
namespace {

// A rate that falls may start this many times as high as one that does not.
constexpr double kAnnealedRate = 4;

constexpr double kManyFrequentIds = 8;

// What a change must gain to be taken: a part of the loss, and so many standard errors of the gain.
struct Hurdle {
  double part = 3e-4;
  double errors = 0;
};
constexpr Hurdle kWorthTwiceTheEpochs = {.part = 1e-3};
// Factors can fit noise, and bins more so.
constexpr Hurdle kForFactors = {.errors = 2};
constexpr Hurdle kForBins = {.errors = 3};

bool Clears(Hurdle hurdle, const std::vector<double>& losses, const std::vector<double>& before) {
  const double total = std::accumulate(before.begin(), before.end(), 0.0);
  const double gain = total - std::accumulate(losses.begin(), losses.end(), 0.0);
  double squares = 0;
  for (size_t i = 0; i < losses.size(); ++i) squares += (losses[i] - before[i]) * (losses[i] - before[i]);
  return gain > hurdle.part * total && gain > hurdle.errors * std::sqrt(squares);
}

TrainOptions WithoutEpochs(TrainOptions options) {
  options.epochs.reset();
  return options;
}

// Changes one setting of a linear model at a time, for as long as the held-out loss falls. Then it tries the factors.
class Search {
 public:
  Search(const TrainOptions& options, const DataSummary& summary, size_t fields)
      : options_(options),
        summary_(summary),
        fields_(fields),
        usual_(ChooseSettings(WithoutEpochs(options), summary, fields, 1)) {}

  Tuning Run() {
    const double lr = usual_.lr * (options_.may_anneal() ? kAnnealedRate : 1);
    // What bins and factors cannot learn from a part of the data, they may from all of it. Layers are not rehearsed.
    const bool whole = 2 * summary_.drawn.size() >= summary_.samples;
    const bool may_simplify = whole && usual_.shape.hidden.empty();
    const bool tries_bins = may_simplify && summary_.encoder.has_bins();
    // Where the time is long already, fewer epochs make up for the rehearsal.
    const int epochs = whole ? usual_.epochs : usual_.epochs * 3 / 4;
    best_ = {.l2 = std::sqrt(usual_.penalty.weights),
             .lr = lr,
             .epochs = epochs,
             .emphasis = {.bins = tries_bins ? 0.0F : 1.0F},
             .pairs = false};
    losses_ = Losses(best_);

    if (may_simplify && summary_.encoder.frequent_per_sample() >= kManyFrequentIds) TryDamping();
    Descend(&Tuning::l2, 3, 6);
    if (tries_bins && Try([](Tuning& tuning) { tuning.emphasis.bins = 0.25F; }, kForBins)) {
      Try([](Tuning& tuning) { tuning.emphasis.bins = 1; });
    }
    if (!options_.lr && whole) Descend(&Tuning::lr, 3, 2);
    if (!options_.epochs && epochs == kUsualEpochs)
      Try([](Tuning& tuning) { tuning.epochs *= 2; }, kWorthTwiceTheEpochs);
    Descend(&Tuning::l2, 1.7, 3);

    // Factors start small, and need the full rate and every feature to grow.
    const auto pair = [&](Tuning& tuning) { tuning = {.l2 = tuning.l2, .lr = lr, .epochs = tuning.epochs}; };
    if (!may_simplify) pair(best_);
    if (may_simplify && usual_.shape.dim > 0) Try(pair, kForFactors);
    return best_;
  }

 private:
  std::vector<double> Losses(const Tuning& tuning) {
    if (!rehearsal_ || tuning.emphasis != emphasis_) {
      constexpr double kValuesOfAllFolds = 5e5;
      constexpr size_t kFewestBatches = 50;
      const size_t samples = summary_.drawn.size();
      const double values = static_cast<double>(samples) * (summary_.features_per_sample + 1);
      const auto folds = static_cast<size_t>(std::clamp<double>(kValuesOfAllFolds / values, 1, Rehearsal::kParts));
      emphasis_ = tuning.emphasis;
      rehearsal_.emplace(summary_.drawn, summary_.encoder.With(emphasis_), summary_.objective,
                         std::clamp<size_t>(samples / kFewestBatches, 1, usual_.batch_size), folds);
    }
    // More factors than the default would cost time and memory, and are scaled to act alike.
    TrainOptions options = options_;
    options.dim.reset();
    Settings settings = ChooseSettings(options, summary_, fields_, 1, tuning);
    settings.epochs = tuning.epochs;
    settings.shape = {.dim = tuning.pairs ? settings.shape.dim : 0};
    return rehearsal_->Run(settings);
  }

  bool Try(absl::FunctionRef<void(Tuning&)> change, Hurdle hurdle = {}) {
    Tuning tuning = best_;
    change(tuning);
    std::vector<double> losses = Losses(tuning);
    if (!Clears(hurdle, losses, losses_)) return false;
    best_ = tuning;
    losses_ = std::move(losses);
    return true;
  }

  // Damped ids leave room for a higher rate, as fewer features would.
  void TryDamping() {
    const double features = summary_.features_per_sample;
    const double frequent = summary_.encoder.frequent_per_sample();
    const double lr = best_.lr;
    for (const float value : {0.25F, 0.05F}) {
      Try([&](Tuning& tuning) {
        tuning.emphasis.frequent = value;
        if (!options_.lr)
          tuning.lr = lr * std::sqrt(features / std::max(features - frequent * (1 - value * value), 2.0));
      });
    }
  }

  void Descend(double Tuning::* setting, double factor, int most_steps) {
    for (const double step : {factor, 1 / factor}) {
      int steps = 0;
      while (steps < most_steps && Try([&](Tuning& tuning) { tuning.*setting *= step; })) ++steps;
      if (steps > 0) return;
    }
  }

  const TrainOptions& options_;
  const DataSummary& summary_;
  const size_t fields_;
  // By the rules of thumb.
  const Settings usual_;
  std::optional<Rehearsal> rehearsal_;
  // That of `rehearsal_`.
  Encoder::Emphasis emphasis_;
  Tuning best_;
  std::vector<double> losses_;
};

}  // namespace

bool ShouldTune(const TrainOptions& options, const DataSummary& summary, size_t fields) {
  constexpr size_t kFewestSamples = 50;
  const bool small = ChooseSettings(WithoutEpochs(options), summary, fields, 1).epochs > 2;
  return small && !options.l2 && options.epochs != 1 && summary.drawn.size() >= kFewestSamples;
}

Tuning Tune(const TrainOptions& options, const DataSummary& summary, size_t fields) {
  return Search(options, summary, fields).Run();
}

std::vector<double> ToValues(const Tuning& tuning) {
  return {tuning.l2,
          tuning.lr,
          static_cast<double>(tuning.epochs),
          tuning.emphasis.bins,
          tuning.emphasis.frequent,
          tuning.pairs ? 1.0 : 0.0};
}

Tuning TuningOf(std::span<const double> values) {
  return {values[0],
          values[1],
          static_cast<int>(values[2]),
          {static_cast<float>(values[3]), static_cast<float>(values[4])},
          values[5] > 0};
}

std::string Describe(const Tuning& tuning, const Settings& settings, const Encoder& encoder) {
  return absl::StrCat(
      absl::StrFormat("settings: chosen on held-out training samples: a penalty of %.3g on weights, and %d epochs at a "
                      "rate %s %.3g",
                      tuning.l2, settings.epochs, settings.anneals ? "that falls from" : "of", settings.lr),
      settings.shape.dim > 0 && !tuning.pairs ? "; pairs of features gain nothing, so the factors do not learn" : "",
      encoder.has_bins() && tuning.emphasis.bins == 0 ? "; numeric columns need no bins" : "");
}

}  // namespace emberps::train
