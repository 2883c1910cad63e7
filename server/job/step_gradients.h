#pragma once

#include <map>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/row_sums.h"
#include "emberps_v1/job.pb.h"
#include "server/table/ledger.h"

namespace emberps {

// The mean of a sync step's shares, as pushes.
class StepGradients {
 public:
  using LastRow = v1::JobProgress::PartialStep;
  // Gets one push, and the last row in it unless it is the last push.
  using Sink = absl::FunctionRef<absl::Status(v1::RowChange& change, const LastRow* last_row)>;

  // Call this before the parts of each share, in rank order. The parts have passed RowEdit::Check.
  void BeginShare() { ++shares_; }
  absl::Status Add(const Ledger& ledger, const v1::ShareRequest& part);

  // Gives `sink` at least one push, each of at most `max_bytes` of cached rows, leaving out the rows up to `done`.
  // Where there are several, the rows come in a fixed order, so that a step can go on after a crash.
  absl::Status Emit(size_t max_bytes, const LastRow* done, Sink sink);

 private:
  struct TableSums {
    std::shared_ptr<Table> table;
    RowSums sums;
    bool among_senders;
    size_t senders = 0;
    size_t last_sender = 0;
  };

  size_t shares_ = 0;
  // By table id.
  std::map<uint64_t, TableSums> tables_;
};

}  // namespace emberps
