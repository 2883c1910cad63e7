#pragma once

#include <glog/logging.h>

#include <cstdint>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "server/storage/cache/row_index.h"
#include "server/storage/row.h"

namespace emberps::server {

#pragma pack(push, 4)
// A row in the cache. Its floats follow it in memory.
struct Slot {
  uint64_t hash;
  uint32_t table;
  uint32_t floats : 15;
  uint32_t pins : 8;
  bool loaded : 1;           // `row` is valid. Until then the slot only holds the row's place.
  uint32_t uses : 2;         // A use adds one, and the clock's hand takes one as it passes.
  bool dirty : 1;            // Changed since it was last copied out for RocksDB.
  bool writing : 1;          // A copy is on its way to RocksDB.
  RowKind writing_kind : 2;  // Of that copy.
  RowKind stored_kind : 2;   // Of what RocksDB holds.
  Row row;

  static constexpr size_t BytesFor(size_t floats) { return sizeof(Slot) + floats * sizeof(float); }
  size_t bytes() const { return BytesFor(floats); }
  RowKey key() const { return {hash, table, floats}; }
  bool unwritten() const { return dirty || writing; }

  // Asks the CPU for a slot and its first floats. It fetches the rest of a long row by itself. The second-level cache
  // can have more misses under way than the first. Unless this is inlined, g++ finds that it has no effect and drops
  // it.
  [[gnu::always_inline]] static void Prefetch(const Slot* slot, size_t floats) {
    constexpr size_t kLine = 64;
    constexpr int kSecondLevel = 2;
    const char* bytes = reinterpret_cast<const char*>(slot);
    const size_t last = std::min(BytesFor(floats), 4 * kLine) - 1;
    for (size_t at = 0; at < last; at += kLine) __builtin_prefetch(bytes + at, 0, kSecondLevel);
    __builtin_prefetch(bytes + last, 0, kSecondLevel);
  }

  // A pinned row is never evicted.
  void Pin() { CHECK(++pins != 0) << "a row has too many pins"; }
  void Unpin() { CHECK(pins-- != 0) << "a row is unpinned more often than pinned"; }

  // Copies in the stored row, unless the slot is loaded already.
  void Load(absl::string_view stored) {
    if (loaded) return;
    std::memcpy(static_cast<void*>(&row), stored.data(), stored.size());
    loaded = true;
    stored_kind = row.kind;
  }
};
#pragma pack(pop)
static_assert(sizeof(Slot) == 28);

// Rows of any sizes and their index, in one fixed block of memory: rows grow up from its start and the index down from
// its end. When they meet, a CLOCK hand goes round the rows and evicts those that are clean, unpinned and not recently
// used. The only free space is the gap behind the hand; a row that stays slides down across it. With rows of one size
// each eviction makes exactly the room for the next row, and nothing slides. Not thread-safe.
class RowArena {
 public:
  // `memory` is whole cache lines, and at most kMostBytes.
  explicit RowArena(std::span<char> memory);
  static constexpr size_t kMostBytes = size_t{15} << 30;

  static constexpr size_t kChunk = 32;
  using OnFound = absl::FunctionRef<void(size_t begin, size_t end)>;
  // Sets `slots[i]` to the slot of `keys[i]`, or null, and prefetches the first `floats_wanted` floats of each.
  // `on_found` gets the bounds of kChunk of them at a time, while those are in the CPU's cache and the next are
  // on their way. It may InsertPromised if the keys are distinct.
  void Find(
      std::span<const RowKey> keys, size_t floats_wanted, std::span<Slot*> slots,
      OnFound on_found = [](size_t, size_t) {}) const;
  Slot* Find(const RowKey& key) const;

  // Adds a slot for a key that has none. It may evict and move others. Null if there is no room until rows are written
  // back or promises end. The slot starts as a loaded absent row if its table IsWhole, and otherwise as not loaded.
  Slot* Insert(const RowKey& key);

