#pragma once

#include <cstdint>

#include "common/deadline.h"
#include "emberps_v1/cluster.pb.h"

// What the parts of the failover protocol share. docs/architecture.md numbers its rules. Nothing in this folder does
// I/O, reads a clock or takes a lock, so the server and the simulator run the same code.
namespace emberps::server {

// A standby reports at least this often, and a member's Tick runs at least this often.
inline constexpr Milliseconds kHeartbeatPeriod(100);
// A standby takes no term for this long after a reply of its primary. It bounds a failover from below.
inline constexpr Milliseconds kLease(600);
// The primary counts on less, so that two clocks may differ in rate by a tenth.
inline constexpr Milliseconds kUsableLease = kLease * 9 / 10;
// A member that is silent for this long is taken for dead.
inline constexpr Milliseconds kSuspicion(1500);

// What the protocol needs to know of a member's journal and store.
struct LogState {
  // As in Milestone. The identity is 0 in an empty directory.
  uint64_t identity = 0;
  uint32_t rewinds = 0;
  // The number of the last record.
  uint64_t last = 0;
  bool has_tables = false;
  // It began empty under etcd, and no client has changed it.
  bool pristine = false;
  // It is recovered, so the member could take calls at once.
  bool open = false;
  // As in Transit.
  v1::Transit::State transit = v1::Transit::OPEN;
  uint64_t pause = 0;
};

// A safeguard of the protocol. The simulator omits each in turn, to show that it is needed and that its loss is
// noticed.
enum class Rule {
  kNone,
  kAwaitEveryMember,      // Rule 1.
  kAwaitBeforeAdding,     // Rule 2.
  kRecordBeforeRemoving,  // Rule 2.
  kAwaitWhileUnknown,     // Rule 2.
  kPromoteOnlyInSync,     // Rule 3.
  kFenceBeforePromoting,  // Rule 3.
  kWaitOutLease,          // Rule 3.
  kReadUnderLease,        // Rule 4.
  kLeaseWhileAdding,      // Rule 4.
  kLeaseAtStart,          // Rule 4.
  kNewTermAtStart,        // Rule 6.
  kCutWhereTermsPart,     // Rule 6.
  kDistrust,              // Rule 7.
};

}  // namespace emberps::server
