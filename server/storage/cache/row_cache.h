#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/shard.h"
#include "server/storage/cache/index_budget.h"
#include "server/storage/cache/stripe.h"
#include "server/storage/row_store.h"

namespace emberps::v1 {
class CacheStatus;
}

namespace emberps::server {

// The hot rows of every table, in a fixed amount of memory in front of the store. Reads go through Read, changes
// through PinnedRows, and changed rows leave through WriteBack. Thread-safe.
class RowCache {
 public:
  // Gets some of a batch's rows with their positions in it, ascending. It runs under a stripe's lock.
  using Reader = absl::FunctionRef<void(std::span<const uint32_t> positions, std::span<const Row* const> rows)>;

  // `request_write_back` is called, under a stripe's lock, when changed rows crowd out the others.
  static absl::StatusOr<std::unique_ptr<RowCache>> Create(size_t bytes, Shard shard, RowStore& store,
                                                          std::function<void()> request_write_back);
  ~RowCache();

  // Shows `reader` every row once, as null if it has no weights. It will look at about `floats_wanted` floats of each.
  // Rows from the store are cached where there is room, so a read never waits for write-back.
  absl::Status Read(std::span<const RowKey> keys, size_t floats_wanted, Reader reader);

  // Declares that the store has no rows of a table, so that misses need not look there until a row is evicted.
  void AddEmptyTable(uint32_t table) { SetWhole(table, true); }
  void ForgetTable(uint32_t table) { SetWhole(table, false); }

  // Reads a table's `rows` from the store in one pass if there is room for all, which costs a small part of fetching
  // them as misses. Reads and changes may go on. It gives up when `stop` is set, or rows begin to be evicted.
  absl::Status Preload(uint32_t table, uint32_t floats, uint64_t rows, const std::atomic<bool>& stop);

  // What one change can always pin, in Slot::BytesFor each row.
  size_t max_change_bytes() const { return std::min(stripe_bytes_ / 4, size_t{4} << 20); }

  // From here on, each row that `spill` wants goes to it before it changes. Call it while no change is being applied,
  // and keep write-back out until FinishSpill, which hands over the rest, has returned.
  void BeginSpill(const std::shared_ptr<RowSpill>& spill);
  void FinishSpill();

  void Describe(v1::CacheStatus& status);

 private:
  friend class PinnedRows;
  friend class WriteBack;

  // Rows fetched from the store.
  class Fetched {
   public:
    // `wanted` are positions in `keys`.
    absl::Status Fetch(const RowStore& store, std::span<const RowKey> keys, std::span<const uint32_t> wanted);
    // The row of `keys[position]`, which is an absent one if the store has none.
    const Row& row(uint32_t position) const { return *reinterpret_cast<const Row*>(&bytes_[offsets_[position]]); }
    // Fills a slot unless it is loaded. It has been pinned since before the fetch, so its row cannot have changed.
    void Fill(uint32_t position, Slot& slot) const { slot.Load(StoredBytes(row(position), slot.key())); }

   private:
    std::vector<size_t> offsets_;
    std::string bytes_;
  };

  RowCache(std::span<char> memory, Shard shard, RowStore& store, std::function<void()> request_write_back);

  void SetWhole(uint32_t table, bool whole);
  StripedKeys ByStripe(std::span<const RowKey> keys);
  void RequestWriteBackIfCrowded(const RowArena& arena) const {
    if (arena.unwritten_bytes() > arena.row_capacity() / 2) request_write_back_();
  }
  bool PinForRead(Stripe& stripe, const RowKey& key) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(stripe.mutex);

  const std::span<char> memory_;
  const Shard shard_;
  const RowStore& store_;
  const std::function<void()> request_write_back_;
  size_t stripe_bytes_;
  std::deque<Stripe> stripes_;
  std::optional<IndexBudget> index_budget_;

  // Changes reserve their rows' bytes in every stripe at once, so that they cannot starve each other half-pinned.
  Mutex reservation_mutex_;
  CondVar reservation_freed_;
  size_t reservations_ ABSL_GUARDED_BY(reservation_mutex_) = 0;
  // Per stripe: the bytes reserved, and the turn that the next change will get.
  std::vector<size_t> reserved_bytes_ ABSL_GUARDED_BY(reservation_mutex_);
  std::vector<uint64_t> next_turns_ ABSL_GUARDED_BY(reservation_mutex_);
};

}  // namespace emberps::server
