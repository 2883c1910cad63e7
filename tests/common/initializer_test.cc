#include "common/math/initializer.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "common/math/vector_ops.h"
#include "tests/common/math_testing.h"

namespace emberps {
namespace {

constexpr const char* kUniform = "name: 'users' uniform { scale: 0.5 seed: 7 }";
constexpr const char* kNormal = "name: 'users' normal { stddev: 2 seed: 7 }";

// The rows of `count` ids from `first_id` on, end to end.
std::vector<float> Rows(const std::string& spec, size_t dim, size_t count, uint64_t first_id = 0) {
  const RowInitializer initializer(ParseSpec(spec));
  std::vector<float> values(dim * count, NAN);
  for (size_t i = 0; i < count; ++i) initializer.Fill(first_id + i, std::span(values).subspan(i * dim, dim));
  return values;
}

// Kolmogorov and Smirnov's statistic times sqrt(n). A true sample exceeds 1.95 once in a thousand times.
double DistanceFrom(double (*cumulative)(double), std::vector<float> values) {
  std::ranges::sort(values);
  const auto n = static_cast<double>(values.size());
  double distance = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    distance = std::max(distance, std::abs(cumulative(values[i]) - static_cast<double>(i) / n));
  }
  return distance * std::sqrt(n);
}

TEST(InitializerTest, GivesPositiveZerosByDefaultAndForAScaleOfZero) {
  for (const char* spec : {"", "zeros {}", "uniform { scale: 0 }", "normal { stddev: 0 }"}) {
    EXPECT_EQ(Fingerprint(Rows(spec, 9, 4)), Fingerprint(std::vector<float>(36))) << spec;
  }
}

TEST(InitializerTest, UniformIsUniform) {
  for (const size_t dim : {1, 16, 1000}) {
    const std::vector<float> values = Rows(kUniform, dim, 200000 / dim);
    EXPECT_GE(std::ranges::min(values), -0.5);
    EXPECT_LE(std::ranges::max(values), 0.5);
    EXPECT_LT(DistanceFrom([](double x) { return x + 0.5; }, values), 1.95) << "dim " << dim;
  }
}

TEST(InitializerTest, NormalIsNormalIntoItsTails) {
  for (const size_t dim : {1, 16, 1000}) {
    const std::vector<float> values = Rows(kNormal, dim, 200000 / dim);
    EXPECT_LT(DistanceFrom([](double x) { return std::erfc(-x / 2 / std::numbers::sqrt2) / 2; }, values), 1.95);
    // 0.27% lie beyond three standard deviations: 540, give or take 23.
    EXPECT_NEAR(std::ranges::count_if(values, [](float x) { return std::abs(x) > 6; }), 540, 90) << "dim " << dim;
  }
}

TEST(InitializerTest, NeighbouringWeightsAndRowsAreUncorrelated) {
  for (const char* spec : {kUniform, kNormal}) {
    const std::vector<float> values = Rows(spec, 16, 10000);
    for (const size_t lag : {1, 2, 4, 15, 16, 17, 32}) {
      double products = 0;
      double squares = 0;
      for (size_t i = lag; i < values.size(); ++i) {
        products += values[i] * values[i - lag];
        squares += values[i] * values[i];
      }
      EXPECT_NEAR(products / squares, 0, 4 / std::sqrt(values.size())) << spec << ", lag " << lag;
    }
  }
}

TEST(InitializerTest, DependsOnTheNameTheSeedAndEveryBitOfTheId) {
  std::set<std::vector<float>> rows;
  for (const char* spec : {"name: 'a' uniform {}", "name: 'b' uniform {}", "name: 'a' uniform { seed: 4294967296 }"}) {
    rows.insert(Rows(spec, 4, 1, 0));
    rows.insert(Rows(spec, 4, 1, ~uint64_t{0}));
    for (int bit = 0; bit < 64; ++bit) rows.insert(Rows(spec, 4, 1, uint64_t{1} << bit));
  }
  EXPECT_EQ(rows.size(), 3 * 66);
}

TEST(InitializerTest, StaysFiniteAtTheLargestScale) {
  EXPECT_TRUE(AllFinite(Rows("uniform { scale: 3.4e38 }", 16, 100)));
  EXPECT_TRUE(AllFinite(Rows("normal { stddev: 3.4e38 }", 16, 100)));
}

// Unstored rows exist only as this function: a change to these values is a change of the stored format.
TEST(InitializerTest, GivesThePinnedBitsOnEverySimdTarget) {
  ForEachSimdTarget([] {
    EXPECT_THAT(Rows(kUniform, 3, 1, 42), testing::ElementsAre(-0.344140679F, -0.252176315F, -0.407262594F));
    EXPECT_THAT(Rows(kNormal, 3, 1, 42), testing::ElementsAre(0.989091039F, -1.48955619F, 1.28060794F));
    std::vector<float> all;
    for (const char* spec : {kUniform, kNormal}) {
      for (const size_t dim : kTestDims) std::ranges::copy(Rows(spec, dim, 100, -50), std::back_inserter(all));
    }
    EXPECT_EQ(Fingerprint(all), 0xd90863a06d48cebU);
  });
}

}  // namespace
}  // namespace emberps
