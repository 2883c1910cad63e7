#pragma once

#include "tests/server/failover/world.h"

namespace emberps::server::simulation {

// Does what the manual tells an operator to do, and only in the cases for which the design needs one. Every server
// must be running.
class OperatorModel {
 public:
  explicit OperatorModel(World& world) : world_(world) {}

  // Looks at the shard once, and may act.
  void Attend();

 private:
  bool NeedsPromotion() const;
  Machine& FurthestAhead() const;
  void Promote(Machine& machine);

  World& world_;
};

}  // namespace emberps::server::simulation
