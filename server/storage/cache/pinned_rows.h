#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/deadline.h"
#include "server/storage/cache/row_cache.h"

namespace emberps::server {

// The rows of one change on its way through the cache: Pin, Load, TakeTurns, Apply. Once Load has succeeded nothing
// can fail, and once TakeTurns has been called Apply must follow. Used by one thread at a time.
class PinnedRows {
 public:
  // Gets some of the rows with their positions among the keys, ascending. It runs under a stripe's lock.
  using Editor = absl::FunctionRef<void(std::span<const uint32_t> positions, std::span<Row* const> rows)>;

  // The keys are distinct.
  PinnedRows(RowCache& cache, std::span<const RowKey> keys);
  PinnedRows(const PinnedRows&) = delete;
  PinnedRows& operator=(const PinnedRows&) = delete;
  ~PinnedRows();

  size_t size() const { return slots_.size(); }

  // Holds a slot in the cache for every row. UNAVAILABLE if write-back has not made room by the deadline.
  absl::Status Pin(Deadline deadline);
  // Fills the slots of the rows that were not cached. It waits only for the disk, and may be tried again.
  absl::Status Load();

  // Joins the queue of each stripe. Call it under the lock that numbers changes, so that they pass in that order.
  void TakeTurns();

  // Lets `editor` at the rows, a stripe at a time. Those that it stamps with `sequence` count as changed.
  void Apply(uint64_t sequence, Editor editor);

 private:
  struct GroupState {
    size_t reserved_bytes = 0;
    // Its rows are not pinned: none of them is only on the disk, and the stripe has promised room for them all.
    bool promised = false;
    uint64_t moves = 0;
    uint64_t turn = 0;
  };

  absl::Status Reserve(Deadline deadline);
  absl::Status PinGroup(size_t number, Deadline deadline);
  // These take the arena of the group's stripe, which is locked.
  bool TryPromise(size_t number, RowArena& arena);
  // Each calls `on_ready` for a chunk of the group's slots at a time.
  void FindOrAddPromised(size_t number, RowArena& arena, RowArena::OnFound on_ready);
  void PrefetchAndUnpin(size_t number, const RowArena& arena, RowArena::OnFound on_ready);
  // The group's slots, found again if any have moved.
  std::span<Slot*> SlotsOf(size_t number, const RowArena& arena);

  RowCache& cache_;
  const StripedKeys striped_;
  std::vector<GroupState> states_;
  // Null unless pinned.
  std::vector<Slot*> slots_;
  // The positions in `slots_` that are not loaded.
  std::vector<uint32_t> missed_;
  bool reserved_ = false;
  bool applied_ = false;
};

}  // namespace emberps::server