  // Sets room aside for slots of that many bytes, if there is plenty, and evicts nothing until it is given back.
  bool Promise(size_t bytes);
  void EndPromise(size_t bytes) { promised_bytes_ -= bytes; }
  // Insert, within a promise. It moves no other slot.
  Slot& InsertPromised(const RowKey& key);

  // Counts a use, unless the slot lies just behind the hand. A warm, a pull and its push are then one use of a new row,
  // so that one-time ids are the first to go.
  void Touch(Slot& slot) const {
    const auto behind = static_cast<size_t>(memory_.data() + gap_ - reinterpret_cast<char*>(&slot));
    if (slot.uses < kMostUses && behind > memory_.size() / 64) ++slot.uses;
  }

  // Pointers to slots that cannot be evicted stay valid for as long as this stays the same.
  uint64_t moves() const { return moves_; }

  uint64_t evictions() const { return evictions_; }

  // Whether RocksDB is known to hold no row or tombstone of this table that is not cached too.
  bool IsWhole(uint32_t table) const { return whole_tables_.contains(table); }
  void SetWhole(uint32_t table) { whole_tables_.insert(table); }
  void ForgetTable(uint32_t table) { whole_tables_.erase(table); }

  // The only way to change a slot's `dirty` and `writing`.
  void SetUnwritten(Slot& slot, bool dirty, bool writing) {
    if (slot.unwritten()) unwritten_bytes_ -= slot.bytes();
    slot.dirty = dirty;
    slot.writing = writing;
    if (slot.unwritten()) unwritten_bytes_ += slot.bytes();
  }

  template <class Visit>
  void ForEachUnwritten(Visit visit) {
    if (unwritten_bytes_ == 0) return;
    for (const auto& [begin, end] : {std::pair(kStart, gap_), std::pair(hand_, top_)}) {
      for (size_t offset = begin; offset < end; offset += At(offset)->bytes()) {
        __builtin_prefetch(memory_.data() + offset + 2048);
        if (At(offset)->unwritten()) visit(*At(offset));
      }
    }
  }

  size_t rows() const { return index_.size(); }
  size_t used_bytes() const { return row_bytes() + index_.capacity() * sizeof(RowIndex::Entry); }
  size_t unwritten_bytes() const { return unwritten_bytes_; }
  // What the index and the loan leave for rows.
  size_t row_capacity() const { return memory_.size() - index_.capacity() * sizeof(RowIndex::Entry) - lent_bytes_; }

  // Keeps rows out of `bytes` below the index, or of as many as it can spare. Returns the part of those
  // that they have left so far. They leave the rest as others are inserted, within a lap of the hand.
  std::span<char> Lend(size_t bytes);

 private:
  // The index counts places in words, and place 0 is RowIndex::kNowhere.
  static constexpr size_t kWord = 4;
  static constexpr size_t kStart = kWord;
  static constexpr int kMostUses = 3;
  static constexpr size_t kSmallestIndex = 256;

  Slot* At(size_t offset) const { return reinterpret_cast<Slot*>(memory_.data() + offset); }
  uint32_t TagOf(uint32_t table, uint64_t hash) const { return ((hash + table * salt_) * salt_) >> 32; }
  size_t row_bytes() const { return top_ - (hand_ - gap_); }
  bool HasPlenty(size_t bytes) const;
  bool HasRoom(size_t bytes);
  Slot& Place(const RowKey& key);
  bool MakeRoom(size_t bytes);
  void AdvanceHand();
  void Wrap();
  void FitIndex();

  const std::span<char> memory_;
  // Random, so that chosen ids cannot pile up in the index.
  const uint64_t salt_;
  RowIndex index_;
  // Rows lie in [kStart, gap_) and [hand_, top_).
  size_t gap_ = kStart;
  size_t hand_ = kStart;
  size_t top_ = kStart;
  size_t unwritten_bytes_ = 0;
  size_t promised_bytes_ = 0;
  size_t lent_bytes_ = 0;
  uint64_t moves_ = 0;
  uint64_t evictions_ = 0;
  absl::flat_hash_set<uint32_t> whole_tables_;
};

}  // namespace emberps::server
