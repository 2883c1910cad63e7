// The optimizers' formulas. A rule is made from its settings, the dimension and the learning rate, and has
//   state_floats()   how much state follows the weights,
//   initial_state()  the value that all of the state starts with,
//   Apply()          one update of one row.
// To add an optimizer, write its rule and give it a case in WithRule. Journals are replayed through these formulas, so
// the order of their operations is part of the stored format.

// Compiled once for each SIMD target, hence Highway's toggling guard.
#if defined(EMBERPS_COMMON_MATH_UPDATE_RULES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBERPS_COMMON_MATH_UPDATE_RULES_INL_H_
#undef EMBERPS_COMMON_MATH_UPDATE_RULES_INL_H_
#else
#define EMBERPS_COMMON_MATH_UPDATE_RULES_INL_H_
#endif

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "common/math/row_edit-inl.h"
#include "emberps_v1/table.pb.h"

HWY_BEFORE_NAMESPACE();
namespace emberps::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec<D> DecayedGradient(D d, const float* gradient, float weight_decay, hn::Vec<D> weights) {
  return Add(LoadU(d, gradient), Mul(Set(d, weight_decay), weights));
}

// With eps = 0, a weight that has only had zero gradients divides 0 by 0. It must not hold up the rest of its row.
template <class D>
HWY_INLINE hn::Vec<D> DivOrZero(D d, hn::Vec<D> numerator, hn::Vec<D> denominator) {
  return IfThenZeroElse(Eq(denominator, Zero(d)), Div(numerator, denominator));
}

// State: a velocity for each weight, unless momentum is 0.
class SgdRule {
 public:
  SgdRule(const v1::Sgd& sgd, size_t dim, double lr)
      : dim_(dim), lr_(lr), momentum_(sgd.momentum()), weight_decay_(sgd.weight_decay()) {}

  size_t state_floats() const { return momentum_ == 0 ? 0 : dim_; }
  static float initial_state() { return 0; }

  void Apply(const float* gradient, RowEdit& row) const {
    ForEachVector(dim_, [&](auto d, size_t i) HWY_ATTR {
      const auto w = row.Get(d, i);
      auto velocity = DecayedGradient(d, gradient + i, weight_decay_, w);
      if (momentum_ != 0) {
        velocity = Add(Mul(Set(d, momentum_), row.Get(d, dim_ + i)), velocity);
        row.Put(d, dim_ + i, velocity);
      }
      row.Put(d, i, Sub(w, Mul(Set(d, lr_), velocity)));
    });
  }

 private:
  size_t dim_;
  float lr_, momentum_, weight_decay_;
};

// State: the sum of squared gradients for each weight.
class AdagradRule {
 public:
  AdagradRule(const v1::Adagrad& adagrad, size_t dim, double lr)
      : dim_(dim),
        lr_(lr),
        initial_sum_(adagrad.initial_accumulator_value()),
        eps_(adagrad.eps()),
        weight_decay_(adagrad.weight_decay()) {}

  size_t state_floats() const { return dim_; }
  float initial_state() const { return initial_sum_; }

  void Apply(const float* gradient, RowEdit& row) const {
    ForEachVector(dim_, [&](auto d, size_t i) HWY_ATTR {
      const auto w = row.Get(d, i);
      const auto g = DecayedGradient(d, gradient + i, weight_decay_, w);
      const auto sum = Add(row.Get(d, dim_ + i), Mul(g, g));
      row.Put(d, dim_ + i, sum);
      row.Put(d, i, Sub(w, Mul(Set(d, lr_), DivOrZero(d, g, Add(Sqrt(sum), Set(d, eps_))))));
    });
  }

 private:
  size_t dim_;
  float lr_, initial_sum_, eps_, weight_decay_;
};

// State: one sum, of each gradient's mean square.
class RowwiseAdagradRule {
 public:
  RowwiseAdagradRule(const v1::Adagrad& adagrad, size_t dim, double lr)
      : dim_(dim),
        lr_(lr),
        initial_sum_(adagrad.initial_accumulator_value()),
        eps_(adagrad.eps()),
        weight_decay_(adagrad.weight_decay()) {}

