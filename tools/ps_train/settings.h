// What the user asked for, and how the rest is chosen from the data.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "emberps/table_spec.h"
#include "tools/ps_train/data/summary.h"
#include "tools/ps_train/model/model.h"
#include "tools/ps_train/model/penalty.h"

namespace emberps::train {

struct TrainOptions {
  // "lr", "fm" or "deepfm".
  std::string model = "fm";
  std::optional<size_t> dim;
  std::vector<size_t> hidden;
  std::optional<int> epochs;
  std::optional<size_t> batch_size;
  std::optional<double> lr;
  std::optional<double> l2;
  ValueType value_type = ValueType::kFloat32;
  // The name of a checkpoint, or empty.
  std::string save;
  // The file for the predictions, or empty.
  std::string predict;
  // Whether several workers' changes are averaged, as in GEO.
  bool averaged = false;

  // Whether the rate may fall from epoch to epoch. It stays fixed if --lr is given, or --epochs, which a resumed run
  // may raise. Averaged changes overshoot at a high rate, and lag at a low one.
  bool may_anneal() const { return !lr && !epochs && !averaged; }
};

struct Settings {
  std::string model;
  ModelShape shape;
  int epochs = 1;
  size_t batch_size = 1;
  // Adagrad's, on the summed loss.
  double lr = 0;
  // Whether a rehearsal chose some of the settings.
  bool tuned = false;
  // Whether `lr` is only the first epoch's rate.
  bool anneals = false;
  // Rows hold their factors divided by `factor_scale`, and the factors' gradients are multiplied by
  // `factor_gradient_scale` before a push. That gives the factors a rate and an initial accumulator of their own within
  // one table.
  float factor_scale = 1;
  float factor_gradient_scale = 1;
  Penalty penalty;
  ValueType value_type = ValueType::kFloat32;

  // The learning rate of an epoch, counted from 1. A falling rate gets far early, and leaves little of the last
  // batches' noise.
  double RateOf(int epoch) const { return anneals ? lr * (epochs + 1 - epoch) / epochs : lr; }
};

// What held-out training samples have chosen in place of the rules of thumb.
struct Tuning {
  // The penalty on weights alone.
  double l2 = 0;
  double lr = 0;
  int epochs = 0;
  Encoder::Emphasis emphasis;
  // Whether the factors learn.
  bool pairs = true;
};

// What a small input gets, unless tuning doubles it.
inline constexpr int kUsualEpochs = 10;

// Adagrad's sum of squares starts here. From 0, the first step would be as large for the faintest gradient as for the
// strongest.
inline constexpr double kInitialAccumulator = 1;
// Rows start uniform within this of 0.
inline constexpr double kInitialScale = 0.03;

// Fills in what the options leave open, the same way on every worker. Their values must be in range.
Settings ChooseSettings(const TrainOptions& options, const DataSummary& summary, size_t fields, int workers,
                        const std::optional<Tuning>& tuning = std::nullopt);

// An error if one step would need too much memory.
absl::Status CheckSize(const Settings& settings, const DataSummary& summary);

}  // namespace emberps::train
