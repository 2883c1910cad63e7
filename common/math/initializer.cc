#include "common/math/initializer.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "common/hashing.h"
#include "emberps_v1/table.pb.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/math/initializer.cc"
#include <hwy/foreach_target.h>

#include "common/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace emberps::HWY_NAMESPACE {
namespace {

template <class D>
using Bits = hn::Vec<hn::RebindToUnsigned<D>>;

// A bijection on 32 bits, with the constants of MurmurHash3's finalizer.
template <class DU>
HWY_INLINE hn::Vec<DU> Scramble(DU du, hn::Vec<DU> x) {
  x = Mul(Xor(x, hn::ShiftRight<16>(x)), Set(du, 0x85ebca6bU));
  x = Mul(Xor(x, hn::ShiftRight<13>(x)), Set(du, 0xc2b2ae35U));
  return Xor(x, hn::ShiftRight<16>(x));
}

// Words `first`, `first + 1`... of the stream that `key` names. Each is computed from its position alone.
template <class D>
HWY_INLINE Bits<D> RandomBits(D /*d*/, uint64_t key, size_t first) {
  const hn::RebindToUnsigned<D> du;
  const auto counter = Add(Iota(du, 0), Set(du, static_cast<uint32_t>(key + first)));
  return Scramble(du, Xor(Scramble(du, counter), Set(du, static_cast<uint32_t>(key >> 32))));
}

// Uniform on (-1, 1): the odd multiples of 2^-24, which are exact and symmetric about 0.
template <class D>
HWY_INLINE hn::Vec<D> SignedUnit(D d, Bits<D> bits) {
  const hn::RebindToSigned<D> di;
  return Mul(ConvertTo(d, Or(hn::ShiftRight<7>(BitCast(di, bits)), Set(di, 1))), Set(d, 0x1p-24F));
}

// Uniform on (0, 1].
template <class D>
HWY_INLINE hn::Vec<D> PositiveUnit(D d, Bits<D> bits) {
  const hn::RebindToSigned<D> di;
  return Mul(ConvertTo(d, Or(BitCast(di, hn::ShiftRight<1>(bits)), Set(di, 1))), Set(d, 0x1p-31F));
}

// The C library's logarithm and sine differ between versions in their last bits. These series are as exact as a float.

// For x = m * 2^e with m in [sqrt(1/2), sqrt(2)): log x = e log 2 + 2 artanh((m - 1) / (m + 1)).
template <class D>
HWY_INLINE hn::Vec<D> Logarithm(D d, hn::Vec<D> x) {
  constexpr int kMantissaBits = 23;
  const hn::RebindToSigned<D> di;
  const auto root_half = BitCast(di, Set(d, std::numbers::sqrt2_v<float> / 2));
  const auto e = hn::ShiftRight<kMantissaBits>(Sub(BitCast(di, x), root_half));
  const auto m = BitCast(d, Sub(BitCast(di, x), hn::ShiftLeft<kMantissaBits>(e)));
  const auto s = Div(Sub(m, Set(d, 1.0F)), Add(m, Set(d, 1.0F)));
  auto series = Set(d, 2.0F / 9);
  for (const float term : {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F}) series = Add(Mul(series, Mul(s, s)), Set(d, term));
  return Add(Mul(ConvertTo(d, e), Set(d, std::numbers::ln2_v<float>)), Mul(s, series));
}

// For |x| <= pi / 2.
template <class D>
HWY_INLINE hn::Vec<D> Sine(D d, hn::Vec<D> x) {
  auto series = Set(d, -1.0F / 39916800);
  for (const float term : {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F}) {
    series = Add(Mul(series, Mul(x, x)), Set(d, term));
  }
  return Mul(x, series);
}

HWY_FLATTEN void FillUniform(uint64_t key, float scale, std::span<float> weights) {
  ForEachVector(weights.size(), [&](auto d, size_t i) HWY_ATTR {
    StoreU(Mul(SignedUnit(d, RandomBits(d, key, i)), Set(d, scale)), d, &weights[i]);
  });
}

// Box and Muller's method. Half a turn is enough, as the sine takes each of its values once there.
HWY_FLATTEN void FillNormal(uint64_t key, float stddev, std::span<float> weights) {
  const uint64_t angle_key = HashId(key);
  ForEachVector(weights.size(), [&](auto d, size_t i) HWY_ATTR {
    const auto radius = Sqrt(Mul(Set(d, -2.0F), Logarithm(d, PositiveUnit(d, RandomBits(d, key, i)))));
    const auto angle = Mul(SignedUnit(d, RandomBits(d, angle_key, i)), Set(d, std::numbers::pi_v<float> / 2));
    const auto value = Mul(Mul(radius, Sine(d, angle)), Set(d, stddev));
    const auto largest = Set(d, std::numeric_limits<float>::max());
    StoreU(Clamp(value, Neg(largest), largest), d, &weights[i]);
  });
}

}  // namespace
}  // namespace emberps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace emberps {

HWY_EXPORT(FillUniform);
HWY_EXPORT(FillNormal);

RowInitializer::RowInitializer(const v1::TableSpec& spec) {
  uint64_t seed = 0;
  if (spec.has_uniform()) {
    distribution_ = Distribution::kUniform;
    scale_ = static_cast<float>(spec.uniform().scale());
    seed = spec.uniform().seed();
  } else if (spec.has_normal()) {
    distribution_ = Distribution::kNormal;
    scale_ = static_cast<float>(spec.normal().stddev());
    seed = spec.normal().seed();
  }
  if (scale_ == 0) distribution_ = Distribution::kZeros;  // Rather than zeros of random sign.
  table_key_ = HashId(HashBytes(spec.name()) ^ HashId(seed));
}

void RowInitializer::Fill(uint64_t id, std::span<float> weights) const {
  const uint64_t key = HashId(HashId(id) ^ table_key_);
  switch (distribution_) {
    case Distribution::kZeros:
      std::ranges::fill(weights, 0.0F);
      break;
    case Distribution::kUniform:
      HWY_DYNAMIC_DISPATCH(FillUniform)(key, scale_, weights);
      break;
    case Distribution::kNormal:
      HWY_DYNAMIC_DISPATCH(FillNormal)(key, scale_, weights);
      break;
  }
}

}  // namespace emberps
#endif
