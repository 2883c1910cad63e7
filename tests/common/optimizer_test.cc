#include "common/math/optimizer.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "common/limits.h"
#include "common/math/vector_ops.h"
#include "tests/common/math_testing.h"

namespace emberps {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

constexpr double kLr = 0.05;

// The textbook formulas, in double precision.
class PlainRow {
 public:
  PlainRow(v1::TableSpec spec, std::span<const float> weights)
      : spec_(std::move(spec)), w_(weights.begin(), weights.end()), first_(w_.size()), second_(w_.size()) {}

  void Update(std::span<const float> gradient) {
    ++step_;
    std::vector<double> g(gradient.begin(), gradient.end());
    const double decay = spec_.sgd().weight_decay() + spec_.adagrad().weight_decay() +
                         spec_.rowwise_adagrad().weight_decay() + spec_.adam().weight_decay();
    for (size_t i = 0; i < g.size(); ++i) {
      g[i] += decay * w_[i];
      row_sum_ += g[i] * g[i] / static_cast<double>(g.size());
    }
    for (size_t i = 0; i < g.size(); ++i) w_[i] = NextWeight(w_[i], g[i], first_[i], second_[i]);
  }

  std::vector<float> weights() const { return {w_.begin(), w_.end()}; }
  void set_step(double step) { step_ = step; }

 private:
  double AdamStep(const auto& adam, double w, double g, double& first, double& second) const {
    first = adam.beta1() * first + (1 - adam.beta1()) * g;
    second = adam.beta2() * second + (1 - adam.beta2()) * g * g;
    return w - kLr * first / (1 - std::pow(adam.beta1(), step_)) /
                   (std::sqrt(second / (1 - std::pow(adam.beta2(), step_))) + adam.eps());
  }

  double NextWeight(double w, double g, double& first, double& second) const {
    if (spec_.has_sgd()) {
      first = spec_.sgd().momentum() * first + g;
      return w - kLr * first;
    }
    if (spec_.has_adagrad()) {
      second += g * g;
      return w - kLr * g / (std::sqrt(spec_.adagrad().initial_accumulator_value() + second) + spec_.adagrad().eps());
    }
    if (spec_.has_rowwise_adagrad()) {
      const v1::Adagrad& adagrad = spec_.rowwise_adagrad();
      return w - kLr * g / (std::sqrt(adagrad.initial_accumulator_value() + row_sum_) + adagrad.eps());
    }
    if (spec_.has_adam()) return AdamStep(spec_.adam(), w, g, first, second);
    if (spec_.has_adamw()) return AdamStep(spec_.adamw(), w - kLr * spec_.adamw().weight_decay() * w, g, first, second);
    const v1::Ftrl& ftrl = spec_.ftrl();
    first += g - (std::sqrt(second + g * g) - std::sqrt(second)) / kLr * w;
    second += g * g;
    if (std::abs(first) <= ftrl.l1()) return 0;
    return -(first - std::copysign(ftrl.l1(), first)) / ((ftrl.beta() + std::sqrt(second)) / kLr + ftrl.l2());
  }

  v1::TableSpec spec_;
  std::vector<double> w_, first_, second_;
  double row_sum_ = 0;
  double step_ = 0;
};

struct Row {
  Row(const std::string& spec, std::vector<float> weights)
      : dim(weights.size()), optimizer(ParseSpec(spec), dim), floats(std::move(weights)) {
    floats.resize(dim + optimizer.state_floats(), std::numeric_limits<float>::quiet_NaN());
    optimizer.InitState(floats.data());
  }

  size_t Update(const std::vector<float>& gradient, double lr = kLr) {
    return optimizer.Update(lr, std::array{floats.data()}, std::array{gradient.data()});
  }

  std::vector<float> weights() const { return {floats.data(), floats.data() + dim}; }

