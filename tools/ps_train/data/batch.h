#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/data/encoder.h"

namespace emberps::train {

// Encoded samples that refer to their ids by index, so that each row is pulled and pushed once. It reuses its memory.
class Batch {
 public:
  // The first id of every batch. Its weight is the model's bias.
  static constexpr uint64_t kBiasId = 0;

  struct Entry {
    // An index into ids().
    uint32_t row;
    uint32_t field;
    float value;
  };

  // Replaces the content with up to `most` samples. It is empty only at the end of the data.
  absl::Status Fill(SampleReader& reader, const Encoder& encoder, size_t most);

  // The same, a sample at a time.
  void Clear();
  void Add(const Sample& sample, const Encoder& encoder);

  size_t size() const { return labels_.size(); }
  float weight(size_t sample) const { return weights_[sample]; }
  float label(size_t sample) const { return labels_[sample]; }
  std::span<const Entry> entries(size_t sample) const {
    return {entries_.data() + starts_[sample], entries_.data() + starts_[sample + 1]};
  }

  // The linear terms of numeric features, which use only their row's weight.
  std::span<const Entry> terms(size_t sample) const {
    return {terms_.data() + term_starts_[sample], terms_.data() + term_starts_[sample + 1]};
  }

  // Without repeats.
  const std::vector<uint64_t>& ids() const { return ids_; }
  // How many entries refer to each id.
  const std::vector<uint32_t>& occurrences() const { return occurrences_; }

 private:
  uint32_t& SlotOf(uint64_t id);
  // Also counts an occurrence.
  uint32_t RowOf(uint64_t id);

  std::vector<float> labels_;
  std::vector<float> weights_;
  std::vector<size_t> starts_;
  std::vector<Entry> entries_;
  std::vector<size_t> term_starts_;
  std::vector<Entry> terms_;
  std::vector<uint64_t> ids_;
  std::vector<uint32_t> occurrences_;
  // An open-addressing index of `ids_`, where 0 is free. Abseil's maps give their memory back when cleared.
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(64);
  Sample sample_;
};

}  // namespace emberps::train
