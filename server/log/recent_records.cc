#include "server/log/recent_records.h"

namespace emberps::server {

void RecentRecords::Add(uint64_t sequence, Shared record, size_t bytes) {
  const MutexLock lock(mutex_);
  while (!entries_.empty() && (first_ + entries_.size() != sequence || bytes_ + bytes > kMostBytes)) DropOldest();
  if (entries_.empty()) first_ = sequence;
  entries_.push_back({std::move(record), bytes});
  bytes_ += bytes;
}

void RecentRecords::DropThrough(uint64_t sequence) {
  const MutexLock lock(mutex_);
  while (!entries_.empty() && first_ <= sequence) DropOldest();
}

void RecentRecords::DropOldest() {
  bytes_ -= entries_.front().bytes;
  entries_.pop_front();
  ++first_;
}

std::vector<RecentRecords::Shared> RecentRecords::Read(uint64_t after, size_t bytes) const {
  const MutexLock lock(mutex_);
  std::vector<Shared> records;
  if (after + 1 < first_) return records;
  size_t total = 0;
  for (size_t index = after + 1 - first_; index < entries_.size(); ++index) {
    total += entries_[index].bytes;
    if (total > bytes && !records.empty()) break;
    records.push_back(entries_[index].record);
  }
  return records;
}

}  // namespace emberps::server
