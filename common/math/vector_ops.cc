#include "common/math/vector_ops.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/math/vector_ops.cc"
#include <hwy/foreach_target.h>

#include "common/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace emberps::HWY_NAMESPACE {
namespace {

HWY_FLATTEN bool AllFiniteKernel(std::span<const float> values) {
  bool finite = true;
  ForEachVector(values.size(),
                [&](auto d, size_t i) HWY_ATTR { finite &= AllTrue(d, IsFinite(LoadU(d, &values[i]))); });
  return finite;
}

HWY_FLATTEN void AddSaturatingKernel(std::span<float> sum, std::span<const float> addend) {
  ForEachVector(sum.size(), [&](auto d, size_t i) HWY_ATTR {
    const auto largest = Set(d, std::numeric_limits<float>::max());
    StoreU(Clamp(Add(LoadU(d, &sum[i]), LoadU(d, &addend[i])), Neg(largest), largest), d, &sum[i]);
  });
}

HWY_FLATTEN void AddRowsKernel(std::span<float> sum, std::span<const float> rows, std::span<const float> factors) {
  ForEachVector(sum.size(), [&](auto d, size_t i) HWY_ATTR {
    auto total = LoadU(d, &sum[i]);
    for (size_t row = 0, at = i; at < rows.size(); ++row, at += sum.size()) {
      total = Add(total, Mul(Set(d, factors.empty() ? 1 : factors[row]), LoadU(d, &rows[at])));
    }
    StoreU(total, d, &sum[i]);
  });
}

HWY_FLATTEN void ScatterAddKernel(std::span<float> sums, std::span<const uint64_t> indices,
                                  std::span<const float> rows) {
  if (rows.empty()) return;
  const size_t dim = rows.size() / indices.size();
  const size_t count = sums.size() / dim;
  for (size_t row = 0; row < indices.size(); ++row) {
    if (indices[row] >= count) continue;
    float* sum = &sums[indices[row] * dim];
    const float* added = &rows[row * dim];
    ForEachVector(dim,
                  [&](auto d, size_t i) HWY_ATTR { StoreU(Add(LoadU(d, sum + i), LoadU(d, added + i)), d, sum + i); });
  }
}

HWY_FLATTEN void DivideKernel(std::span<float> values, float divisor) {
  ForEachVector(values.size(),
                [&](auto d, size_t i) HWY_ATTR { StoreU(Div(LoadU(d, &values[i]), Set(d, divisor)), d, &values[i]); });
}

HWY_FLATTEN bool AddIfFiniteKernel(std::span<float> values, std::span<const float> delta) {
  const auto sum = [&](auto d, size_t i) HWY_ATTR { return Add(LoadU(d, &values[i]), LoadU(d, &delta[i])); };
  bool finite = true;
  ForEachVector(values.size(), [&](auto d, size_t i) HWY_ATTR { finite &= AllTrue(d, IsFinite(sum(d, i))); });
  if (!finite) return false;
  ForEachVector(values.size(), [&](auto d, size_t i) HWY_ATTR { StoreU(sum(d, i), d, &values[i]); });
  return true;
}

}  // namespace
}  // namespace emberps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace emberps {

HWY_EXPORT(AllFiniteKernel);
HWY_EXPORT(AddSaturatingKernel);
HWY_EXPORT(AddRowsKernel);
HWY_EXPORT(ScatterAddKernel);
HWY_EXPORT(DivideKernel);
HWY_EXPORT(AddIfFiniteKernel);

bool AllFinite(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(AllFiniteKernel)(values); }

void AddSaturating(std::span<float> sum, std::span<const float> addend) {
  HWY_DYNAMIC_DISPATCH(AddSaturatingKernel)(sum, addend);
}

void AddRows(std::span<float> sum, std::span<const float> rows, std::span<const float> factors) {
  HWY_DYNAMIC_DISPATCH(AddRowsKernel)(sum, rows, factors);
}

void ScatterAdd(std::span<float> sums, std::span<const uint64_t> indices, std::span<const float> rows) {
  HWY_DYNAMIC_DISPATCH(ScatterAddKernel)(sums, indices, rows);
}

void Divide(std::span<float> values, float divisor) { HWY_DYNAMIC_DISPATCH(DivideKernel)(values, divisor); }

bool AddIfFinite(std::span<float> values, std::span<const float> delta) {
  return HWY_DYNAMIC_DISPATCH(AddIfFiniteKernel)(values, delta);
}

}  // namespace emberps
#endif
