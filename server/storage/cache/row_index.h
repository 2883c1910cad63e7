#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace emberps::server {

// An open-addressing index from 32-bit tags to places in a stripe, over memory that the stripe owns. A tag alone gives
// an entry's home, so that growing and erasing never touch a row. Tags may repeat. Not thread-safe.
class RowIndex {
 public:
  struct Entry {
    uint32_t tag;
    uint32_t place;  // kNowhere if the entry is free.
  };
  static constexpr uint32_t kNowhere = 0;
  // Probing starts at a multiple of this many entries, which fill one cache line. A capacity is such a multiple.
  static constexpr size_t kLine = 8;

  // How many entries an index of this capacity should hold at most.
  static size_t RoomIn(size_t capacity) { return capacity * 4 / 5; }

  size_t size() const { return size_; }
  size_t capacity() const { return entries_.size(); }
  bool full() const { return size_ >= RoomIn(capacity()); }

  // Moves into `memory`, which may overlap the present one.
  void MoveTo(std::span<Entry> memory) {
    const std::vector<Entry> old(entries_.begin(), entries_.end());
    entries_ = memory;
    std::ranges::fill(entries_, Entry{});
    size_ = 0;
    for (const Entry& entry : old) {
      if (entry.place != kNowhere) Insert(entry.tag, entry.place);
    }
  }

  void Prefetch(uint32_t tag) const { __builtin_prefetch(&entries_[Home(tag)]); }

  // A place under `tag`, or kNowhere. It looks through the home line without a branch that could be mispredicted.
  uint32_t Guess(uint32_t tag) const {
    const Entry* line = &entries_[Home(tag)];
    uint32_t place = kNowhere;
#pragma GCC unroll 8
    for (size_t i = 1; i <= kLine; ++i) {
      const Entry entry = line[kLine - i];
      place = __builtin_expect_with_probability(entry.tag == tag, 1, 0.5) ? entry.place : place;
    }
    if (place != kNowhere || line[kLine - 1].place == kNowhere) return place;
    return Find(tag, [](uint32_t) { return true; });
  }

  // The first place under `tag` that `accept` takes, or kNowhere.
  template <class Accept>
  uint32_t Find(uint32_t tag, Accept accept) const {
    size_t at = Home(tag);
    while (entries_[at].place != kNowhere && !(entries_[at].tag == tag && accept(entries_[at].place))) at = Next(at);
    return entries_[at].place;
  }

  // The index is not full.
  void Insert(uint32_t tag, uint32_t place) {
    entries_[SlotOf(tag, kNowhere)] = {tag, place};
    ++size_;
  }

  void Replace(uint32_t tag, uint32_t place, uint32_t new_place) { entries_[SlotOf(tag, place)].place = new_place; }

  // Shifts later entries back into the hole, so that there are no tombstones.
  void Erase(uint32_t tag, uint32_t place) {
    size_t hole = SlotOf(tag, place);
    for (size_t at = Next(hole); entries_[at].place != kNowhere; at = Next(at)) {
      if (Distance(Home(entries_[at].tag), at) < Distance(hole, at)) continue;
      entries_[hole] = entries_[at];
      hole = at;
    }
    entries_[hole] = {};
    --size_;
  }

 private:
  size_t Home(uint32_t tag) const { return ((uint64_t{tag} * entries_.size()) >> 32) / kLine * kLine; }
  size_t Next(size_t at) const { return at + 1 == entries_.size() ? 0 : at + 1; }
  size_t Distance(size_t from, size_t to) const { return to >= from ? to - from : to + entries_.size() - from; }

  size_t SlotOf(uint32_t tag, uint32_t place) const {
    size_t at = Home(tag);
    while (entries_[at].place != place) at = Next(at);
    return at;
  }

  std::span<Entry> entries_;
  size_t size_ = 0;
};

}  // namespace emberps::server
