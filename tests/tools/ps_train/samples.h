// Samples for tests: from a file's text, or from a list.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ps_train/data/batch.h"
#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

inline bool operator==(const Feature& a, const Feature& b) {
  return a.id == b.id && a.value == b.value && a.field == b.field && a.numeric == b.numeric;
}

inline bool operator==(const Sample& a, const Sample& b) {
  return a.label == b.label && a.features == b.features && a.weight == b.weight;
}

absl::StatusOr<std::vector<Sample>> ReadAll(const Dataset& dataset, Share share = {},
                                            std::optional<uint64_t> seed = std::nullopt);

struct Parsed {
  Layout layout;
  std::vector<Sample> train;
  std::vector<Sample> test;
};

absl::StatusOr<Parsed> ParseFiles(const InputOptions& options);

// Writes "train.txt", and "test.txt" unless `test` is empty, and reads them back.
absl::StatusOr<Parsed> ParseText(const std::string& train, InputOptions options = {}, const std::string& test = "");

std::vector<float> LabelsOf(const std::vector<Sample>& samples);

// Ignores shares and seeds.
class SampleList : public Dataset {
 public:
  explicit SampleList(std::vector<Sample> samples) : samples_(std::move(samples)) {}

  absl::StatusOr<std::unique_ptr<SampleReader>> Read(Share share, std::optional<uint64_t> seed) const override;

  // All the samples, with their values as they are.
  Batch AsBatch() const;

 private:
  std::vector<Sample> samples_;
};

}  // namespace emberps::train
