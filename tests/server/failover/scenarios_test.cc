// What has gone wrong in other replicated stores, each as a script. The oracle watches these runs too.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/failover/shard_record.h"
#include "tests/server/failover/driver.h"
#include "tests/server/failover/simulation.h"

namespace emberps::server::simulation {
namespace {

using std::chrono::seconds;

constexpr seconds kLong(10);

// Begins with a shard that is at work, with every member in sync. Ends the faults afterwards.
class FailoverScenario : public testing::TestWithParam<uint64_t> {
 protected:
  void Begin(Plan plan = {}) {
    plan.seed = GetParam();
    simulation_.emplace(plan);
    Await([&] { return record().in_sync_size() == plan.members && count(kAcknowledgement) > 5; });
    // Every member has read that record by then.
    simulation_->RunFor(seconds(2));
  }

  void TearDown() override {
    simulation_->Settle();
    EXPECT_EQ(simulation_->violation(), "");
    EXPECT_EQ(count(kForcedPromotion) > 0, needs_operator_);
  }

  World& world() { return simulation_->world(); }
  const v1::ShardRecord& record() { return simulation_->shard().record(); }
  int count(Event event) { return world().events[event]; }
  Machine& primary() { return *world().machines[FindMember(record(), record().primary())->address()[0] - '0']; }
  Machine& standby() { return *world().machines[(primary().node() + 1) % world().plan.members]; }

  void Strike(Fault fault, Machine& machine, Time span) { simulation_->nemesis().Strike(fault, machine, span); }
  void Await(const std::function<bool()>& done) { EXPECT_TRUE(simulation_->RunUntil(done, kLong)); }
  void AwaitMore(Event event) {
    Await([&, before = count(event)] { return count(event) > before; });
  }
  // How often it happens within `span`.
  int CountDuring(Event event, Time span) {
    const int before = count(event);
    simulation_->RunFor(span);
    return count(event) - before;
  }
  bool Accepts(Machine& machine, ClientRequest::Kind kind) {
    const auto accepted = std::make_shared<bool>(false);
    const auto answer = [accepted](ClientRequest::Outcome outcome) {
      *accepted = outcome == ClientRequest::Outcome::kDone;
    };
    machine.driver()->primary().Serve({kind, /*client=*/0, ++number_, simulation_->shard().oracle().floor(), answer});
    simulation_->RunFor(seconds(1));
    return *accepted;
  }
  // Nobody takes a term, and nothing is acknowledged.
  void ExpectToWait() {
    const uint64_t term = record().term();
    EXPECT_EQ(CountDuring(kAcknowledgement, kLong), 0);
    EXPECT_EQ(record().term(), term);
  }

