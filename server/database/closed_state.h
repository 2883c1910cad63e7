#pragma once

#include <filesystem>

#include "server/log/ledger.h"

// What can be learned of a state, and done to it, without recovering its rows. A member of a cluster must know where
// its history leaves the primary's before it recovers, since recovery may write any record's rows back for good.
namespace emberps::server {

// The ledger as of the journal's last record. Like recovery it cuts off a torn tail, and refuses damage before that.
absl::StatusOr<std::unique_ptr<Ledger>> ReadFinalLedger(const std::filesystem::path& folder);

// Removes the journal's records after `last`. Returns false, and changes nothing, if the store may have rows of theirs.
// The state must be closed.
absl::StatusOr<bool> CutStateAfter(const std::filesystem::path& folder, uint64_t last);

}  // namespace emberps::server
