#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace emberps {

// Numbers the distinct ids of a batch in order of first appearance. It sits on every pull and push, so it is a bare
// array of positions that stays in the CPU's cache, with no erasing.
class IdIndex {
 public:
  // Makes room for `count` more calls of Insert.
  void Reserve(size_t count) {
    const size_t needed = ids_.size() + count;
    if (needed * 2 <= slots_.size()) return;
    ids_.reserve(std::bit_ceil(needed));
    slots_.assign(std::bit_ceil(needed * 4), kEmpty);
    shift_ = std::countl_zero(slots_.size() - 1);
    for (uint32_t number = 0; number < ids_.size(); ++number) SlotOf(ids_[number]) = number;
  }

  // The id's number, which is the old size() if the id is new.
  uint32_t Insert(uint64_t id) {
    uint32_t& slot = SlotOf(id);
    if (slot == kEmpty) {
      slot = static_cast<uint32_t>(ids_.size());
      ids_.push_back(id);
    }
    return slot;
  }

  size_t size() const { return ids_.size(); }
  std::span<const uint64_t> ids() const { return ids_; }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  uint32_t& SlotOf(uint64_t id) {
    size_t at = ((id ^ (id >> 32)) * 0xd1342543de82ef95) >> shift_;
    while (slots_[at] != kEmpty && ids_[slots_[at]] != id) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  std::vector<uint64_t> ids_;
  std::vector<uint32_t> slots_;
  int shift_ = 0;
};

}  // namespace emberps
