#include "server/job/step_gradients.h"

#include <algorithm>

#include "common/packed.h"
#include "common/row_sums.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "server/storage/cache/row_arena.h"

namespace emberps::server {
namespace {

struct TableSums {
  std::shared_ptr<Table> table;
  RowSums sums;
  bool among_senders;
  size_t senders = 0;
  std::optional<uint32_t> last_sender;
};
// By table id.
using StepSums = std::map<uint64_t, TableSums>;

absl::Status AddPart(const Catalog& catalog, uint32_t rank, const v1::ShareRequest& part, StepSums& tables) {
  for (const v1::ShareRequest::Block& block : part.blocks()) {
    const v1::RowBlock& rows = block.rows();
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, catalog.Find(rows.table()));
    TableSums empty{table, RowSums(table->dim, NeedsTallies(table->spec)), block.among_senders()};
    TableSums& entry = tables.try_emplace(table->id, std::move(empty)).first->second;
    if (entry.table != table) return absl::InvalidArgumentError("two tables of the step have the same id");
    if (std::exchange(entry.last_sender, rank) != rank) ++entry.senders;
    std::vector<float> decoded;
    entry.sums.Add(Unpacked<uint64_t>(rows.ids()), UnpackedFloats(rows.value_type(), rows.values(), decoded),
                   Unpacked<Tally>(rows.counts()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status EmitStep(const Catalog& catalog, const ReadyStep& ready, size_t max_bytes,
                      absl::FunctionRef<absl::Status(v1::Record record)> commit) {
  StepSums tables;
  for (const auto& [rank, parts] : ready.shares) {
    for (const auto& part : parts) EMBER_RETURN_IF_ERROR(AddPart(catalog, rank, *part, tables));
  }
  size_t total_bytes = 0;
  for (auto& [id, entry] : tables) {
    entry.sums.Divide(entry.among_senders ? entry.senders : ready.shares.size());
    total_bytes += entry.sums.ids().size() * Slot::BytesFor(entry.table->row_floats);
  }

  v1::RowChange change;
  const auto emit = [&](const v1::JobProgress& progress) {
    v1::Record record;
    record.mutable_request()->mutable_rows()->Swap(&change);
    *record.mutable_job()->mutable_progress() = progress;
    return commit(std::move(record));
  };
  const v1::JobProgress::PartialStep& done = ready.progress.partial();
  const bool resumes = done.step() == ready.step;
  v1::JobProgress progress = ready.progress;
  v1::JobProgress::PartialStep& last_row = *progress.mutable_partial();
  last_row.set_step(ready.step);
  size_t bytes = 0;
  for (const auto& [table_id, entry] : tables) {
    std::vector<std::pair<uint64_t, size_t>> order;
    order.reserve(entry.sums.ids().size());
    for (const uint64_t id : entry.sums.ids()) order.emplace_back(id, order.size());
    if (total_bytes > max_bytes || resumes) std::ranges::sort(order);

    const size_t row_bytes = Slot::BytesFor(entry.table->row_floats);
    v1::RowBlock* block = nullptr;
    for (const auto& [id, index] : order) {
      if (resumes && std::pair(table_id, id) <= std::pair(done.table(), done.id())) continue;
      if (bytes + row_bytes > max_bytes) {
        EMBER_RETURN_IF_ERROR(emit(progress));
        bytes = 0;
        block = nullptr;
      }
      if (block == nullptr) {
        block = change.add_blocks();
        block->mutable_table()->set_name(entry.table->spec.name());
        block->mutable_table()->set_id(table_id);
      }
      AppendPacked(*block->mutable_ids(), std::span(&id, 1));
      AppendPacked(*block->mutable_values(), entry.sums.rows().subspan(index * entry.table->dim, entry.table->dim));
      if (!entry.sums.tallies().empty()) AppendPacked(*block->mutable_counts(), entry.sums.tallies().subspan(index, 1));
      bytes += row_bytes;
      last_row.set_table(table_id);
      last_row.set_id(id);
    }
  }
  progress.Clear();
  progress.set_step(ready.step);
  for (const auto& [rank, parts] : ready.shares) progress.add_counted_ranks(rank);
  return emit(progress);
}

}  // namespace emberps::server
