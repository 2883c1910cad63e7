#pragma once

#include <cstdint>
#include <span>

namespace emberps {
namespace v1 {
class TableSpec;
}

// The weights of a row that is not stored: a pure function of the table's name, its seed and the id, and the same to
// the bit on every CPU. Journals are replayed through it, so its values may never change. Immutable.
class RowInitializer {
 public:
  // `spec` has passed ValidateSpec.
  explicit RowInitializer(const v1::TableSpec& spec);

  void Fill(uint64_t id, std::span<float> weights) const;

 private:
  enum class Distribution { kZeros, kUniform, kNormal };

  Distribution distribution_ = Distribution::kZeros;
  float scale_ = 0;
  uint64_t table_key_ = 0;
};

}  // namespace emberps
