#include "common/row_sums.h"

#include "common/math/vector_ops.h"
#include "emberps_v1/rows.pb.h"

namespace emberps {
namespace {

// The positions from 0 on. Clang 16 cannot compile g++ 12's std::views::iota.
struct AllPositions {
  size_t size() const { return count; }
  size_t operator[](size_t i) const { return i; }

  size_t count;
};

}  // namespace

void RowSums::Add(std::span<const uint64_t> ids, std::span<const float> rows, std::span<const Tally> tallies) {
  AddEach(AllPositions{ids.size()}, ids, rows, tallies);
}

void RowSums::AddAt(std::span<const uint32_t> positions, std::span<const uint64_t> ids, std::span<const float> rows,
                    std::span<const Tally> tallies) {
  AddEach(positions, ids, rows, tallies);
}

template <class Positions>
void RowSums::AddEach(const Positions& positions, std::span<const uint64_t> ids, std::span<const float> rows,
                      std::span<const Tally> tallies) {
  // A string cannot grow without being filled. A little at a time, that happens in the CPU's nearest cache.
  constexpr size_t kGrowthFloats = 2048;
  const size_t dim = dim_;
  index_.Reserve(positions.size());
  // With room for the padded last row of a dense table, which comes in a call of its own.
  if (rows_.empty()) Reserve(positions.size() + 1);
  std::span<float> sums = ResizePacked<float>(rows_, index_.size() * dim);
  for (size_t i = 0; i < positions.size(); ++i) {
    const size_t position = positions[i];
    const size_t known = index_.size();
    const size_t number = index_.Insert(ids[position]);
    if (number < known) {
      AddSaturating(sums.subspan(number * dim, dim), rows.subspan(position * dim, dim));
    } else {
      if (number * dim == sums.size()) {
        sums = ResizePacked<float>(rows_, (number + std::min(kGrowthFloats / dim + 1, positions.size() - i)) * dim);
      }
      CopyRow(&rows[position * dim], dim, &sums[number * dim]);
      if (tallied_) tallies_.push_back({0, 0, 0});
    }
    if (tallied_) tallies_[number].Add(tallies.empty() ? Tally() : tallies[position]);
  }
  ResizePacked<float>(rows_, index_.size() * dim);
}

void RowSums::Divide(size_t divisor) {
  if (divisor > 1) emberps::Divide(ResizePacked<float>(rows_, rows().size()), static_cast<float>(divisor));
}

void RowSums::CopyTo(v1::RowBlock& block, size_t first, size_t count) const {
  AppendPacked(*block.mutable_ids(), ids().subspan(first, count));
  AppendPacked(*block.mutable_values(), rows().subspan(first * dim_, count * dim_));
  if (tallied_) AppendPacked(*block.mutable_counts(), tallies().subspan(first, count));
}

void RowSums::MoveTo(v1::RowBlock& block) {
  AppendPacked(*block.mutable_ids(), ids());
  block.set_values(std::move(rows_));
  if (tallied_) AppendPacked(*block.mutable_counts(), tallies());
  *this = RowSums(dim_, tallied_);
}

}  // namespace emberps
