#include "tools/ps_train/rehearsal.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/container/flat_hash_map.h"

namespace emberps::train {

// Does what ParameterStore and the servers' Adagrad do together.
class Rehearsal::Table {
 public:
  Table(size_t rows, const Settings& settings)
      : settings_(settings),
        size_(settings.shape.row_size()),
        values_(rows * size_),
        squares_(rows * size_, kInitialAccumulator),
        trained_(rows) {
    for (size_t i = 0; i < values_.size(); ++i) {
      const double uniform = static_cast<double>(FeatureId(i / size_, i % size_) >> 11) * 0x1p-52 - 1;
      values_[i] = static_cast<float>(kInitialScale * uniform);
    }
  }

  // A lookup gives zeros for a row that training has not met.
  void Read(std::span<const uint32_t> rows, bool lookup, std::vector<float>& out) const {
    out.resize(rows.size() * size_);
    for (size_t i = 0; i < rows.size(); ++i) {
      const float* row = &values_[rows[i] * size_];
      const float scale = lookup && trained_[rows[i]] == 0 ? 0 : 1;
      out[i * size_] = scale * row[0];
      for (size_t k = 1; k < size_; ++k) out[i * size_ + k] = scale * settings_.factor_scale * row[k];
    }
  }

  void Update(std::span<const uint32_t> rows, std::span<const float> gradients, float lr) {
    for (size_t i = 0; i < rows.size(); ++i) {
      trained_[rows[i]] = 1;
      for (size_t k = 0, at = rows[i] * size_; k < size_; ++k, ++at) {
        const float gradient = gradients[i * size_ + k] * (k == 0 ? 1 : settings_.factor_gradient_scale);
        squares_[at] += gradient * gradient;
        values_[at] -= lr * gradient / std::sqrt(squares_[at]);
      }
    }
  }

 private:
  const Settings& settings_;
  size_t size_;
  std::vector<float> values_;
  std::vector<float> squares_;
  std::vector<uint8_t> trained_;
};

Rehearsal::Rehearsal(std::span<const Sample> samples, const Encoder& encoder, const Objective& objective,
                     size_t batch_size, size_t folds)
    : objective_(objective) {
  absl::flat_hash_map<uint64_t, uint32_t> numbers;
  Batch batch;
  for (size_t first = 0; first < samples.size(); first += batch_size) {
    batch.Clear();
    for (const Sample& sample : samples.subspan(first, std::min(batch_size, samples.size() - first)))
      batch.Add(sample, encoder);
    Step& step = steps_.emplace_back(Step{.batch = batch});
    for (const uint64_t id : batch.ids()) step.rows.push_back(numbers.try_emplace(id, numbers.size()).first->second);
  }
  rows_ = numbers.size();
  counts_.assign(folds, IdCounts(4 * static_cast<double>(rows_)));
  for (size_t fold = 0; fold < folds; ++fold) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (i % kParts != fold) counts_[fold].Add(steps_[i].batch);
    }
  }
}

std::vector<double> Rehearsal::Run(const Settings& settings) const {
  std::vector<double> losses;
  for (size_t fold = 0; fold < counts_.size(); ++fold) RunFold(settings, fold, losses);
  return losses;
}

void Rehearsal::RunFold(const Settings& settings, size_t fold, std::vector<double>& losses) const {
  std::vector<const Step*> kept;
  std::vector<const Step*> held_out;
  for (size_t i = 0; i < steps_.size(); ++i) (i % kParts == fold ? held_out : kept).push_back(&steps_[i]);
  Table table(rows_, settings);
  Model model(settings.shape);
  Parameters parameters;
  Parameters gradients;
  std::vector<float> output_gradients;
  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    const auto lr = static_cast<float>(settings.RateOf(epoch));
    std::ranges::shuffle(kept, std::mt19937_64(epoch));
    for (const Step* step : kept) {
      table.Read(step->rows, /*lookup=*/false, parameters.rows);
      LossGradients(objective_, step->batch, model.Forward(step->batch, parameters), output_gradients);
      model.Backward(step->batch, parameters, output_gradients, gradients);
      settings.penalty.Apply(step->batch, counts_[fold], {}, parameters, gradients);
      table.Update(step->rows, gradients.rows, lr);
    }
  }
  for (const Step* step : held_out) {
    table.Read(step->rows, /*lookup=*/true, parameters.rows);
    const std::span<const float> outputs = model.Forward(step->batch, parameters);
    double& loss = losses.emplace_back();
    for (size_t i = 0; i < outputs.size(); ++i)
      loss += step->batch.weight(i) * objective_.LossOf(outputs[i], step->batch.label(i));
  }
}

}  // namespace emberps::train