  size_t dim;
  RowOptimizer optimizer;
  std::vector<float> floats;
};

struct Case {
  std::string name;
  std::string spec;
  size_t state_floats_at_dim_10;
  uint64_t fingerprint;
};

void PrintTo(const Case& test_case, std::ostream* out) { *out << test_case.name; }

class OptimizerTest : public testing::TestWithParam<Case> {
 protected:
  std::mt19937 random_{1};
};

INSTANTIATE_TEST_SUITE_P(
    All, OptimizerTest,
    testing::ValuesIn(std::vector<Case>{
        {"Sgd", "sgd {}", 0, 0x3d58b9b89a12ba6e},
        {"SgdTuned", "sgd { momentum: 0.9 weight_decay: 0.1 }", 10, 0xda495b4845ca75ca},
        {"Adagrad", "adagrad {}", 10, 0x6ea0cd146650daf5},
        {"AdagradTuned", "adagrad { initial_accumulator_value: 0.5 eps: 0.1 weight_decay: 0.1 }", 10,
         0x339fd877110df7cd},
        {"Rowwise", "rowwise_adagrad {}", 1, 0x1410810e19c7a5a2},
        {"RowwiseTuned", "rowwise_adagrad { initial_accumulator_value: 0.5 eps: 0.1 weight_decay: 0.1 }", 1,
         0x38a8d7c16965efa3},
        {"Adam", "adam {}", 22, 0x86a5f684f811f0a0},
        {"AdamTuned", "adam { beta1: 0 beta2: 0.5 eps: 0.01 weight_decay: 0.1 }", 22, 0x24b44f6fc9b5d1c0},
        {"AdamW", "adamw {}", 22, 0x05662526ac8c3da9},
        {"AdamWTuned", "adamw { beta1: 0 beta2: 0.5 eps: 0.01 weight_decay: 0.1 }", 22, 0xf1e7f7a414aef0de},
        {"Ftrl", "ftrl {}", 20, 0x1cc81a89173f83d1},
        {"FtrlTuned", "ftrl { beta: 0.5 l1: 1 l2: 2 }", 20, 0x6deb8218d7dcdc32},
    }));

TEST_P(OptimizerTest, AsksForItsState) {
  EXPECT_EQ(RowOptimizer(ParseSpec(GetParam().spec), 10).state_floats(), GetParam().state_floats_at_dim_10);
}

TEST_P(OptimizerTest, FollowsThePlainFormula) {
  for (const size_t dim : kTestDims) {
    Row row(GetParam().spec, RandomFloats(random_, dim));
    PlainRow plain(ParseSpec(GetParam().spec), row.weights());
    for (int step = 0; step < 30; ++step) {
      const std::vector<float> gradient = RandomFloats(random_, dim);
      ASSERT_EQ(row.Update(gradient), 0);
      plain.Update(gradient);
      ASSERT_THAT(row.weights(), Pointwise(FloatNear(1e-5), plain.weights())) << "dim " << dim << ", step " << step;
    }
  }
}

// Journals are replayed through the optimizers: a change to these fingerprints is a change of the stored format.
TEST_P(OptimizerTest, GivesThePinnedBitsOnEverySimdTarget) {
  ForEachSimdTarget([] {
    std::mt19937 random(2);
    std::vector<float> all;
    for (const size_t dim : kTestDims) {
      Row row(GetParam().spec, RandomFloats(random, dim));
      for (const float scale : {0.0F, 1e-20F, 1e-40F, 1.0F, 0.01F, 1.0F, 0.0F, 100.0F, 1.0F, 1e17F}) {
        std::vector<float> gradient = RandomFloats(random, dim);
        for (float& value : gradient) value *= scale;
        EXPECT_EQ(row.Update(gradient), 0);
        all.insert(all.end(), row.floats.begin(), row.floats.end());
      }
    }
    EXPECT_EQ(Fingerprint(all), GetParam().fingerprint) << GetParam().name << " 0x" << std::hex << Fingerprint(all);
  });
}

TEST_P(OptimizerTest, OverflowLeavesTheRowUnchangedAndTrainable) {
  ForEachSimdTarget([this] {
    for (const size_t dim : {size_t{1}, size_t{23}, kMaxDim}) {
      for (const size_t position : {size_t{0}, dim * 3 / 4, dim - 1}) {
        Row row(GetParam().spec, RandomFloats(random_, dim));
        ASSERT_EQ(row.Update(RandomFloats(random_, dim)), 0);
        const uint64_t before = Fingerprint(row.floats);
        std::vector<float> gradient = RandomFloats(random_, dim);
        gradient[position] = 1e38F;
        EXPECT_EQ(row.Update(gradient, /*lr=*/10), 1);
        EXPECT_EQ(Fingerprint(row.floats), before);
        EXPECT_EQ(row.Update(RandomFloats(random_, dim)), 0);
        EXPECT_NE(Fingerprint(row.floats), before);
      }
    }
  });
}

TEST_P(OptimizerTest, ABatchEqualsItsRowsOneByOneAndTouchesNothingBetweenThem) {
  constexpr size_t kRows = 50;
  constexpr float kGap = 12345;
  for (const size_t dim : kTestDims) {
    const RowOptimizer optimizer(ParseSpec(GetParam().spec), dim);
    const size_t stride = dim + optimizer.state_floats() + 1;
    std::vector<float> gradient_values = RandomFloats(random_, kRows * dim);
    gradient_values[7 * dim] = gradient_values.back() = 1e38F;
    std::vector<float> memory(kRows * stride, kGap);
    std::vector<float> expected = memory;
    std::vector<float*> rows;
    std::vector<const float*> gradients;
    for (size_t i = 0; i < kRows; ++i) {
      const size_t offset = (i * 7 % kRows) * stride;
      rows.push_back(&memory[offset]);
      gradients.push_back(&gradient_values[i * dim]);
      Row alone(GetParam().spec, RandomFloats(random_, dim));
      std::ranges::copy(alone.floats, rows.back());
      alone.Update({gradients.back(), gradients.back() + dim}, /*lr=*/10);
      std::ranges::copy(alone.floats, &expected[offset]);
    }
    EXPECT_EQ(optimizer.Update(/*lr=*/10, rows, gradients), 2);
    EXPECT_EQ(optimizer.Update(kLr, {}, {}), 0);
    EXPECT_EQ(memory, expected) << "dim " << dim;
  }
}

TEST_P(OptimizerTest, ARateOfZeroLeavesTheWeights) {
  Row row(GetParam().spec, RandomFloats(random_, 9));
  const std::vector<float> before = row.weights();
  EXPECT_EQ(row.Update(RandomFloats(random_, 9), /*lr=*/0), 0);
  EXPECT_EQ(row.weights(), before);
  EXPECT_TRUE(AllFinite(row.floats));
}

TEST(OptimizerEdgeTest, AZeroGradientWithoutEpsHoldsUpNoOtherWeight) {
  for (const char* spec : {"adagrad { eps: 0 }", "rowwise_adagrad { eps: 0 }", "adam { eps: 0 }", "ftrl { beta: 0 }"}) {
    SCOPED_TRACE(spec);
    Row row(spec, {0, 0});
    EXPECT_EQ(row.Update({0, 0}), 0);
    EXPECT_EQ(row.Update({0, 1}), 0);
    EXPECT_THAT(row.weights(), testing::ElementsAre(0, testing::Lt(0)));
  }
}

TEST(OptimizerEdgeTest, AdamCountsOnPastTheRangeOfFloatsAndOf32Bits) {
  // So close to 1 that the bias correction still depends on the count.
  const std::string spec = "adam { beta2: 0.9999999999 }";
  for (const float high_digit : {0.0F, 255.0F, 65535.0F}) {
    Row row(spec, {0});
    row.floats[3] = 0x1p24F - 2;
    row.floats[4] = high_digit;
    PlainRow plain(ParseSpec(spec), row.weights());
    plain.set_step((high_digit + 1) * 0x1p24 - 2);
    for (int step = 0; step < 4; ++step) {
      ASSERT_EQ(row.Update({1}), 0);
      plain.Update(std::array{1.0F});
    }
    EXPECT_EQ(row.floats[3], 2);
    EXPECT_EQ(row.floats[4], high_digit + 1);
    EXPECT_NEAR(row.weights()[0] / plain.weights()[0], 1, 1e-5);
  }
}

TEST(OptimizerEdgeTest, AdamTakesADigitThatNoUpdateLeavesForZero) {
  Row fresh("adam {}", {0});
  ASSERT_EQ(fresh.Update({1}), 0);
  for (const float digit : {3e20F, -1.0F, NAN}) {
    Row row("adam {}", {0});
    row.floats[3] = row.floats[4] = digit;
    ASSERT_EQ(row.Update({1}), 0);
    EXPECT_EQ(row.floats, fresh.floats);
  }
}

TEST(OptimizerEdgeTest, AdamFollowsThePlainFormulaUntilItsBiasIsGone) {
  std::mt19937 random(3);
  const std::string spec = "adam { beta2: 0.99 }";
  Row row(spec, {0});
  PlainRow plain(ParseSpec(spec), row.weights());
  for (int step = 0; step < 5000; ++step) {
    const std::vector<float> gradient = RandomFloats(random, 1);
    ASSERT_EQ(row.Update(gradient), 0);
    plain.Update(gradient);
    ASSERT_NEAR(row.weights()[0], plain.weights()[0], 1e-4) << "step " << step;
  }
}

TEST(OptimizerEdgeTest, FtrlKeepsWeakWeightsAtExactlyZero) {
  Row row("ftrl { l1: 1 }", {0, 0});
  EXPECT_EQ(row.Update({0.5, 2}), 0);
  EXPECT_THAT(row.weights(), testing::ElementsAre(0, testing::Lt(0)));
}

TEST(OptimizerEdgeTest, FtrlWeightsDoNotJumpAfterAWarmUp) {
  Row row("ftrl {}", {0.5});
  EXPECT_EQ(row.Update({1}, /*lr=*/1e-9), 0);
  const float before = row.weights()[0];
  EXPECT_EQ(row.Update({1}), 0);
  EXPECT_NEAR(row.weights()[0], before, kLr);
}

}  // namespace
}  // namespace emberps
