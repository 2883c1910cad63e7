#include "tools/ps_train/data/encoder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <istream>
#include <numeric>
#include <ostream>

#include "common/text.h"

namespace emberps::train {
namespace {

// An outlier counts as this many times the typical size.
constexpr float kLargestValue = 5;

std::vector<float> QuantileEdges(std::vector<float>& values, size_t bins) {
  std::ranges::sort(values);
  std::vector<float> edges;
  // Each bin takes an equal part of what is left, so that one very common value does not use up the bins.
  for (auto rest = values.begin(); bins > 1 && rest != values.end(); --bins) {
    const ptrdiff_t size = (values.end() - rest - 1) / static_cast<ptrdiff_t>(bins) + 1;
    const auto [first, end] = std::equal_range(rest, values.end(), rest[size - 1]);
    // A value that could fill a bin gets one to itself.
    rest = first != rest && end - first >= size ? first : end;
    edges.push_back(rest[-1]);
  }
  return edges;
}

struct MeanSquare {
  double sum = 0;
  double count = 0;

  void Add(double value) {
    sum += value * value;
    ++count;
  }
  float Root() const { return static_cast<float>(std::sqrt(sum / count)); }
};

}  // namespace

Encoder::Encoder(std::span<const Feature> features, size_t samples) {
  const bool all_ones = std::ranges::all_of(features, [](const Feature& f) { return f.numeric || f.value == 1; });
  absl::flat_hash_map<uint64_t, std::vector<float>> measurements;
  absl::flat_hash_map<uint64_t, MeanSquare> squares;
  absl::flat_hash_map<uint64_t, double> early_counts;
  MeanSquare overall;
  for (const Feature& feature : features) {
    if (feature.numeric) {
      measurements[feature.id].push_back(feature.value);
    } else if (!all_ones) {
      squares[feature.id].Add(feature.value);
      overall.Add(feature.value);
    }
  }
  // The samples are in random order, so the first of them show which ids are frequent.
  const std::span<const Feature> early = features.first(std::min<size_t>(features.size(), 1 << 17));
  const double early_samples =
      static_cast<double>(samples * early.size()) / static_cast<double>(std::max<size_t>(features.size(), 1));
  for (const Feature& feature : early) {
    if (!feature.numeric && feature.value == 1) ++early_counts[feature.id];
  }
  for (const auto& [id, count] : early_counts) {
    if (2 * count <= early_samples) continue;
    frequent_.push_back(id);
    frequent_per_sample_ += count;
  }
  // Whole counts add up the same in any order, so a run repeats.
  frequent_per_sample_ /= std::max(early_samples, 1.0);
  // More bins follow a curve more closely, but leave fewer samples to learn each from.
  const auto bins = std::max<size_t>(2, std::lround(std::cbrt(samples)));
  for (auto& [id, values] : measurements) {
    edges_[id] = QuantileEdges(values, bins);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    MeanSquare distances;
    for (const float value : values) distances.Add(value - mean);
    if (!std::isnormal(distances.Root())) continue;
    const double farthest = std::max(values.back() - mean, mean - values.front()) / distances.Root();
    spreads_[id] = {static_cast<float>(mean), distances.Root(),
                    std::max(kLargestValue, static_cast<float>(2 * farthest))};
  }
  for (const auto& [id, square] : squares) sizes_[id] = square.Root();
  if (!all_ones) size_of_unseen_ = overall.Root();
}

Encoder Encoder::With(Emphasis emphasis) const {
  Encoder copy = *this;
  copy.bin_value_ = emphasis.bins;
  if (emphasis.frequent == 1) return copy;
  for (const uint64_t id : frequent_) copy.sizes_.try_emplace(id, 1).first->second /= emphasis.frequent;
  return copy;
}

Feature Encoder::Encode(Feature feature) const {
  if (feature.numeric) {
    uint32_t bin = 0;
    float value = 1;
    // Counting has no branches to mispredict, which beats a binary search over so few edges.
    if (const auto found = edges_.find(feature.id); found != edges_.end()) {
      for (const float edge : found->second) bin += static_cast<uint32_t>(edge < feature.value);
      value = bin_value_;
    } else if (bins_unseen_) {
      bin = std::bit_cast<uint32_t>(feature.value) >> 21;
    }
    return {.id = FeatureId(feature.id, bin), .value = value, .field = feature.field};
  }
  if (!sizes_.empty()) {
    const auto found = sizes_.find(feature.id);
    feature.value /= found == sizes_.end() ? size_of_unseen_ : found->second;
  }
  feature.value = std::clamp(feature.value, -kLargestValue, kLargestValue);
  return feature;
}

float Encoder::Standardize(const Feature& feature) const {
  const auto found = spreads_.find(feature.id);
  if (found == spreads_.end()) return 0;
  const Spread& spread = found->second;
  return std::clamp((feature.value - spread.mean) / spread.deviation, -spread.limit, spread.limit);
}

void Encoder::Write(std::ostream& out) const {
  out << edges_.size() << ' ' << sizes_.size() << ' ' << ExactText(size_of_unseen_) << '\n';
  for (const auto& [id, edges] : edges_) {
    out << id << ' ' << edges.size();
    for (const float edge : edges) out << ' ' << ExactText(edge);
    out << '\n';
  }
  for (const auto& [id, size] : sizes_) out << id << ' ' << ExactText(size) << '\n';
  out << spreads_.size() << ' ' << ExactText(bin_value_) << ' ' << bins_unseen_ << '\n';
  for (const auto& [id, spread] : spreads_) {
    out << id << ' ' << ExactText(spread.mean) << ' ' << ExactText(spread.deviation) << ' ' << ExactText(spread.limit)
        << '\n';
  }
}

Encoder Encoder::Read(std::istream& in, int version) {
  Encoder encoder({}, 0);
  size_t binned = 0;
  size_t sized = 0;
  in >> binned >> sized >> encoder.size_of_unseen_;
  uint64_t id = 0;
  for (size_t edges = 0; binned > 0 && in >> id >> edges; --binned) {
    for (; edges > 0 && in; --edges) in >> encoder.edges_[id].emplace_back();
  }
  for (; sized > 0 && in >> id; --sized) in >> encoder.sizes_[id];
  size_t spread = 0;
  encoder.bins_unseen_ = false;
  if (version >= 2) in >> spread >> encoder.bin_value_ >> encoder.bins_unseen_;
  for (; spread > 0 && in >> id; --spread) {
    Spread& each = encoder.spreads_[id];
    if (in >> each.mean >> each.deviation >> each.limit && (each.deviation <= 0 || each.limit < 0))
      in.setstate(std::ios::failbit);
  }
  return encoder;
}

}  // namespace emberps::train
