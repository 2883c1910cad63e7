#include "tools/ps_train/data/batch.h"

#include <algorithm>

#include "common/status.h"

namespace emberps::train {

absl::Status Batch::Fill(SampleReader& reader, const Encoder& encoder, size_t most) {
  labels_.clear();
  entries_.clear();
  starts_.assign(1, 0);
  ids_.assign(1, kBiasId);
  occurrences_.assign(1, 0);
  std::ranges::fill(slots_, 0);
  while (size() < most) {
    EMBER_ASSIGN_OR_RETURN(const bool more, reader.Next(sample_));
    if (!more) break;
    for (const Feature& raw : sample_.features) {
      const Feature feature = encoder.Encode(raw);
      const uint32_t row = RowOf(feature.id);
      ++occurrences_[row];
      entries_.push_back({row, feature.field, feature.value});
    }
    starts_.push_back(entries_.size());
    labels_.push_back(sample_.label);
  }
  return absl::OkStatus();
}

uint32_t& Batch::SlotOf(uint64_t id) {
  const size_t mask = slots_.size() - 1;
  size_t place = id & mask;  // Ids are hashes already.
  while (slots_[place] != 0 && ids_[slots_[place]] != id) place = (place + 1) & mask;
  return slots_[place];
}

uint32_t Batch::RowOf(uint64_t id) {
  if (4 * ids_.size() > slots_.size()) {
    slots_.assign(2 * slots_.size(), 0);
    for (uint32_t row = 1; row < ids_.size(); ++row) SlotOf(ids_[row]) = row;
  }
  uint32_t& slot = SlotOf(id);
  if (slot == 0) {
    slot = ids_.size();
    ids_.push_back(id);
    occurrences_.push_back(0);
  }
  return slot;
}

}  // namespace emberps::train