  static size_t state_floats() { return 1; }
  float initial_state() const { return initial_sum_; }

  void Apply(const float* gradient, RowEdit& row) const {
    const float sum = row.Get(dim_) + MeanSquare(gradient, row);
    row.Put(dim_, sum);
    const float denominator = std::sqrt(sum) + eps_;
    const float rate = denominator == 0 ? 0 : lr_ / denominator;
    ForEachVector(dim_, [&](auto d, size_t i) HWY_ATTR {
      const auto w = row.Get(d, i);
      row.Put(d, i, Sub(w, Mul(Set(d, rate), DecayedGradient(d, gradient + i, weight_decay_, w))));
    });
  }

 private:
  // Element i goes to partial sum i % 4 on every target, whatever the width of its vectors.
  float MeanSquare(const float* gradient, const RowEdit& row) const {
    std::array<float, 4> sums = {};
    const auto add = [&](auto d, size_t i) HWY_ATTR {
      const auto g = DecayedGradient(d, gradient + i, weight_decay_, row.Get(d, i));
      float* sum = &sums[i % sums.size()];
      StoreU(Add(LoadU(d, sum), Mul(g, g)), d, sum);
    };
    const hn::CappedTag<float, 4> narrow;
    size_t i = 0;
    for (; i + Lanes(narrow) <= dim_; i += Lanes(narrow)) add(narrow, i);
    for (; i < dim_; ++i) add(hn::CappedTag<float, 1>(), i);
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(dim_);
  }

  size_t dim_;
  float lr_, initial_sum_, eps_, weight_decay_;
};

// State: the first moments, the second moments, and the row's step count as two digits in base 2^24, the low one first.
// Each digit is exact as a float, so a row holds nothing but finite floats. The count stops growing at 2^48.
class AdamRule {
 public:
  AdamRule(const v1::Adam& adam, size_t dim, double lr)
      : dim_(dim),
        lr_(lr),
        beta1_(adam.beta1()),
        beta2_(adam.beta2()),
        eps_(adam.eps()),
        weight_decay_(adam.weight_decay()) {}
  AdamRule(const v1::AdamW& adamw, size_t dim, double lr)
      : dim_(dim),
        lr_(lr),
        beta1_(adamw.beta1()),
        beta2_(adamw.beta2()),
        eps_(adamw.eps()),
        weight_factor_(1 - lr * adamw.weight_decay()) {}

  size_t state_floats() const { return 2 * dim_ + 2; }
  static float initial_state() { return 0; }

  void Apply(const float* gradient, RowEdit& row) const {
    const int64_t step = CountStep(row);
    const float rate = lr_ / BiasCorrection(beta1_, step);
    const float root_correction = 1 / std::sqrt(BiasCorrection(beta2_, step));
    const float gain1 = 1 - beta1_;
    const float gain2 = 1 - beta2_;
    const float beta2 = beta2_;
    ForEachVector(dim_, [&](auto d, size_t i) HWY_ATTR {
      const auto w = row.Get(d, i);
      const auto g = DecayedGradient(d, gradient + i, weight_decay_, w);
      const auto old_m = row.Get(d, dim_ + i);
      const auto m = Add(old_m, Mul(Set(d, gain1), Sub(g, old_m)));
      const auto v = Add(Mul(Set(d, beta2), row.Get(d, 2 * dim_ + i)), Mul(Set(d, gain2), Mul(g, g)));
      const auto denominator = Add(Mul(Sqrt(v), Set(d, root_correction)), Set(d, eps_));
      row.Put(d, dim_ + i, m);
      row.Put(d, 2 * dim_ + i, v);
      row.Put(d, i, Sub(Mul(w, Set(d, weight_factor_)), Mul(Set(d, rate), DivOrZero(d, m, denominator))));
    });
  }

