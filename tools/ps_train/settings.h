// What the user asked for, and how the rest is chosen from the data.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "emberps/table_spec.h"
#include "tools/ps_train/data/summary.h"
#include "tools/ps_train/model/model.h"
#include "tools/ps_train/model/penalty.h"

namespace emberps::train {

// In the order of ValueType.
inline constexpr std::array<absl::string_view, 3> kValueTypeNames = {"fp32", "fp16", "bf16"};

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
};

struct Settings {
  std::string model;
  ModelShape shape;
  int epochs = 1;
  size_t batch_size = 1;
  // Adagrad's, on the summed loss.
  double lr = 0;
  // Rows hold their factors divided by the first, and the factors' gradients are pushed times the second. That gives
  // the factors a rate and an initial accumulator of their own within one table.
  float factor_scale = 1;
  float factor_gradient_scale = 1;
  Penalty penalty;
  ValueType value_type = ValueType::kFloat32;
};

// Fills in what the options leave open, the same way on every worker. Their values must be in range.
absl::StatusOr<Settings> ChooseSettings(const TrainOptions& options, const DataSummary& summary, size_t fields,
                                        int workers);

}  // namespace emberps::train
