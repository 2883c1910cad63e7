#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/job/job_state.h"
#include "server/table/catalog.h"

namespace emberps::server {

// Averages a step's shares in rank order, and gives `commit` the records that push the mean and move the job on. Each
// changes at most `max_bytes` of cached rows. Where there are several, the rows come in a fixed order, so that a step
// can go on after a crash. The shares have passed RowEdit::Check.
absl::Status EmitStep(const Catalog& catalog, const ReadyStep& ready, size_t max_bytes,
                      absl::FunctionRef<absl::Status(v1::Record record)> commit);

}  // namespace emberps::server
