#include "server/job/step_gradients.h"

#include <algorithm>

#include "common/packed.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "server/storage/cache/row_arena.h"

namespace emberps {

absl::Status StepGradients::Add(const Ledger& ledger, const v1::ShareRequest& part) {
  for (const v1::ShareRequest::Block& block : part.blocks()) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, ledger.FindTable(block.rows().table()));
    TableSums& entry = tables_
                           .try_emplace(table->id, TableSums{table, RowSums(table->dim, NeedsTallies(table->spec)),
                                                             block.among_senders()})
                           .first->second;
    if (entry.table != table) return absl::InvalidArgumentError("two tables of the step have the same id");
    if (std::exchange(entry.last_sender, shares_) != shares_) ++entry.senders;
    const v1::RowBlock& rows = block.rows();
    std::vector<float> decoded;
    entry.sums.Add(Unpacked<uint64_t>(rows.ids()), UnpackedFloats(rows.value_type(), rows.values(), decoded),
                   Unpacked<Tally>(rows.counts()));
  }
  return absl::OkStatus();
}

absl::Status StepGradients::Emit(size_t max_bytes, const LastRow* done, Sink sink) {
  size_t total_bytes = 0;
  for (auto& [id, entry] : tables_) {
    entry.sums.Divide(entry.among_senders ? entry.senders : shares_);
    total_bytes += entry.sums.ids().size() * Slot::BytesFor(entry.table->row_floats);
  }
  v1::RowChange change;
  size_t bytes = 0;
  LastRow last_row;
  for (const auto& [table_id, entry] : tables_) {
    std::vector<std::pair<uint64_t, size_t>> order;
    order.reserve(entry.sums.ids().size());
    for (const uint64_t id : entry.sums.ids()) order.emplace_back(id, order.size());
    if (total_bytes > max_bytes || done != nullptr) std::ranges::sort(order);

    const size_t row_bytes = Slot::BytesFor(entry.table->row_floats);
    v1::RowBlock* block = nullptr;
    for (const auto& [id, index] : order) {
      if (done != nullptr && std::pair(table_id, id) <= std::pair(done->table(), done->id())) continue;
      if (bytes + row_bytes > max_bytes) {
        EMBER_RETURN_IF_ERROR(sink(change, &last_row));
        change.Clear();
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
  return sink(change, nullptr);
}

}  // namespace emberps
