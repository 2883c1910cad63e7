#include "worker/transfer/import_passes.h"

#include <algorithm>

#include "common/status.h"
#include "common/table_spec.h"

namespace emberps {

absl::StatusOr<std::optional<SparseSpec>> FindDefinition(Worker& worker, const std::string& name) {
  EMBER_RETURN_IF_ERROR(ValidateName("table", name));
  const absl::StatusOr<SparseTable> table = worker.OpenSparse(name);
  if (absl::IsNotFound(table.status())) return std::nullopt;
  EMBER_RETURN_IF_ERROR(table.status());
  return table->spec();
}

absl::Status PassCounter::Checked(size_t rows, double fraction) {
  checked_ += rows;
  const auto total = static_cast<uint64_t>(static_cast<double>(checked_) / std::clamp(fraction, 1e-6, 1.0));
  return on_progress_ ? on_progress_({.checking = true, .done = checked_, .total = total}) : absl::OkStatus();
}

absl::Status PassCounter::Written(size_t rows) {
  written_ += rows;
  return on_progress_ ? on_progress_({.done = written_, .total = checked_}) : absl::OkStatus();
}

absl::Status PassCounter::Outcome(const absl::Status& status) const {
  return WithContext(status, absl::StrCat("the import stopped after ", written_, " of ", checked_, " rows"));
}

}  // namespace emberps
