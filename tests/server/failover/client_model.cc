#include "tests/server/failover/client_model.h"

#include "tests/server/failover/driver.h"

namespace emberps::server::simulation {

void ClientModel::Start() {
  last_number_ = UINT64_MAX;
  if (!std::exchange(running_, true)) BeginRequest();
}

void ClientModel::BeginRequest() {
  ++number_;
  if (!reads_) {
    if (world_.random.Percent(50)) FindPrimary();
    const bool restores = number_ != last_number_ && world_.random.Percent(world_.plan.restore_percent);
    kind_ = restores ? ClientRequest::Kind::kRestore : ClientRequest::Kind::kPush;
  }
  Attempt();
}

void ClientModel::FindPrimary() {
  uint64_t highest = 0;
  for (const std::unique_ptr<Machine>& machine : world_.machines) {
    if (!machine->driver() || machine->frozen() || world_.network.IsCut(node_, machine->node())) continue;
    if (const uint64_t term = machine->driver()->member().active_term(); term > highest) {
      highest = term;
      primary_ = machine.get();
    }
  }
}

void ClientModel::Attempt() {
  const uint64_t attempt = ++attempts_;
  if (primary_ == nullptr) FindPrimary();
  if (primary_ == nullptr) return OnOutcome(attempt, false);
  Machine& machine = *primary_;
  const auto answer = [this, attempt, from = machine.node()](bool succeeded) {
    world_.network.Send(from, node_, [this, attempt, succeeded] { OnOutcome(attempt, succeeded); });
  };
  const ClientRequest request{kind_, node_, number_, world_.oracle.floor(), answer};
  world_.network.Send(node_, machine.node(), [&machine, request] {
    if (machine.refuses()) return request.answer(false);
    machine.Deliver([request](Driver& driver) {
      driver.primary().Serve(request);
      driver.React();
    });
  });
  world_.scheduler.After(world_.random.Millis(500, 1200), [this, attempt] { OnOutcome(attempt, false); });
}

void ClientModel::OnOutcome(uint64_t attempt, bool succeeded) {
  if (attempt != attempts_) return;
  ++attempts_;
  if (!succeeded) {
    primary_ = nullptr;
    world_.scheduler.After(world_.random.Millis(30, 250), [this] { Attempt(); });
  } else if (number_ == last_number_) {
    running_ = false;
  } else {
    const int think_ms = last_number_ != UINT64_MAX ? 10 : reads_ ? 400 : world_.plan.think_ms;
    world_.scheduler.After(world_.random.Millis(0, think_ms), [this] { BeginRequest(); });
  }
}

}  // namespace emberps::server::simulation
