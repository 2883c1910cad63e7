#pragma once

#include <functional>
#include <vector>

#include "tests/server/failover/oracle.h"

namespace emberps::server::simulation {

// From a standby to its primary.
struct PeerRequest {
  enum class Want { kNothing, kLineage, kRecords, kCopy };

  v1::ReplicateRequest report;
  Want want = Want::kNothing;
  // Where the reply goes.
  int node = 0;
  int run = 0;
  uint64_t call = 0;
};

struct PeerReply {
  PeerRequest request;
  bool refused = false;
  v1::ReplicateReply reply;
  // With a lineage, for the oracle.
  uint64_t root = 0;
  // The journal no longer has the records that were asked for.
  bool trimmed = false;
  std::vector<Entry> records;
  // Empty unless a copy was asked for and given.
  Chain copy;
};

// From a worker or a reader.
struct ClientRequest {
  enum class Kind { kRead, kPush, kRestore };

  Kind kind = Kind::kRead;
  int client = 0;
  uint64_t number = 0;
  // As of when a read was sent, for the oracle.
  Oracle::Floor floor;
  // Sends the reply, which says whether the call has succeeded.
  std::function<void(bool)> answer;
};

}  // namespace emberps::server::simulation
