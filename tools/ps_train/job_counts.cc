#include "tools/ps_train/job_counts.h"

#include <algorithm>
#include <vector>

#include "common/status.h"
#include "tools/ps_train/side_worker.h"

namespace emberps::train {
namespace {

constexpr const char* kCountsTable = "ps_train.counts";

absl::Status AddTo(Worker& side, const SparseTable& table, std::span<const uint64_t> indices,
                   std::vector<float> counts) {
  constexpr size_t kPerStep = 1 << 18;
  // SGD subtracts.
  for (float& count : counts) count = -count;
  Trainer trainer = std::move(side.Trainers(1)[0]);
  for (size_t first = 0; first < indices.size(); first += kPerStep) {
    const size_t size = std::min(kPerStep, indices.size() - first);
    EMBER_RETURN_IF_ERROR(trainer.Push(table, indices.subspan(first, size), std::span(counts).subspan(first, size)));
    EMBER_RETURN_IF_ERROR(trainer.Step());
  }
  return side.Flush();
}

}  // namespace

absl::StatusOr<IdCounts> CountOverWorkers(Worker& worker, const Table& rows, const Task& task) {
  const Share share = {static_cast<uint64_t>(worker.rank()), static_cast<uint64_t>(worker.world_size())};
  EMBER_ASSIGN_OR_RETURN(IdCounts counts, IdCounts::Count(*task.train, task.summary, share));
  if (share.count == 1) return counts;
  std::vector<uint64_t> indices;
  std::vector<float> values;
  counts.GetUsed(indices, values);

  EMBER_ASSIGN_OR_RETURN(Worker side, ConnectBeside(rows));
  SparseSpec spec = {.name = kCountsTable, .dim = 1, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}};
  if (share.index == 0) {
    spec.if_exists = IfExists::kReset;
    EMBER_RETURN_IF_ERROR(side.OpenSparse(spec).status());
  }
  EMBER_RETURN_IF_ERROR(worker.Barrier());
  EMBER_ASSIGN_OR_RETURN(const SparseTable table, side.OpenSparse(kCountsTable));
  EMBER_RETURN_IF_ERROR(AddTo(side, table, indices, values));
  EMBER_RETURN_IF_ERROR(worker.Barrier());
  EMBER_RETURN_IF_ERROR(table.Lookup(indices, values));
  counts.Set(indices, values);
  EMBER_RETURN_IF_ERROR(worker.Barrier());
  if (share.index == 0) EMBER_RETURN_IF_ERROR(side.Drop(kCountsTable));
  EMBER_RETURN_IF_ERROR(side.Close());
  return counts;
}

}  // namespace emberps::train
