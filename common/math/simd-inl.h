// Compiled once for each SIMD target, hence Highway's toggling guard.
#if defined(EMBERPS_COMMON_MATH_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBERPS_COMMON_MATH_SIMD_INL_H_
#undef EMBERPS_COMMON_MATH_SIMD_INL_H_
#else
#define EMBERPS_COMMON_MATH_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace emberps::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Covers [0, size) by calls of `body(d, i)`, each for the `Lanes(d)` floats from `i` on. The tail takes narrower
// vectors, so no memory beyond `size` is touched. Bodies keep to exactly rounded operations within a lane: the width of
// the vectors then has no effect on the result.
template <class Body>
HWY_INLINE void ForEachVector(size_t size, const Body& body) {
  const hn::ScalableTag<float> wide;
  const hn::CappedTag<float, 4> narrow;
  const hn::CappedTag<float, 1> single;
  size_t i = 0;
  for (; i + Lanes(wide) <= size; i += Lanes(wide)) body(wide, i);
  if constexpr (MaxLanes(wide) > MaxLanes(narrow)) {
    for (; i + Lanes(narrow) <= size; i += Lanes(narrow)) body(narrow, i);
  }
  for (; i < size; ++i) body(single, i);
}

}  // namespace emberps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
