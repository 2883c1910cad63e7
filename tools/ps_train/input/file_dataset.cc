#include "tools/ps_train/input/file_dataset.h"

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "common/status.h"

namespace emberps::train {
namespace {

// One of every run of records, at a place that varies, so that a period in the file does not bias the choice.
bool IsHeldOut(uint64_t record) { return HashId(record / kHoldOutOneIn) % kHoldOutOneIn == record % kHoldOutOneIn; }

}  // namespace

class FileDataset::Reader : public SampleReader {
 public:
  Reader(const FileDataset& dataset, RecordReader records, Share share, std::optional<uint64_t> seed)
      : dataset_(dataset), records_(std::move(records)), parser_(dataset.layout_.parser), share_(share) {
    if (seed) random_.emplace(HashId(*seed) + share.index);
  }

  absl::StatusOr<bool> Next(Sample& sample) override {
    if (next_ == window_.size()) EMBER_RETURN_IF_ERROR(FillWindow());
    if (window_.empty()) return false;
    // In shuffled order, each of a record's cache lines is a miss.
    if (next_ + 1 < window_.size()) {
      const Entry& ahead = window_[next_ + 1];
      for (size_t at = 0; at < ahead.size; at += 64) __builtin_prefetch(text_.data() + ahead.offset + at);
    }
    const Entry& entry = window_[next_++];
    const absl::Status status = Parse(entry, sample);
    if (!status.ok()) return FirstError(entry, status);
    return true;
  }

  uint64_t EstimatedSize() const override {
    const double fraction = at_end_ ? 1 : std::clamp(records_.FractionRead(), 1e-9, 1.0);
    return static_cast<uint64_t>(static_cast<double>(taken_) / fraction);
  }

 private:
  struct Entry {
    uint64_t line;
    uint32_t offset;
    uint32_t size;
  };

  absl::Status FillWindow() {
    text_.clear();
    window_.clear();
    next_ = 0;
    const size_t limit = random_ ? dataset_.window_bytes_ : std::min(dataset_.window_bytes_, size_t{1} << 20);
    text_.reserve(limit);
    while (!at_end_ && text_.size() + window_.size() * sizeof(Entry) < limit) {
      absl::string_view record;
      EMBER_ASSIGN_OR_RETURN(const bool more, records_.Next(record));
      at_end_ = !more;
      if (at_end_ || !TakesNext()) continue;
      window_.push_back(
          {records_.line_number(), static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(record.size())});
      text_.append(record.data(), record.size());
    }
    taken_ += window_.size();
    if (random_) std::ranges::shuffle(window_, *random_);
    return absl::OkStatus();
  }

  bool TakesNext() {
    const Part part = dataset_.part_;
    if (part != Part::kAll && IsHeldOut(in_file_++) != (part == Part::kHeldOut)) return false;
    return in_part_++ % share_.count == share_.index;
  }

  absl::Status Parse(const Entry& entry, Sample& sample) {
    sample.features.clear();
    return parser_({text_.data() + entry.offset, entry.size}, sample);
  }

  // People fix a file from the top, so this looks for an earlier error than the one that shuffling came upon.
  absl::Status FirstError(Entry found, const absl::Status& status) {
    const std::string& path = dataset_.layout_.file.path;
    std::ranges::sort(window_, {}, &Entry::line);
    Sample scratch;
    for (const Entry& entry : window_) {
      if (entry.line >= found.line) break;
      if (const absl::Status earlier = Parse(entry, scratch); !earlier.ok()) return AtLine(earlier, path, entry.line);
    }
    return AtLine(status, path, found.line);
  }

  const FileDataset& dataset_;
  RecordReader records_;
  Parser parser_;
  Share share_;
  std::optional<std::mt19937_64> random_;
  std::string text_;
  std::vector<Entry> window_;
  size_t next_ = 0;
  bool at_end_ = false;
  uint64_t in_file_ = 0;
  uint64_t in_part_ = 0;
  uint64_t taken_ = 0;
};

absl::StatusOr<std::unique_ptr<SampleReader>> FileDataset::Read(Share share, std::optional<uint64_t> seed) const {
  EMBER_ASSIGN_OR_RETURN(RecordReader records, RecordReader::Open(layout_.file));
  return std::make_unique<Reader>(*this, std::move(records), share, seed);
}

}  // namespace emberps::train
