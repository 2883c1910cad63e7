#include "tests/tools/ps_train/samples.h"

#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tools/ps_train/input/file_dataset.h"

namespace emberps::train {
namespace {

class ListReader : public SampleReader {
 public:
  explicit ListReader(const std::vector<Sample>& samples) : samples_(samples) {}

  absl::StatusOr<bool> Next(Sample& sample) override {
    if (next_ == samples_.size()) return false;
    sample = samples_[next_++];
    return true;
  }
  uint64_t EstimatedSize() const override { return samples_.size(); }

 private:
  const std::vector<Sample>& samples_;
  size_t next_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<Sample>> ReadAll(const Dataset& dataset, Share share, std::optional<uint64_t> seed) {
  EMBER_ASSIGN_OR_RETURN(const auto reader, dataset.Read(share, seed));
  std::vector<Sample> samples;
  for (Sample sample;; samples.push_back(sample)) {
    EMBER_ASSIGN_OR_RETURN(const bool more, reader->Next(sample));
    if (!more) return samples;
  }
}

absl::StatusOr<Parsed> ParseText(const std::string& train, InputOptions options, const std::string& test) {
  const TempDir folder;
  options.train = {folder.Write("train.txt", train)};
  if (!test.empty()) options.test = {folder.Write("test.txt", test)};
  return ParseFiles(options);
}

absl::StatusOr<Parsed> ParseFiles(const InputOptions& options) {
  Parsed parsed;
  EMBER_ASSIGN_OR_RETURN(parsed.layout, DetectLayout(options));
  EMBER_ASSIGN_OR_RETURN(parsed.train, ReadAll(FileDataset(parsed.layout.train)));
  if (parsed.layout.test) {
    EMBER_ASSIGN_OR_RETURN(parsed.test, ReadAll(FileDataset(*parsed.layout.test)));
  }
  return parsed;
}

std::vector<float> LabelsOf(const std::vector<Sample>& samples) {
  std::vector<float> labels;
  for (const Sample& sample : samples) labels.push_back(sample.label);
  return labels;
}

absl::StatusOr<std::unique_ptr<SampleReader>> SampleList::Read(Share /*share*/,
                                                               std::optional<uint64_t> /*seed*/) const {
  return std::make_unique<ListReader>(samples_);
}

Batch SampleList::AsBatch() const {
  ListReader reader(samples_);
  Batch batch;
  EXPECT_OK(batch.Fill(reader, Encoder({}, 0), samples_.size()));
  return batch;
}

}  // namespace emberps::train
