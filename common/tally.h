#pragma once

#include <algorithm>
#include <limits>

namespace emberps {

// What is counted of an id, in a push and in a row alike. By default, one occurrence that was shown and not clicked.
struct Tally {
  float occurrences = 1;
  float shows = 1;
  float clicks = 0;

  double score() const { return 0.1 * (double{shows} - clicks) + clicks; }

  bool valid() const {
    const auto is_count = [](float count) { return count >= 0 && count <= kLargest; };
    return is_count(occurrences) && is_count(shows) && is_count(clicks);
  }

  void Add(const Tally& other) {
    occurrences = std::min(occurrences + other.occurrences, kLargest);
    shows = std::min(shows + other.shows, kLargest);
    clicks = std::min(clicks + other.clicks, kLargest);
  }

 private:
  static constexpr float kLargest = std::numeric_limits<float>::max();
};

}  // namespace emberps
