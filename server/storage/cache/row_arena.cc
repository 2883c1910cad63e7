#include "server/storage/cache/row_arena.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "common/random_id.h"

namespace emberps::server {

RowArena::RowArena(std::span<char> memory) : memory_(memory), salt_(RandomId() | 1) {}

Slot* RowArena::Find(const RowKey& key) const {
  if (index_.size() == 0) return nullptr;
  const uint32_t found = index_.Find(TagOf(key.table, key.hash), [&](uint32_t place) {
    return At(place * kWord)->hash == key.hash && At(place * kWord)->table == key.table;
  });
  return found == RowIndex::kNowhere ? nullptr : At(found * kWord);
}

void RowArena::Find(std::span<const RowKey> keys, size_t floats_wanted, std::span<Slot*> slots,
                    OnFound on_found) const {
  if (index_.size() == 0) {
    std::ranges::fill(slots, nullptr);
    on_found(0, keys.size());
    return;
  }
  // Three stages run a chunk apart, so that each finds in the CPU's cache what the one before asked for. Each is a
  // tight loop, since the CPU overlaps only as many misses of its TLB as fit its window of instructions.
  std::array<uint32_t, 2 * kChunk> tags{};
  const auto end_of = [&](size_t begin) { return std::min(begin + kChunk, keys.size()); };
  const auto ask_index = [&](size_t begin) {
    for (size_t i = begin, end = end_of(begin); i < end; ++i) {
      index_.Prefetch(tags[i % tags.size()] = TagOf(keys[i].table, keys[i].hash));
    }
  };
  const auto ask_rows = [&](size_t begin) {
    const size_t end = end_of(begin);
    for (size_t i = begin; i < end; ++i) {
      const uint32_t place = index_.Guess(tags[i % tags.size()]);
      slots[i] = place == RowIndex::kNowhere ? nullptr : At(place * kWord);
    }
    for (size_t i = begin; i < end; ++i) Slot::Prefetch(slots[i] == nullptr ? At(0) : slots[i], floats_wanted);
  };
  ask_index(0);
  ask_index(kChunk);
  ask_rows(0);
  for (size_t begin = 0; begin < keys.size(); begin += kChunk) {
    ask_index(begin + 2 * kChunk);
    ask_rows(begin + kChunk);
    const size_t end = end_of(begin);
    for (size_t i = begin; i < end; ++i) {
      if (slots[i] != nullptr && (slots[i]->hash != keys[i].hash || slots[i]->table != keys[i].table)) {
        slots[i] = Find(keys[i]);
      }
    }
    on_found(begin, end);
  }
}

Slot* RowArena::Insert(const RowKey& key) {
  const size_t bytes = Slot::BytesFor(key.floats);
  if (promised_bytes_ > 0 && !HasPlenty(bytes)) return nullptr;
  return MakeRoom(bytes) ? &Place(key) : nullptr;
}

bool RowArena::Promise(size_t bytes) {
  if (!HasPlenty(bytes)) return false;
  promised_bytes_ += bytes;
  return true;
}

Slot& RowArena::InsertPromised(const RowKey& key) {
  if (index_.full()) FitIndex();
  return Place(key);
}

bool RowArena::HasPlenty(size_t bytes) const {
  // The index grows by a quarter, and by less than half of the bytes of the slots that are added.
  const size_t index_bytes = std::max(index_.capacity(), 4 * kSmallestIndex) * sizeof(RowIndex::Entry);
  return hand_ == top_ && top_ + 2 * (promised_bytes_ + bytes) + index_bytes / 2 <= row_capacity();
}

Slot& RowArena::Place(const RowKey& key) {
  Slot* slot =
      new (At(gap_)) Slot{.hash = key.hash, .table = key.table, .floats = key.floats, .loaded = IsWhole(key.table)};
  index_.Insert(TagOf(key.table, key.hash), gap_ / kWord);
  gap_ += slot->bytes();
  if (gap_ > hand_) hand_ = top_ = gap_;
  return *slot;
}

bool RowArena::HasRoom(size_t bytes) {
  if (index_.full()) FitIndex();
  return !index_.full() && row_bytes() + bytes <= row_capacity() && (hand_ == top_ || gap_ + bytes <= hand_);
}

std::span<char> RowArena::Lend(size_t bytes) {
  // Changes may pin half of the memory, and reads an eighth.
  const size_t spare = std::max(row_capacity() + lent_bytes_, memory_.size() / 8 * 5) - memory_.size() / 8 * 5;
  lent_bytes_ = std::min(bytes, spare);
  const size_t begin = std::max(top_, row_capacity());
  return memory_.subspan(begin, row_capacity() + lent_bytes_ - begin);
}

bool RowArena::MakeRoom(size_t bytes) {
  // The first whole laps may only count the uses down. After one more, nothing else can go.
  for (int wraps = 0; !HasRoom(bytes);) {
    // With so few clean rows the hand would go far for each, and evict the hot ones among them.
    if (unwritten_bytes_ > row_capacity() / 8 * 7) return false;
    if (hand_ < top_) {
      AdvanceHand();
    } else if (++wraps <= kMostUses + 3) {
      Wrap();
    } else {
      return false;
    }
  }
  return true;
}

void RowArena::AdvanceHand() {
  Slot& slot = *At(hand_);
  const size_t bytes = slot.bytes();
  const uint32_t tag = TagOf(slot.table, slot.hash);
  // Only a guess at a slot's place, which holds where rows are of one size.
  if (const size_t ahead = hand_ + 8 * bytes; ahead + sizeof(Slot) <= top_) {
    index_.Prefetch(TagOf(At(ahead)->table, At(ahead)->hash));
    __builtin_prefetch(memory_.data() + ahead + 8 * bytes);
  }
  if (slot.pins == 0 && !slot.unwritten() && slot.uses == 0) {
    if (slot.row.sequence != 0) whole_tables_.erase(slot.table);
    ++evictions_;
    index_.Erase(tag, hand_ / kWord);
  } else {
    if (slot.uses > 0) --slot.uses;
    if (gap_ != hand_) {
      index_.Replace(tag, hand_ / kWord, gap_ / kWord);
      std::memmove(At(gap_), &slot, bytes);
      ++moves_;
    }
    gap_ += bytes;
  }
  hand_ += bytes;
}

void RowArena::Wrap() {
  // The gap joins the free space at the top, where the index can use it too.
  top_ = hand_ = gap_;
  const size_t capacity = index_.capacity();
  FitIndex();
  if (index_.capacity() == capacity) gap_ = hand_ = kStart;
}

void RowArena::FitIndex() {
  // Growing by a quarter keeps the index between 10 and 12.5 bytes per row.
  const size_t wanted = std::max(kSmallestIndex, index_.size() * 25 / 16);
  const size_t capacity =
      std::min(wanted, (memory_.size() - top_) / sizeof(RowIndex::Entry)) / RowIndex::kLine * RowIndex::kLine;
  const bool grow = index_.full() && capacity > index_.capacity() + index_.capacity() / 32;
  const bool shrink = capacity < index_.capacity() / 2;
  if (!grow && !shrink) return;
  auto* end = reinterpret_cast<RowIndex::Entry*>(memory_.data() + memory_.size());
  index_.MoveTo({end - capacity, capacity});
}

}  // namespace emberps::server
