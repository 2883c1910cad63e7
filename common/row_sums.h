#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/id_index.h"
#include "common/packed.h"
#include "common/tally.h"

namespace emberps {
namespace v1 {
class RowBlock;
}

// Rows of floats summed by id, in the order in which they were added, so that the same input gives the same bits. The
// sums lie as a message holds them, so that they need no further copy.
class RowSums {
 public:
  RowSums(size_t dim, bool tallied) : dim_(dim), tallied_(tallied) {}

  // Makes room for that many sums in all, so that they need not move as they are added.
  void Reserve(size_t count) { rows_.reserve(count * dim_ * sizeof(float)); }

  // `rows` holds one finite row per id. The sums stay finite. `tallies` has one per id, or none for the default.
  void Add(std::span<const uint64_t> ids, std::span<const float> rows, std::span<const Tally> tallies = {});
  // The same for only the ids at `positions`.
  void AddAt(std::span<const uint32_t> positions, std::span<const uint64_t> ids, std::span<const float> rows,
             std::span<const Tally> tallies);
  // Leaves the tallies alone.
  void Divide(size_t divisor);

  std::span<const uint64_t> ids() const { return index_.ids(); }
  // One row for each of ids().
  std::span<const float> rows() const { return Unpacked<float>(rows_); }
  // One for each of ids() if it is tallied, and otherwise none.
  std::span<const Tally> tallies() const { return tallies_; }

  // Appends to the block the ids, values and counts of `count` sums from number `first` on.
  void CopyTo(v1::RowBlock& block, size_t first, size_t count) const;
  // Gives all the sums to a block that has none. This object is then empty.
  void MoveTo(v1::RowBlock& block);

 private:
  template <class Positions>
  void AddEach(const Positions& positions, std::span<const uint64_t> ids, std::span<const float> rows,
               std::span<const Tally> tallies);

  size_t dim_;
  bool tallied_;
  IdIndex index_;
  std::string rows_;
  std::vector<Tally> tallies_;
};

}  // namespace emberps
