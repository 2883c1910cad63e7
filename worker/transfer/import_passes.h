// What the imports share. Each reads its input twice: to check it, and then to write it.
#pragma once

#include <optional>
#include <string>

#include "emberps/transfer.h"
#include "emberps/worker.h"

namespace emberps {

// The definition of a sparse table, if there is one of that name.
absl::StatusOr<std::optional<SparseSpec>> FindDefinition(Worker& worker, const std::string& name);

// Counts the rows of both passes, and reports them.
class PassCounter {
 public:
  explicit PassCounter(OnTransfer on_progress) : on_progress_(std::move(on_progress)) {}

  // `fraction` is how much of the input has been read.
  absl::Status Checked(size_t rows, double fraction);
  absl::Status Written(size_t rows);

  // The outcome of the second pass, whose error says that the tables have changed.
  absl::Status Outcome(const absl::Status& status) const;

  uint64_t written() const { return written_; }

 private:
  OnTransfer on_progress_;
  uint64_t checked_ = 0;
  uint64_t written_ = 0;
};

}  // namespace emberps
