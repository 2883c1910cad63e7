#include "common/math/optimizer.h"

#include <algorithm>
#include <vector>

#include "absl/container/fixed_array.h"
#include "common/math/vector_ops.h"
#include "emberps_v1/table.pb.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/math/optimizer.cc"
#include <hwy/foreach_target.h>

#include "common/math/update_rules-inl.h"

HWY_BEFORE_NAMESPACE();
namespace emberps::HWY_NAMESPACE {
namespace {

// Far enough to hide a trip to memory behind the updates in between.
constexpr size_t kRowsAhead = 12;

// Asks for the start of a run of floats. The CPU's own prefetcher follows longer runs.
HWY_INLINE void Prefetch(const float* values, size_t size) {
  constexpr size_t kFloatsPerLine = 16;
  const size_t last = std::min(size, 8 * kFloatsPerLine) - 1;
  for (size_t i = 0; i < last; i += kFloatsPerLine) __builtin_prefetch(values + i);
  __builtin_prefetch(values + last);
}

// `rule` is a copy so that the compiler knows that writing a row cannot change it.
template <class Rule>
HWY_FLATTEN size_t ApplyToRows(const Rule rule, size_t dim, std::span<float* const> rows,
                               std::span<const float* const> gradients, std::span<float> undo) {
  size_t skipped = 0;
  size_t ahead = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    for (; ahead < std::min(i + kRowsAhead, rows.size()); ++ahead) {
      Prefetch(rows[ahead], undo.size());
      Prefetch(gradients[ahead], dim);
    }
    RowEdit edit(rows[i], undo);
    rule.Apply(gradients[i], edit);
    if (!edit.Commit()) ++skipped;
  }
  return skipped;
}

size_t UpdateRows(const v1::TableSpec& spec, size_t dim, double lr, std::span<float* const> rows,
                  std::span<const float* const> gradients, std::span<float> undo) {
  return WithRule(spec, dim, lr,
                  [&](const auto& rule) HWY_ATTR { return ApplyToRows(rule, dim, rows, gradients, undo); });
}

}  // namespace
}  // namespace emberps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace emberps {

HWY_EXPORT(UpdateRows);

RowOptimizer::RowOptimizer(const v1::TableSpec& spec, size_t dim)
    : spec_(std::make_shared<v1::TableSpec>(spec)), dim_(dim) {
  HWY_STATIC_DISPATCH(WithRule)
  (spec, dim, /*lr=*/0, [this](const auto& rule) {
    state_floats_ = rule.state_floats();
    initial_state_ = rule.initial_state();
  });
}

void RowOptimizer::InitState(float* row) const { std::fill_n(row + dim_, state_floats_, initial_state_); }

bool RowOptimizer::IsValidState(std::span<const float> states) const {
  const bool has_moments = spec_->has_adam() || spec_->has_adamw();
  const bool has_signed_part = spec_->has_sgd() || has_moments || spec_->has_ftrl();
  const size_t first_digit = has_moments ? 2 * dim_ : state_floats_;
  const size_t first_unsigned = has_signed_part ? dim_ : 0;
  // A restore checks every row, so these loops have no branch and no division.
  bool invalid = false;
  for (size_t row = 0; row < states.size(); row += state_floats_) {
    const size_t end = std::min(row + state_floats_, states.size());
    for (size_t i = row + first_unsigned; i < end; ++i) invalid |= states[i] < 0;
    for (size_t i = row + first_digit; i < end; ++i) invalid |= states[i] >= 0x1p24F;
  }
  return !invalid && AllFinite(states);
}

size_t RowOptimizer::Update(double lr, std::span<float* const> rows, std::span<const float* const> gradients,
                            std::span<const Tally> tallies) const {
  std::vector<float> means;
  std::vector<const float*> averaged;
  if (spec_->average_occurrences() && !tallies.empty()) {
    means.resize(rows.size() * dim_);
    for (size_t i = 0; i < rows.size(); ++i) {
      std::copy_n(gradients[i], dim_, &means[i * dim_]);
      Divide({&means[i * dim_], dim_}, std::max(tallies[i].occurrences, 1.0F));
      averaged.push_back(&means[i * dim_]);
    }
    gradients = averaged;
  }
  absl::FixedArray<float, 512> undo(dim_ + state_floats_);
  const size_t skipped =
      HWY_DYNAMIC_DISPATCH(UpdateRows)(*spec_, dim_, lr, rows, gradients, {undo.data(), undo.size()});
  if (spec_->has_min_weight() || spec_->has_max_weight()) {
    for (float* row : rows) Clamp(row);
  }
  return skipped;
}

void RowOptimizer::Clamp(float* row) const {
  const auto least = static_cast<float>(spec_->min_weight());
  const auto most = static_cast<float>(spec_->max_weight());
  for (size_t i = 0; i < dim_; ++i) row[i] = std::clamp(row[i], least, most);
}

}  // namespace emberps
#endif
