#pragma once

#include <cstdint>
#include <span>

// Element-wise loops over floats, in SIMD chosen at run time. Two spans that are added have equal sizes, and `rows`
// holds whole rows.
namespace emberps {

bool AllFinite(std::span<const float> values);

// sum += addend, for finite inputs. A result beyond float's range becomes the largest finite value of its sign.
void AddSaturating(std::span<float> sum, std::span<const float> addend);

// values /= divisor, by true division.
void Divide(std::span<float> values, float divisor);

// Adds each of `rows`, times its factor if there are any, to `sum`, in their order.
void AddRows(std::span<float> sum, std::span<const float> rows, std::span<const float> factors = {});

// Adds row `i` of `rows` to row `indices[i]` of `sums`, unless that is beyond the last. There is an index per row.
void ScatterAdd(std::span<float> sums, std::span<const uint64_t> indices, std::span<const float> rows);

// values += delta, unless a result would not be finite: then nothing changes, and the answer is false.
bool AddIfFinite(std::span<float> values, std::span<const float> delta);

}  // namespace emberps
