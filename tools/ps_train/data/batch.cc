#include "tools/ps_train/data/batch.h"

#include <algorithm>

#include "common/status.h"

namespace emberps::train {

inline uint32_t& Batch::SlotOf(uint64_t id) {
  const size_t mask = slots_.size() - 1;
  size_t place = id & mask;  // Ids are hashes already.
  while (slots_[place] != 0 && ids_[slots_[place]] != id) place = (place + 1) & mask;
  return slots_[place];
}

inline uint32_t Batch::RowOf(uint64_t id) {
  uint32_t& slot = SlotOf(id);
  if (slot == 0) {
    slot = ids_.size();
    ids_.push_back(id);
    occurrences_.push_back(0);
  }
  ++occurrences_[slot];
  return slot;
}

absl::Status Batch::Fill(SampleReader& reader, const Encoder& encoder, size_t most) {
  Clear();
  while (size() < most) {
    EMBER_ASSIGN_OR_RETURN(const bool more, reader.Next(sample_));
    if (!more) break;
    Add(sample_, encoder);
  }
  return absl::OkStatus();
}

void Batch::Clear() {
  labels_.clear();
  weights_.clear();
  entries_.clear();
  starts_.assign(1, 0);
  terms_.clear();
  term_starts_.assign(1, 0);
  ids_.assign(1, kBiasId);
  occurrences_.assign(1, 0);
  std::ranges::fill(slots_, 0);
}

void Batch::Add(const Sample& sample, const Encoder& encoder) {
  while (4 * (ids_.size() + 2 * sample.features.size()) > slots_.size()) {
    slots_.assign(2 * slots_.size(), 0);
    for (uint32_t row = 1; row < ids_.size(); ++row) SlotOf(ids_[row]) = row;
  }
  for (const Feature& raw : sample.features) {
    const Feature feature = encoder.Changes(raw) ? encoder.Encode(raw) : raw;
    if (feature.value != 0) entries_.push_back({RowOf(feature.id), feature.field, feature.value});
    if (!raw.numeric) continue;
    if (const float value = encoder.Standardize(raw); value != 0) terms_.push_back({RowOf(raw.id), raw.field, value});
  }
  starts_.push_back(entries_.size());
  term_starts_.push_back(terms_.size());
  labels_.push_back(sample.label);
  weights_.push_back(sample.weight);
}

}  // namespace emberps::train
