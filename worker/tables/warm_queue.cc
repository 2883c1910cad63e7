#include "worker/tables/warm_queue.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace emberps {

std::vector<WarmHint> WarmQueue::Split(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids) {
  const size_t most = kRoundBytes / table->row_bytes;
  std::vector<WarmHint> hints;
  for (size_t begin = 0; begin < ids.size(); begin += most) {
    const std::span<const uint64_t> part = ids.subspan(begin, std::min(most, ids.size() - begin));
    hints.push_back({table, {part.begin(), part.end()}});
  }
  return hints;
}

void WarmQueue::Add(std::vector<WarmHint> hints) {
  for (const WarmHint& hint : hints) ids_ += hint.ids.size();
  while (!hints_.empty() && (ids_ > kMaxIds || hints_.size() + hints.size() > kMaxHints)) TakeOldest();
  std::ranges::move(hints, std::back_inserter(hints_));
}

std::vector<WarmHint> WarmQueue::TakeRound() {
  std::vector<WarmHint> round;
  for (size_t bytes = 0; !hints_.empty();) {
    bytes += hints_.front().ids.size() * hints_.front().table->row_bytes;
    if (bytes > kRoundBytes) break;
    round.push_back(TakeOldest());
  }
  return round;
}

WarmHint WarmQueue::TakeOldest() {
  WarmHint oldest = std::move(hints_.front());
  hints_.pop_front();
  ids_ -= oldest.ids.size();
  return oldest;
}

}  // namespace emberps
