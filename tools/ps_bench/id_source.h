#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>

#include "absl/random/zipf_distribution.h"

namespace emberps {

// Draws the ids of a table's rows: uniformly, or with Zipf's law if its exponent is above 1.
class IdSource {
 public:
  IdSource(uint64_t rows, double zipf, uint64_t seed) : random_(seed), uniform_(0, rows - 1) { SetZipf(zipf); }

  void SetZipf(double zipf) {
    zipf_.reset();
    if (zipf > 1) zipf_.emplace(uniform_.max(), zipf);
  }

  // A bijection, so that the ids are distinct and look random.
  static uint64_t IdOf(uint64_t row) {
    const uint64_t spread = (row + 1) * 0xa0761d6478bd642f;
    return (spread ^ (spread >> 29)) * 0xe7037ed1a0b428db;
  }

  void Draw(std::span<uint64_t> ids) {
    for (uint64_t& id : ids) id = IdOf(zipf_ ? (*zipf_)(random_) : uniform_(random_));
  }

 private:
  std::mt19937_64 random_;
  std::uniform_int_distribution<uint64_t> uniform_;
  std::optional<absl::zipf_distribution<uint64_t>> zipf_;
};

}  // namespace emberps