 private:
  int64_t CountStep(RowEdit& row) const {
    constexpr int64_t kBase = int64_t{1} << 24;
    const size_t low = 3 * dim_;
    // A checkpoint that someone else wrote may hold any float here.
    const auto digit = [&](size_t i) {
      return row.Get(i) >= 0 && row.Get(i) <= kBase ? static_cast<int64_t>(row.Get(i)) : 0;
    };
    const int64_t step = digit(low + 1) * kBase + digit(low) + 1;
    row.Put(low, static_cast<float>(step & (kBase - 1)));
    row.Put(low + 1, static_cast<float>(step >> 24));
    return step;
  }

  // 1 - beta^step by repeated squaring: the last bits of std::pow differ between C libraries.
  static double BiasCorrection(double beta, int64_t step) {
    constexpr double kLostBesideOne = 0x1p-54;
    double power = 1;
    for (double square = beta; step > 0; step >>= 1, square *= square) {
      if (square < kLostBesideOne) return 1;
      power *= std::array{1.0, square}[step & 1];  // Rows differ in their counts, so a branch would be mispredicted.
    }
    return 1 - power;
  }

  size_t dim_;
  double lr_, beta1_, beta2_;
  float eps_;
  // Adam decays through the gradient, and AdamW by a factor on the weights.
  float weight_decay_ = 0, weight_factor_ = 1;
};

// State: lr * z for each weight, then the sums of squared gradients n. At a constant rate this is FTRL-Proximal as
// usually written. Keeping z times the rate spares a division by it, and the weights do not jump when the rate changes.
class FtrlRule {
 public:
  FtrlRule(const v1::Ftrl& ftrl, size_t dim, double lr)
      : dim_(dim), lr_(lr), threshold_(lr * ftrl.l1()), damping_(ftrl.beta() + lr * ftrl.l2()) {}

  size_t state_floats() const { return 2 * dim_; }
  static float initial_state() { return 0; }

  void Apply(const float* gradient, RowEdit& row) const {
    // Weights are derived from the state, so even a step of size 0 would move initial or assigned ones.
    if (lr_ == 0) return;
    ForEachVector(dim_, [&](auto d, size_t i) HWY_ATTR {
      const auto g = LoadU(d, gradient + i);
      const auto old_n = row.Get(d, 2 * dim_ + i);
      const auto n = Add(old_n, Mul(g, g));
      const auto root = Sqrt(n);
      const auto z = Add(row.Get(d, dim_ + i), Sub(Mul(Set(d, lr_), g), Mul(Sub(root, Sqrt(old_n)), row.Get(d, i))));
      const auto threshold = Set(d, threshold_);
      const auto w = DivOrZero(d, Sub(CopySign(threshold, z), z), Add(root, Set(d, damping_)));
      row.Put(d, dim_ + i, z);
      row.Put(d, 2 * dim_ + i, n);
      row.Put(d, i, IfThenElseZero(Gt(Abs(z), threshold), w));
    });
  }

 private:
  size_t dim_;
  float lr_, threshold_, damping_;
};

// Returns `use(rule)` for the table's rule.
template <class Use>
HWY_INLINE auto WithRule(const v1::TableSpec& spec, size_t dim, double lr, const Use& use) {
  switch (spec.optimizer_case()) {
    case v1::TableSpec::kAdagrad:
      return use(AdagradRule(spec.adagrad(), dim, lr));
    case v1::TableSpec::kRowwiseAdagrad:
      return use(RowwiseAdagradRule(spec.rowwise_adagrad(), dim, lr));
    case v1::TableSpec::kAdam:
      return use(AdamRule(spec.adam(), dim, lr));
    case v1::TableSpec::kAdamw:
      return use(AdamRule(spec.adamw(), dim, lr));
    case v1::TableSpec::kFtrl:
      return use(FtrlRule(spec.ftrl(), dim, lr));
    case v1::TableSpec::kSgd:
    case v1::TableSpec::OPTIMIZER_NOT_SET:
      break;
  }
  return use(SgdRule(spec.sgd(), dim, lr));
}

}  // namespace emberps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
