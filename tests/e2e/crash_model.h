#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace emberps {

// What a table under SGD with zero initial weights must hold. It shares no code with the product. Rows are numbered
// from 0, and a dense table is one row.
class ModelTable {
 public:
  ModelTable(size_t rows, size_t dim, float momentum, int admit_count = 1)
      : dim_(dim),
        momentum_(momentum),
        admit_count_(admit_count),
        weights_(rows * dim),
        velocities_(rows * dim),
        stored_(rows),
        occurrences_(rows),
        shows_(rows) {}

  void Push(size_t row, std::span<const float> gradient) {
    shows_[row] += 1;
    if (++occurrences_[row] < admit_count_ && !stored_[row]) return;
    stored_[row] = true;
    float* weight = &weights_[row * dim_];
    float* velocity = &velocities_[row * dim_];
    for (const float value : gradient) {
      *velocity = momentum_ * *velocity + value;
      *weight++ -= lr * *velocity++;
    }
  }

  void Assign(size_t row, std::span<const float> values) {
    stored_[row] = true;
    for (size_t i = 0; i < dim_; ++i) {
      weights_[row * dim_ + i] = values[i];
      velocities_[row * dim_ + i] = 0;
    }
  }

  void Remove(size_t row) {
    Assign(row, std::vector<float>(dim_));
    stored_[row] = false;
    occurrences_[row] = 0;
    shows_[row] = 0;
  }

  // Halves the shows, and removes the rows that are left with less than one.
  void Shrink() {
    for (size_t row = 0; row < rows(); ++row) {
      shows_[row] /= 2;
      if (shows_[row] < 1) Remove(row);
    }
  }

  size_t rows() const { return stored_.size(); }
  size_t dim() const { return dim_; }
  float momentum() const { return momentum_; }
  int admit_count() const { return admit_count_; }
  bool stored(size_t row) const { return stored_[row]; }
  std::span<const float> weights(size_t row) const { return std::span(weights_).subspan(row * dim_, dim_); }

  float lr = 1;

 private:
  size_t dim_;
  float momentum_;
  int admit_count_;
  std::vector<float> weights_;
  std::vector<float> velocities_;
  std::vector<bool> stored_;
  std::vector<int> occurrences_;
  std::vector<float> shows_;
};

}  // namespace emberps
