#pragma once

#include "tests/server/failover/world.h"

namespace emberps::server::simulation {

// Brings about the faults of a plan.
class Nemesis {
 public:
  explicit Nemesis(World& world);

  // Strikes at random from now on.
  void Unleash();
  // Ends every fault that can end, and starts every server.
  void Heal();
  // The fault lasts for `span`, after which a server that it has ended starts again.
  void Strike(Fault fault, Machine& machine, Time span);

 private:
  void StrikeLater();
  // Returns for how long the swap is held up.
  Time Ambush(int node);
  Fault DrawFault();
  Machine& DrawMachine(Fault fault);
  Time DrawSpan() { return world_.random.Millis(0, world_.plan.fault_ms); }
  void Partition(Fault fault, int node, Time span);
  void StartWhenStopped(Machine& machine, Time delay);

  World& world_;
  bool unleashed_ = false;
};

}  // namespace emberps::server::simulation
