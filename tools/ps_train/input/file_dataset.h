#pragma once

#include <cstddef>
#include <vector>

#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// One sample in this many is held out when there is no test file.
inline constexpr uint64_t kHoldOutOneIn = 10;

// Files that are streamed on every pass. A reader of a large input reads only its own pieces. A reader of a small one
// scans all of it, and parses only its own samples.
class FileDataset : public Dataset {
 public:
  enum class Part { kAll, kKept, kHeldOut };

  // Enough for drawing a few samples from several places.
  static constexpr size_t kDrawingWindowBytes = size_t{8} << 20;

  // A reader holds `window_bytes` of its share at a time, and shuffles within them.
  explicit FileDataset(Input input, Part part = Part::kAll, size_t window_bytes = size_t{32} << 20);

  absl::StatusOr<std::unique_ptr<SampleReader>> Read(Share share, std::optional<uint64_t> seed) const override;

 private:
  class Reader;

  Input input_;
  bool small_;
  std::vector<Piece> pieces_;
  Part part_;
  size_t window_bytes_;
};

}  // namespace emberps::train
