#include "common/math/vector_ops.h"

#include <limits>

#include "tests/common/math_testing.h"

namespace emberps {
namespace {

using Limits = std::numeric_limits<float>;

// Runs `body(values, other)` on random vectors of every short length, on every SIMD target.
template <class Body>
void ForEachSize(const Body& body) {
  ForEachSimdTarget([&] {
    std::mt19937 random(1);
    for (size_t size = 0; size <= 40; ++size) {
      SCOPED_TRACE(size);
      const std::vector<float> other = RandomFloats(random, size);
      body(RandomFloats(random, size), other);
    }
  });
}

std::vector<float> PlainSum(std::vector<float> values, const std::vector<float>& other) {
  for (size_t i = 0; i < values.size(); ++i) values[i] += other[i];
  return values;
}

TEST(VectorOpsTest, AllFiniteFindsABadValueAnywhere) {
  ForEachSize([](std::vector<float> values, const std::vector<float>& /*other*/) {
    EXPECT_TRUE(AllFinite(values));
    for (float& value : values) {
      for (const float bad : {Limits::quiet_NaN(), Limits::signaling_NaN(), Limits::infinity(), -Limits::infinity()}) {
        value = bad;
        EXPECT_FALSE(AllFinite(values));
      }
      for (const float good : {Limits::max(), Limits::lowest(), Limits::denorm_min(), -0.0F}) {
        value = good;
        EXPECT_TRUE(AllFinite(values));
      }
    }
  });
}

TEST(VectorOpsTest, AddSaturatingAddsAndStopsAtTheLargestFloat) {
  ForEachSize([](std::vector<float> values, std::vector<float> other) {
    std::vector<float> expected = PlainSum(values, other);
    for (size_t i = 0; i < values.size(); i += 3) {
      values[i] = other[i] = i % 2 == 0 ? 3e38F : -3e38F;
      expected[i] = i % 2 == 0 ? Limits::max() : Limits::lowest();
    }
    AddSaturating(values, other);
    EXPECT_EQ(values, expected);
  });
}

TEST(VectorOpsTest, DivideIsTrueDivision) {
  ForEachSize([](std::vector<float> values, const std::vector<float>& /*other*/) {
    std::vector<float> expected = values;
    for (float& value : expected) value /= 7;
    Divide(values, 7);
    EXPECT_EQ(values, expected);
  });
}

TEST(VectorOpsTest, ScatterAddSumsByIndexAndSkipsThoseBeyond) {
  ForEachSize([](const std::vector<float>& first, const std::vector<float>& second) {
    std::vector<float> rows;
    for (const auto* row : {&first, &second, &second, &first}) rows.insert(rows.end(), row->begin(), row->end());
    std::vector<float> sums(2 * first.size());
    ScatterAdd(sums, std::vector<uint64_t>{1, 0, 1, 2}, rows);
    std::vector<float> expected = second;
    std::ranges::copy(PlainSum(first, second), std::back_inserter(expected));
    EXPECT_EQ(sums, expected);
  });
}

TEST(VectorOpsTest, AddIfFiniteAddsAllOrNothing) {
  ForEachSize([](std::vector<float> values, const std::vector<float>& other) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::vector<float> large = values;
      std::vector<float> delta = other;
      large[i] = delta[i] = 3e38F;
      const std::vector<float> before = large;
      EXPECT_FALSE(AddIfFinite(large, delta));
      EXPECT_EQ(large, before);
    }
    const std::vector<float> expected = PlainSum(values, other);
    EXPECT_TRUE(AddIfFinite(values, other));
    EXPECT_EQ(values, expected);
  });
}

}  // namespace
}  // namespace emberps
