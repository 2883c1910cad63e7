#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/id_index.h"
#include "common/tally.h"

namespace emberps {

// Rows of floats summed by id, in the order in which they were added, so that the same input gives the same bits.
class RowSums {
 public:
  RowSums(size_t dim, bool tallied) : dim_(dim), tallied_(tallied) {}

  // `rows` holds one finite row per id. The sums stay finite. `tallies` has one per id, or none for the default.
  void Add(std::span<const uint64_t> ids, std::span<const float> rows, std::span<const Tally> tallies = {});
  // Leaves the tallies alone.
  void Divide(size_t divisor);

  size_t dim() const { return dim_; }
  std::span<const uint64_t> ids() const { return index_.ids(); }
  // One row for each of ids().
  std::span<const float> rows() const { return rows_; }
  // One for each of ids() if it is tallied, and otherwise none.
  std::span<const Tally> tallies() const { return tallies_; }

 private:
  size_t dim_;
  bool tallied_;
  IdIndex index_;
  std::vector<float> rows_;
  std::vector<Tally> tallies_;
};

}  // namespace emberps
