#pragma once

#include <memory>
#include <stop_token>

#include "server/database/replica.h"
#include "server/replication/source.h"
#include "server/replication/spool.h"

namespace emberps::server {

// A member's rows and journal, which stay closed until it knows what to do with them. Used by one thread at a time, and
// not while the replica is a primary. After an error the state is whole, unless the replica has failed.
class LocalState {
 public:
  // Reads the journal of a starting replica, and recovers nothing.
  static absl::StatusOr<LocalState> Read(Replica& replica);

  // The ledger as of the last record, whether the database is open or not.
  std::shared_ptr<const Ledger> ledger();
  bool is_open() const { return closed_ == nullptr; }

  // Leaves the database open, with every record applied. An open one is a follower, and else it is only recovered.
  absl::Status Open();
  // Leaves a follower that ends with record `last`. Returns false if the store has gone beyond that.
  absl::StatusOr<bool> OpenAt(uint64_t last);
  // Leaves a follower that is a copy of the source, whose latest epoch must be `epoch`. The result holds the records
  // that came meanwhile.
  absl::StatusOr<std::unique_ptr<Spool>> Copy(Source& source, uint64_t epoch, const std::stop_token& stop);

  // Leaves a follower with the state that has been built in the data directory's incoming().
  absl::Status TakeIncoming();
  // Leaves the data directory empty.
  absl::Status Discard();

 private:
  LocalState(Replica& replica, std::shared_ptr<const Ledger> closed) : replica_(&replica), closed_(std::move(closed)) {}

  void Close();
  absl::Status Recover();

  Replica* replica_;
  // Null while the database is open.
  std::shared_ptr<const Ledger> closed_;
};

}  // namespace emberps::server
