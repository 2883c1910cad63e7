#include "tools/ps_train/input/file_dataset.h"

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <utility>

#include "common/status.h"

namespace emberps::train {
namespace {

// One of every run of records, at a place that varies, so that a period in the file does not bias the choice.
bool IsHeldOut(uint64_t record) { return HashId(record / kHoldOutOneIn) % kHoldOutOneIn == record % kHoldOutOneIn; }

// Multiples of the golden ratio spread evenly from 0 to 1.
double PlaceOf(uint64_t record) { return static_cast<double>((record * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53; }

}  // namespace

class FileDataset::Reader : public SampleReader {
 public:
  Reader(const FileDataset& dataset, std::vector<Piece> pieces, Share share, std::optional<uint64_t> seed)
      : dataset_(dataset), pieces_(std::move(pieces)), share_(share) {
    if (seed) random_.emplace(HashId(*seed) + share.index);
    if (random_ && !dataset_.small_) std::ranges::shuffle(pieces_, *random_);
  }

  absl::StatusOr<bool> Next(Sample& sample) override {
    if (next_ == window_.size()) EMBER_RETURN_IF_ERROR(FillWindow());
    if (window_.empty()) return false;
    // In shuffled order, each of a record's cache lines is a miss.
    if (next_ + 1 < window_.size()) {
      const Entry& ahead = window_[next_ + 1];
      for (size_t at = 0; at < ahead.size; at += 64) __builtin_prefetch(text_.data() + ahead.start + at);
    }
    const Entry& entry = window_[next_++];
    const absl::Status status = Parse(entry, sample);
    if (!status.ok()) return FirstError(entry, status);
    return true;
  }

  uint64_t EstimatedSize() const override {
    double all = 0;
    double read = 0;
    for (size_t i = 0; i < pieces_.size(); ++i) {
      const double bytes = static_cast<double>(pieces_[i].bytes) * (pieces_[i].to - pieces_[i].from);
      all += bytes;
      if (i < piece_) read += bytes;
      if (i == piece_ && records_) read += bytes * FractionOf(pieces_[i], *records_);
    }
    return read > 0 ? static_cast<uint64_t>(static_cast<double>(taken_) * (all / read)) : 0;
  }

 private:
  struct Entry {
    FileLayout* layout;
    // `offset` is in the file, and `start` in `text_`.
    uint64_t offset;
    uint32_t start;
    uint32_t size;
  };

  static double FractionOf(const Piece& piece, const RecordReader& records) {
    if (piece.begin == 0 && piece.end == UINT64_MAX) return records.FractionRead();
    return static_cast<double>(records.offset() - piece.begin) / static_cast<double>(piece.bytes);
  }

  absl::Status FillWindow() {
    text_.clear();
    window_.clear();
    next_ = 0;
    std::erase_if(layouts_, [&](const auto& entry) { return &entry.second != layout_; });
    const size_t limit = random_ ? dataset_.window_bytes_ : std::min(dataset_.window_bytes_, size_t{1} << 20);
    text_.reserve(limit);
    while (piece_ < pieces_.size() && text_.size() + window_.size() * sizeof(Entry) < limit) {
      if (!records_) {
        EMBER_ASSIGN_OR_RETURN(records_, Open(pieces_[piece_]));
      }
      absl::string_view record;
      EMBER_ASSIGN_OR_RETURN(const bool more, records_->Next(record));
      if (!more) {
        records_.reset();
        ++piece_;
      } else if (TakesNext()) {
        window_.push_back(
            {layout_, records_->offset(), static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(record.size())});
        text_.append(record.data(), record.size());
      }
    }
    taken_ += window_.size();
    if (random_) std::ranges::shuffle(window_, *random_);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<RecordReader>> Open(const Piece& piece) {
    if (!layouts_.contains(piece.file)) {
      EMBER_ASSIGN_OR_RETURN(layouts_[piece.file], dataset_.input_.layout_of(dataset_.input_.files[piece.file].path));
    }
    layout_ = &layouts_[piece.file];
    // Every reader of the piece must number its records alike, whatever it has read before.
    if (!dataset_.small_) in_input_ = FeatureId(piece.file, piece.begin) / 2;
    EMBER_ASSIGN_OR_RETURN(RecordReader records, RecordReader::Open(layout_->file));
    const auto parses = [parser = layout_->parser, sample = Sample()](absl::string_view line) mutable {
      sample.features.clear();
      return parser(line, sample).ok();
    };
    EMBER_RETURN_IF_ERROR(records.Limit(piece.begin, piece.end, parses));
    return std::make_unique<RecordReader>(std::move(records));
  }

  bool TakesNext() {
    const uint64_t record = in_input_++;
    const Part part = dataset_.part_;
    if (part != Part::kAll && IsHeldOut(record) != (part == Part::kHeldOut)) return false;
    if (dataset_.small_) return in_part_++ % share_.count == share_.index;
    return pieces_[piece_].from <= PlaceOf(record) && PlaceOf(record) < pieces_[piece_].to;
  }

  absl::Status Parse(const Entry& entry, Sample& sample) {
    sample.features.clear();
    return entry.layout->parser({text_.data() + entry.start, entry.size}, sample);
  }

  // People fix a file from the top, so this looks for an earlier error than the one that shuffling came upon.
  absl::Status FirstError(Entry found, const absl::Status& status) {
    std::ranges::sort(window_, {}, &Entry::start);
    Sample scratch;
    for (const Entry& entry : window_) {
      if (entry.start >= found.start) break;
      if (const absl::Status earlier = Parse(entry, scratch); !earlier.ok())
        return AtOffset(earlier, entry.layout->file.path, entry.offset);
    }
    return AtOffset(status, found.layout->file.path, found.offset);
  }

  const FileDataset& dataset_;
  std::vector<Piece> pieces_;
  Share share_;
  std::optional<std::mt19937_64> random_;
  // Of the files in the window.
  std::map<size_t, FileLayout> layouts_;
  // The piece that is being read. `records_` is null until it is opened.
  size_t piece_ = 0;
  FileLayout* layout_ = nullptr;
  std::unique_ptr<RecordReader> records_;
  std::string text_;
  std::vector<Entry> window_;
  size_t next_ = 0;
  uint64_t in_input_ = 0;
  uint64_t in_part_ = 0;
  uint64_t taken_ = 0;
};

FileDataset::FileDataset(Input input, Part part, size_t window_bytes)
    : input_(std::move(input)),
      small_(IsSmall(input_.files)),
      pieces_(small_ ? WholeFiles(input_.files) : CutFiles(input_.files)),
      part_(part),
      window_bytes_(window_bytes) {}

absl::StatusOr<std::unique_ptr<SampleReader>> FileDataset::Read(Share share, std::optional<uint64_t> seed) const {
  // A single reader that does not shuffle needs no pieces.
  const bool whole = small_ || (share.count == 1 && !seed && part_ == Part::kAll);
  return std::make_unique<Reader>(*this, whole ? WholeFiles(input_.files) : PiecesOf(pieces_, share), share, seed);
}

}  // namespace emberps::train
