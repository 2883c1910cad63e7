// Compiled once for each SIMD target, hence Highway's toggling guard.
#if defined(EMBERPS_COMMON_MATH_ROW_EDIT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBERPS_COMMON_MATH_ROW_EDIT_INL_H_
#undef EMBERPS_COMMON_MATH_ROW_EDIT_INL_H_
#else
#define EMBERPS_COMMON_MATH_ROW_EDIT_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "common/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace emberps::HWY_NAMESPACE {

// An all-or-nothing change to a row. Overflow is rare, so the row is written in place in a single pass, and the old
// values go to `undo`, which is as long as the row. Every float of the row must be put exactly once.
class RowEdit {
 public:
  RowEdit(float* row, std::span<float> undo) : row_(row), undo_(undo) {}

  float Get(size_t i) const { return row_[i]; }

  void Put(size_t i, float value) {
    undo_[i] = row_[i];
    row_[i] = value;
    finite_ &= std::isfinite(value);
  }

  template <class D>
  hn::Vec<D> Get(D d, size_t i) const {
    return LoadU(d, row_ + i);
  }

  template <class D>
  void Put(D d, size_t i, hn::Vec<D> values) {
    StoreU(Get(d, i), d, undo_.data() + i);
    StoreU(values, d, row_ + i);
    finite_ &= AllTrue(d, IsFinite(values));
  }

  // Keeps the change if all of it is finite, and says whether it was.
  bool Commit() {
    if (HWY_UNLIKELY(!finite_)) std::copy(undo_.begin(), undo_.end(), row_);
    return finite_;
  }

 private:
  float* row_;
  std::span<float> undo_;
  bool finite_ = true;
};

}  // namespace emberps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
