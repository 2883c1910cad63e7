#include "worker/communicator/batch.h"

#include <algorithm>

namespace emberps {

RowSums& Batch::SumsOf(const std::shared_ptr<RemoteTable>& table) {
  const auto [index, added] = index_of_.try_emplace(table.get(), entries_.size());
  if (added) entries_.push_back({table, RowSums(table->dim, table->tallied)});
  return entries_[index->second].sums;
}

void Batch::AddSparse(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids,
                      std::span<const float> gradients, std::span<const Tally> tallies) {
  if (!ids.empty()) SumsOf(table).Add(ids, gradients, tallies);
}

void Batch::AddDense(const std::shared_ptr<RemoteTable>& table, std::span<const float> gradients) {
  const std::span<const uint64_t> ids = table->dense_ids;
  const size_t whole_rows = gradients.size() / table->dim;
  RowSums& sums = SumsOf(table);
  sums.Add(ids.first(whole_rows), gradients.first(whole_rows * table->dim));
  if (whole_rows == ids.size()) return;
  std::vector<float> padded(table->dim);
  std::ranges::copy(gradients.subspan(whole_rows * table->dim), padded.begin());
  sums.Add(ids.last(1), padded);
}

void Batch::Merge(Batch other) {
  for (Entry& entry : other.entries_) {
    RowSums& sums = SumsOf(entry.table);
    if (sums.ids().empty()) {
      sums = std::move(entry.sums);
    } else {
      sums.Add(entry.sums.ids(), entry.sums.rows(), entry.sums.tallies());
    }
  }
}

void Batch::Divide(size_t divisor) {
  for (Entry& entry : entries_) entry.sums.Divide(divisor);
}

absl::Status Batch::RemoveDropped() {
  absl::Status status;
  for (const Entry& entry : entries_) status.Update(entry.table->CheckNotDropped());
  if (status.ok()) return status;
  Batch all = std::exchange(*this, {});
  std::erase_if(all.entries_, [](const Entry& entry) { return entry.table->dropped.load(); });
  Merge(std::move(all));
  return status;
}

std::vector<TableRows> Batch::Rows() const {
  std::vector<TableRows> rows;
  rows.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const RowSums& sums = entry.sums;
    rows.push_back({.table = entry.table.get(),
                    .ids = sums.ids(),
                    .values = sums.rows(),
                    .tallies = sums.tallies(),
                    .wire_type = entry.table->wire_type});
  }
  return rows;
}

}  // namespace emberps
