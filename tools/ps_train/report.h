#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/ps_train/model/metrics.h"
#include "tools/ps_train/settings.h"

namespace emberps::train {

// The outcome of a job, over all its workers.
struct Report {
  Settings settings;
  Loss loss = Loss::kLogistic;
  std::string mode;
  // Those that finished the last epoch.
  int workers = 0;
  // In the last epoch.
  uint64_t train_samples = 0;
  // Spent training, without reading ahead of it or scoring.
  double seconds = 0;
  double samples_per_s = 0;
  Score score;
  // Known only for generated data.
  std::optional<Score> best;
};

// The outcome of predicting a file without training.
struct Prediction {
  std::string model;
  Loss loss = Loss::kLogistic;
  // Of a file with no labels, only the number of samples.
  Score score;
  double seconds = 0;
  std::vector<std::string> warnings;
};

// Such as "auc 0.8012  logloss 0.5391".
std::string FormatScore(const Score& score);

// These end with a newline.
std::string FormatText(const Report& report);
std::string FormatJson(const Report& report);
std::string FormatText(const Prediction& prediction);
std::string FormatJson(const Prediction& prediction);

}  // namespace emberps::train
