#include "tests/server/failover/plan.h"

#include "tests/server/failover/random.h"

namespace emberps::server::simulation {
namespace {

// A lease matters only if a whole failover fits into it, while the old primary lives.
Plan ForLeases(uint64_t seed) {
  Plan plan{.seed = seed, .workers = 3, .readers = 2, .think_ms = 500, .recovery_ms = 10, .fault_gap_ms = 2000};
  plan.fault_weights[kFirewall] = 1;
  plan.ambush_percent = 70;
  return plan;
}

// Under fsync, a standby may have synced a record that its primary then loses.
Plan ForSlowSyncs(uint64_t seed) {
  Plan plan{
      .seed = seed, .fsync = true, .workers = 1, .think_ms = 10, .sync_ms = 800, .fault_gap_ms = 3000, .fault_ms = 300};
  plan.fault_weights[kBlackout] = 1;
  return plan;
}

}  // namespace

Plan Plan::Draw(uint64_t seed) {
  Random random(~seed);
  const auto one_of = [&](std::initializer_list<int> values) { return values.begin()[random.Below(values.size())]; };
  if (random.Percent(8)) return ForLeases(seed);
  if (random.Percent(3)) return ForSlowSyncs(seed);
  Plan plan{.seed = seed};
  plan.members = one_of({2, 2, 2, 3, 3, 4});
  plan.min_copies = one_of({1, 1, 1, 1, 2});
  plan.fsync = random.Percent(40);
  plan.declares_tables = random.Percent(70);
  plan.inherits = random.Percent(15);
  plan.neighbour_inherits = plan.inherits && random.Percent(30);
  plan.hasty_clients = plan.inherits && random.Percent(30);

  plan.workers = one_of({1, 2, 2, 3});
  plan.readers = one_of({1, 2});
  plan.restore_percent = one_of({0, 0, 3, 15});

  plan.start_ms = plan.inherits ? 1500 : one_of({10, 10, 10, 1500});
  plan.think_ms = one_of({200, 500, 1000});
  plan.sync_ms = one_of({2, 20, 150});
  plan.recovery_ms = one_of({10, 100, 800});
  plan.fault_gap_ms = one_of({400, 1200, 2500});
  plan.fault_ms = one_of({150, 1000, 3500});

  plan.rounds = one_of({1, 1, 1, 1, 1, 2});
  for (int& weight : plan.fault_weights) weight = one_of({0, 0, 0, 0, 3, 10});
  plan.fault_weights[random.Below(kEtcdOutage)] += 5;
  plan.fault_weights[kEtcdDataLoss] = random.Percent(10) ? 4 : 0;
  plan.lossy_percent = one_of({0, 0, 2, 15});
  plan.slow_etcd_percent = one_of({0, 10, 50});
  plan.stale_read_percent = one_of({0, 30});
  plan.ambush_percent = one_of({0, 10, 40});
  return plan;
}

}  // namespace emberps::server::simulation
