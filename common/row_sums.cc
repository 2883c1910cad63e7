#include "common/row_sums.h"

#include "common/math/vector_ops.h"

namespace emberps {

void RowSums::Add(std::span<const uint64_t> ids, std::span<const float> rows, std::span<const Tally> tallies) {
  index_.Reserve(ids.size());
  // With room for the padded last row of a dense table, which comes in a call of its own.
  if (rows_.empty()) rows_.reserve(rows.size() + dim_);
  // Runs of new ids, the common case, are copied at once.
  size_t run_start = 0;
  const auto copy_run = [&](size_t end) {
    const std::span<const float> run = rows.subspan(run_start * dim_, (end - run_start) * dim_);
    rows_.insert(rows_.end(), run.begin(), run.end());
    run_start = end + 1;
  };
  for (size_t i = 0; i < ids.size(); ++i) {
    const size_t known = index_.size();
    const size_t number = index_.Insert(ids[i]);
    if (number == known) continue;
    copy_run(i);
    AddSaturating(std::span(rows_).subspan(number * dim_, dim_), rows.subspan(i * dim_, dim_));
  }
  copy_run(ids.size());
  if (!tallied_) return;
  tallies_.resize(index_.size(), Tally{0, 0, 0});
  for (size_t i = 0; i < ids.size(); ++i) tallies_[index_.Insert(ids[i])].Add(tallies.empty() ? Tally() : tallies[i]);
}

void RowSums::Divide(size_t divisor) {
  if (divisor > 1) emberps::Divide(rows_, static_cast<float>(divisor));
}

}  // namespace emberps