  std::optional<Simulation> simulation_;
  bool needs_operator_ = false;
  uint64_t number_ = 0;
};

TEST_P(FailoverScenario, AnOldPrimaryTakesNoWriteAndAnswersNoRead) {
  Begin();
  Machine& old = primary();
  Machine& next = standby();
  EXPECT_TRUE(Accepts(old, ClientRequest::Kind::kPush));
  Strike(kIsolation, old, seconds(60));
  Await([&] { return simulation_->shard().Primary() == &next; });
  AwaitMore(kAcknowledgement);
  EXPECT_TRUE(old.driver()->member().leads());
  EXPECT_FALSE(Accepts(old, ClientRequest::Kind::kPush));
  EXPECT_FALSE(Accepts(old, ClientRequest::Kind::kRead));
}

TEST_P(FailoverScenario, AnEmptyMemberIsNotPromoted) {
  Begin();
  Strike(kDiskLoss, standby(), Milliseconds(100));
  Strike(kCrash, primary(), seconds(60));
  ExpectToWait();
}

TEST_P(FailoverScenario, AHalfCopiedMemberIsNotPromoted) {
  Begin({.recovery_ms = 800});
  Machine& copier = standby();
  const int copies = count(kCopyBegun);
  Strike(kDiskLoss, copier, {});
  while (count(kCopyBegun) == copies && world().scheduler.now() < seconds(60)) {
    world().scheduler.RunFor(Milliseconds(1));
  }
  EXPECT_GT(count(kCopyBegun), copies);
  Strike(kCrash, primary(), seconds(60));
  ExpectToWait();
}

TEST_P(FailoverScenario, AMemberThatLostItsUnsyncedTailIsNotPromoted) {
  Begin();
  Strike(kPowerLoss, standby(), Milliseconds(100));
  Strike(kCrash, primary(), seconds(60));
  ExpectToWait();
}

TEST_P(FailoverScenario, TheLossOfTheLastMemberInSyncWaitsForAnOperator) {
  Begin();
  Strike(kCrash, standby(), seconds(4));
  Await([&] { return record().in_sync_size() == 1; });
  AwaitMore(kAcknowledgement);
  Strike(kDiskLoss, primary(), {});
  ExpectToWait();
  needs_operator_ = true;
}

TEST_P(FailoverScenario, AStoppingPrimaryThatCannotHandOverLeavesItsStandbyInSync) {
  Begin();
  Machine& old = primary();
  Strike(kFreeze, standby(), seconds(4));
  simulation_->RunFor(Milliseconds(800));
  // A real server goes on for a while after this, as it ends its calls.
  old.driver()->member().Leave(old.now());
  simulation_->RunFor(seconds(2));
  EXPECT_EQ(record().in_sync_size(), 2);
  Strike(kCrash, old, seconds(60));
  AwaitMore(kAcknowledgement);
}

TEST_P(FailoverScenario, TwoQuickFailoversLeaveTheJournalsAlike) {
  Begin();
  Machine& first = primary();
  Machine& second = standby();
  // The first primary is left with a tail that nobody else has.
  world().network.Cut(first.node(), second.node(), seconds(1));
  const auto end = [](Machine& machine) { return machine.disk().chain.end(); };
  first.driver()->primary().Serve({ClientRequest::Kind::kPush, /*client=*/0, 1, {}, [](ClientRequest::Outcome) {}});
  Await([&] { return end(first) > end(second); });
  Strike(kCrash, first, seconds(3));
  Await([&] { return simulation_->shard().Primary() == &second && record().in_sync_size() == 2; });
  Strike(kCrash, second, seconds(3));
  Await([&] { return simulation_->shard().Primary() == &first; });
  AwaitMore(kAcknowledgement);
  // A tail that has reached the store takes a copy instead.
  EXPECT_GT(count(kTailCut) + count(kCopyDone), 1);
}

TEST_P(FailoverScenario, ACancelledWaitIsNoCommit) {
  Begin();
  Strike(kEtcdOutage, primary(), seconds(60));
  Strike(kIsolation, standby(), seconds(60));
  simulation_->RunFor(Milliseconds(20));
  EXPECT_FALSE(Accepts(primary(), ClientRequest::Kind::kPush));
  ExpectToWait();
  EXPECT_GT(count(kCancelledWait), 0);
}

TEST_P(FailoverScenario, AHealthyPairGoesOnWhileEtcdIsDown) {
  Begin();
  const uint64_t term = record().term();
  Strike(kEtcdOutage, primary(), seconds(100));
  // A standby that has suspected its primary meanwhile must not stop the shard either.
  Strike(kFreeze, primary(), seconds(3));
  simulation_->RunFor(seconds(4));
  for (int second = 0; second < 30; ++second) EXPECT_GT(CountDuring(kAcknowledgement, seconds(1)), 0);
  EXPECT_GT(CountDuring(kRead, seconds(1)), 0);
  EXPECT_EQ(record().term(), term);
}

TEST_P(FailoverScenario, StaleReadsOfEtcdDeposeNobody) {
  Begin();
  const uint64_t term = record().term();
  world().etcd.Degrade(/*slow_percent=*/0, /*stale_percent=*/100);
  for (int second = 0; second < 10; ++second) EXPECT_GT(CountDuring(kAcknowledgement, seconds(1)), 0);
  EXPECT_GT(world().etcd.stale_reads(), 0);
  EXPECT_EQ(record().term(), term);
  Machine& next = standby();
  Strike(kCrash, primary(), seconds(60));
  Await([&] { return simulation_->shard().Primary() == &next; });
}

TEST_P(FailoverScenario, AHealthyPairGoesOnWhenEtcdLosesItsData) {
  Begin();
  Strike(kEtcdDataLoss, primary(), {});
  for (int second = 0; second < 10; ++second) EXPECT_GT(CountDuring(kAcknowledgement, seconds(1)), 0);
  needs_operator_ = true;
}

TEST_P(FailoverScenario, SigtermHandsOverWithinASecond) {
  Begin();
  Machine& next = standby();
  Strike(kSigterm, primary(), seconds(3));
  EXPECT_TRUE(simulation_->RunUntil([&] { return simulation_->shard().Primary() == &next; }, Milliseconds(500)));
  EXPECT_GT(CountDuring(kAcknowledgement, Milliseconds(500)), 0);
}

TEST_P(FailoverScenario, AMemberThatKeptItsDiskRejoinsWithoutACopy) {
  Begin();
  // The clients stop, so the journal is not trimmed beyond the standby.
  simulation_->Settle();
  const int copies = count(kCopyBegun);
  Strike(kCrash, standby(), seconds(3));
  Await([&] { return record().in_sync_size() == 1; });
  Await([&] { return record().in_sync_size() == 2; });
  EXPECT_EQ(count(kCopyBegun), copies);
}

INSTANTIATE_TEST_SUITE_P(Seed, FailoverScenario, testing::Values(1, 2, 3));

}  // namespace
}  // namespace emberps::server::simulation
