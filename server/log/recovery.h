#pragma once

#include "server/log/replayer.h"

namespace emberps::server {

// For write-back to make room while the server starts. It logs why it cannot.
inline Deadline RecoveryDeadline() { return Clock::now() + std::chrono::minutes(10); }

// Replays the records that the journal holds beyond the ledger, and ends the log's recovery.
absl::Status ReplayJournal(CommitLog& log, Replayer& replayer, const Catalog& catalog, RowCache& cache);

}  // namespace emberps::server
