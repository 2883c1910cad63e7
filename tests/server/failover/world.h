#pragma once

#include <memory>
#include <vector>

#include "tests/server/failover/etcd_model.h"
#include "tests/server/failover/oracle.h"
#include "tests/server/failover/plan.h"

namespace emberps::server::simulation {

class Machine;

// How often things have happened, so that a test can tell that the seeds reach them.
enum Event {
  kAcknowledgement,
  kRead,
  kRepeat,
  kCancelledWait,
  kRestore,
  kTermLed,
  kTailLost,
  kTailCut,
  kCopyBegun,
  kCopyDone,
  kReadAtDeposedPrimary,
  kRowsKept,
  kForcedPromotion,
  kStaleEtcdRead,
  kLateSwap,
  kEventKinds,
};

// What the parts of one simulation share.
struct World {
  const Plan plan;
  Scheduler scheduler{plan.tracing};
  Random random{plan.seed};
  Network network{scheduler, random};
  EtcdModel etcd{scheduler, random, network};
  Oracle oracle{scheduler};
  // By node.
  std::vector<std::unique_ptr<Machine>> machines;
  std::array<int, kEventKinds> events{};
  std::array<int, kFaultKinds> faults{};
};

}  // namespace emberps::server::simulation
