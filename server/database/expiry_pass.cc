#include "server/database/expiry_pass.h"

#include <algorithm>
#include <ctime>
#include <thread>

#include "common/packed.h"
#include "common/status.h"

namespace emberps::server {

size_t ExpiryPass::ids_per_record() const {
  return std::clamp<size_t>(applier_.max_write_bytes() / Slot::BytesFor(table_->row_floats), 1, 4096);
}

absl::StatusOr<bool> ExpiryPass::Step(Deadline deadline) {
  constexpr size_t kPageBytes = size_t{2} << 20;
  // A tombstone costs a pass a little, but it must not make a table of few rows look slow.
  constexpr uint64_t kTombstonesPerRow = 8;
  const auto now = static_cast<uint64_t>(std::time(nullptr));
  uint64_t rows = 0;
  uint64_t tombstones = 0;
  uint64_t overdue_s = 0;
  const auto collect = [&](uint64_t hash, absl::string_view row) {
    const Row header = HeaderOf(row);
    ++(header.present() ? rows : tombstones);
    const uint64_t last_second = header.time + table_->spec.expire_after_s();
    if (!header.present() || now <= last_second) return;
    candidates_.push_back(IdOfHash(hash));
    overdue_s = std::max(overdue_s, now - last_second - 1);
  };
  if (next_hash_ && candidates_.size() < ids_per_record()) {
    EMBER_ASSIGN_OR_RETURN(next_hash_, store_.ReadPage(table_->KeyAt(*next_hash_), kPageBytes, collect));
  }
  const size_t candidates = candidates_.size();
  EMBER_RETURN_IF_ERROR(DeleteCandidates(deadline));
  const Clock::time_point since = std::exchange(reported_, Clock::now());
  // A step that could do nothing, as on a full disk, says nothing of the pass's speed.
  if (rows + tombstones == 0 && candidates > 0 && candidates_.size() == candidates) return false;
  table_->expiry.Advance(rows + tombstones / kTombstonesPerRow, reported_ - since, std::chrono::seconds(overdue_s));
  return !next_hash_ && candidates_.empty();
}

absl::Status ExpiryPass::DeleteCandidates(Deadline deadline) {
  // Only the last record is short.
  while (candidates_.size() >= (next_hash_ ? ids_per_record() : 1)) {
    const size_t count = std::min(candidates_.size(), ids_per_record());
    v1::Record record;
    v1::RowChange& change = *record.mutable_request()->mutable_rows();
    change.set_operation(v1::RowChange::SHRINK);
    change.mutable_shrink()->set_decay(1);
    change.mutable_shrink()->set_max_idle_s(table_->spec.expire_after_s());
    v1::RowBlock& block = *change.add_blocks();
    *block.mutable_table() = table_->Ref();
    AppendPacked<uint64_t>(*block.mutable_ids(), std::span(candidates_).last(count));
    const absl::Status committed = applier_.Commit(std::move(record), deadline).status();
    // It competes with pushes for room in the cache and on the disk, and a wait for that is no reason to give up.
    if (absl::IsUnavailable(committed)) {
      // A full disk refuses at once.
      std::this_thread::sleep_until(deadline);
      break;
    }
    EMBER_RETURN_IF_ERROR(committed);
    candidates_.resize(candidates_.size() - count);
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
