#include "tests/server/failover/simulation.h"

#include "server/failover/shard_record.h"
#include "tests/server/failover/driver.h"
#include "tests/server/failover/operator_model.h"

namespace emberps::server::simulation {
namespace {

constexpr Milliseconds kStep(50);
// Freezes and messages outlast the faults, so an operator who came sooner might pick a member that is behind.
constexpr std::chrono::seconds kOperatorDelay(4);
constexpr std::chrono::seconds kLongestRecovery(30);

}  // namespace

Simulation::Simulation(const Plan& plan) : world_{plan} {
  for (int node = 0; node < plan.members; ++node) {
    Machine& machine = *world_.machines.emplace_back(std::make_unique<Machine>(world_, node));
    world_.scheduler.After(world_.random.Millis(0, plan.start_ms), [&machine] { machine.Start(); });
  }
  for (int i = 0; i < plan.workers + plan.readers; ++i) {
    clients_.emplace_back(world_, kFirstClientNode + i, /*reads=*/i >= plan.workers);
  }
  if (plan.inherits) Inherit(world_.machines[0]->disk());
  if (awaited_root_ == 0) StartClients();
}

void Simulation::Inherit(Disk& disk) {
  Entry entry = disk.chain.Draft(world_.random.Next());
  entry.epoch = world_.random.Next();
  // Release 0.1.0 gave its histories no identity.
  entry.identity = world_.random.Percent(50) ? world_.random.Next() : 0;
  entry.has_tables = entry.used = true;
  disk.chain.Append(entry);
  disk.Replace(disk.chain);
  world_.oracle.OnPublished(disk.chain, disk.chain.end());
  if (world_.plan.hasty_clients) {
    world_.oracle.AllowSecondHistory();
  } else {
    awaited_root_ = disk.chain.root();
  }
}

void Simulation::StartClients() {
  for (ClientModel& client : clients_) client.Start();
}

void Simulation::Run() {
  for (int round = 0; round < world_.plan.rounds && violation().empty(); ++round) {
    if (awaited_root_ == 0) StartClients();
    if (world_.random.Percent(70)) RunFor(Milliseconds(400));
    nemesis_.Unleash();
    RunFor(world_.random.Millis(2000, 6000));
    Settle();
  }
  world_.events[kStaleEtcdRead] = world_.etcd.stale_reads();
  world_.events[kLateSwap] = world_.etcd.late_swaps();
}

void Simulation::RunFor(Time span) {
  RunUntil([] { return false; }, span);
}

bool Simulation::RunUntil(const std::function<bool()>& done, Time limit) {
  for (const Time end = world_.scheduler.now() + limit; world_.scheduler.now() < end && violation().empty();) {
    if (done()) return true;
    world_.scheduler.RunFor(kStep);
    if (awaited_root_ == 0) continue;
    const bool lost = world_.machines[0]->disk().chain.root() != awaited_root_;
    if (lost) world_.oracle.AllowSecondHistory();
    if (lost || (Primary() && Primary()->disk().chain.root() == awaited_root_)) {
      awaited_root_ = 0;
      StartClients();
    }
  }
  return false;
}

void Simulation::Settle() {
  nemesis_.Heal();
  OperatorModel human(world_);
  const auto runs = [](const std::unique_ptr<Machine>& machine) { return machine->driver() && !machine->frozen(); };
  Time next_visit = world_.scheduler.now() + kOperatorDelay;
  bool finishing = false;
  const auto has_settled = [&] {
    if (awaited_root_ == 0 && !std::exchange(finishing, true)) {
      for (ClientModel& client : clients_) client.Finish();
    }
    if (!std::ranges::all_of(world_.machines, runs)) return false;
    if (world_.scheduler.now() >= next_visit) {
      human.Attend();
      next_visit = world_.scheduler.now() + kOperatorDelay;
    }
    return finishing && std::ranges::none_of(clients_, &ClientModel::running) && HasConverged();
  };
  if (!RunUntil(has_settled, kLongestRecovery)) {
    const bool stuck = !finishing || std::ranges::any_of(clients_, &ClientModel::running);
    return world_.oracle.Fail(stuck ? "work did not resume" : "the members did not converge");
  }
  for (const std::unique_ptr<Machine>& machine : world_.machines) {
    world_.oracle.OnSettled(machine->disk().chain);
    world_.oracle.OnRead(world_.oracle.floor(), machine->disk().chain, machine->driver()->database().row());
  }
}

Machine* Simulation::Primary() const {
  const v1::ShardRecord& record = world_.etcd.record();
  for (const std::unique_ptr<Machine>& machine : world_.machines) {
    if (!machine->driver() || record.term() == 0) continue;
    const Member& member = machine->driver()->member();
    if (member.active_term() == record.term() && member.state().id() == record.primary()) return machine.get();
  }
  return nullptr;
}

bool Simulation::HasConverged() const {
  Machine* primary = Primary();
  return primary != nullptr && std::ranges::all_of(world_.machines, [&](const std::unique_ptr<Machine>& machine) {
           Driver& driver = *machine->driver();
           return IsInSync(world_.etcd.record(), driver.member().state().id()) && !driver.stopping() &&
                  driver.database().open() &&
                  machine->disk().chain.last().digest == primary->disk().chain.last().digest;
         });
}

}  // namespace emberps::server::simulation
