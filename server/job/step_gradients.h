#pragma once

#include <map>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/row_sums.h"
#include "server/job/job_state.h"
#include "server/table/catalog.h"

namespace emberps::server {

// The mean of a sync step's shares. It is worked out once and then kept, since a step that is large for the cache takes
// many tries, each of which goes on where the last had to wait. Not thread-safe.
class StepGradients {
 public:
  // Averages the shares in rank order, and gives `commit` the records that push the mean and move the job on. Each
  // changes at most `max_bytes` of cached rows. They take the rows in a fixed order, so that a step can go on after a
  // crash. The shares have passed RowEdit::Check, and are the same in every call for a step.
  absl::Status Emit(const Catalog& catalog, const ReadyStep& ready, size_t max_bytes,
                    absl::FunctionRef<absl::Status(v1::Record record)> commit);

 private:
  struct TableMean {
    std::shared_ptr<Table> table;
    RowSums rows;
    // Each id with the number of its row, ascending. It is empty until the table has to be cut.
    std::vector<std::pair<uint64_t, size_t>> order;
  };
  // By table id.
  using Means = std::map<uint64_t, TableMean>;

  static absl::StatusOr<Means> Average(const Catalog& catalog, const ReadyStep& ready);

  // The step that `means_` belongs to, or 0 before the first.
  uint64_t step_ = 0;
  Means means_;
};

}  // namespace emberps::server
