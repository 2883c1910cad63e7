#pragma once

#include <cstddef>
#include <utility>

#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// One sample in this many is held out when there is no test file.
inline constexpr uint64_t kHoldOutOneIn = 10;

// A file that is streamed on every pass. Each reader scans all of it, and parses only its own share.
class FileDataset : public Dataset {
 public:
  enum class Part { kAll, kKept, kHeldOut };

  // A reader holds `window_bytes` of its share at a time, and shuffles within them.
  explicit FileDataset(FileLayout layout, Part part = Part::kAll, size_t window_bytes = size_t{32} << 20)
      : layout_(std::move(layout)), part_(part), window_bytes_(window_bytes) {}

  absl::StatusOr<std::unique_ptr<SampleReader>> Read(Share share, std::optional<uint64_t> seed) const override;

 private:
  class Reader;

  FileLayout layout_;
  Part part_;
  size_t window_bytes_;
};

}  // namespace emberps::train
