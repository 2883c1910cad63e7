// Runs the failover protocol under random faults.
//
// EMBERPS_SIM_FIRST_SEED and EMBERPS_SIM_SEEDS choose the seeds, and EMBERPS_SIM_TRACE=1 prints what happens in them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/server/failover/simulation.h"
#include "tests/support/run_program.h"

namespace emberps::server::simulation {
namespace {

constexpr uint64_t kUsualSeeds = 5000;
constexpr uint64_t kLongestSearch = 20'000;
constexpr int kMostFailures = 20;

uint64_t FirstSeed() { return NumberFromEnvironment("EMBERPS_SIM_FIRST_SEED", 1); }

Plan PlanFor(uint64_t seed) {
  Plan plan = Plan::Draw(seed);
  plan.tracing = NumberFromEnvironment("EMBERPS_SIM_TRACE", 0) != 0;
  return plan;
}

TEST(FailoverSeeds, KeepEveryPromise) {
  const uint64_t first = FirstSeed();
  const uint64_t count = NumberFromEnvironment("EMBERPS_SIM_SEEDS", kUsualSeeds);
  std::array<int64_t, kEventKinds> events{};
  std::array<int64_t, kFaultKinds> faults{};
  int failures = 0;
  for (uint64_t seed = first; seed < first + count && failures < kMostFailures; ++seed) {
    Simulation simulation(PlanFor(seed));
    simulation.Run();
    if (!simulation.violation().empty()) {
      ++failures;
      ADD_FAILURE() << simulation.violation() << "; replay with EMBERPS_SIM_FIRST_SEED=" << seed
                    << " EMBERPS_SIM_SEEDS=1 EMBERPS_SIM_TRACE=1";
    }
    std::ranges::transform(events, simulation.world().events, events.begin(), std::plus());
    std::ranges::transform(faults, simulation.world().faults, faults.begin(), std::plus());
  }
  if (count < kUsualSeeds || failures > 0) return;
  EXPECT_THAT(events, testing::Each(testing::Gt(0)));
  EXPECT_THAT(faults, testing::Each(testing::Gt(0)));
}

TEST(FailoverSeeds, Replay) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    Simulation first(Plan::Draw(seed));
    Simulation second(Plan::Draw(seed));
    first.Run();
    second.Run();
    EXPECT_EQ(first.world().random.Next(), second.world().random.Next()) << "seed " << seed;
    EXPECT_EQ(first.world().events, second.world().events) << "seed " << seed;
  }
}

struct Omission {
  const char* name;
  Rule rule = Rule::kNone;
  DriverRule driver_rule = DriverRule::kNone;
};

void PrintTo(const Omission& omission, std::ostream* out) { *out << omission.name; }

class FailoverWithout : public testing::TestWithParam<Omission> {};

TEST_P(FailoverWithout, HasACounterexample) {
  const uint64_t first = FirstSeed();
  const uint64_t count = NumberFromEnvironment("EMBERPS_SIM_SEEDS", kLongestSearch);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    Plan plan = PlanFor(seed);
    plan.omitted = GetParam().rule;
    plan.omitted_by_driver = GetParam().driver_rule;
    Simulation simulation(plan);
    simulation.Run();
    // A shard that is merely stuck, or careful, does not show that the rule protects data.
    if (!testing::Value(simulation.violation(), testing::ContainsRegex("was lost|taken back|missed|ignored"))) continue;
    std::cout << "seed " << seed << ": " << simulation.violation() << '\n';
    Simulation control(Plan::Draw(seed));
    control.Run();
    EXPECT_EQ(control.violation(), "") << "the seed fails with the rule too";
    return;
  }
  FAIL() << "no seed needs the rule";
}

constexpr Omission kOmissions[] = {
    {"AwaitEveryMember", Rule::kAwaitEveryMember},
    {"AwaitBeforeAdding", Rule::kAwaitBeforeAdding},
    {"RecordBeforeRemoving", Rule::kRecordBeforeRemoving},
    {"AwaitWhileUnknown", Rule::kAwaitWhileUnknown},
    {"PromoteOnlyInSync", Rule::kPromoteOnlyInSync},
    {"FenceBeforePromoting", Rule::kFenceBeforePromoting},
    {"WaitOutLease", Rule::kWaitOutLease},
    {"ReadUnderLease", Rule::kReadUnderLease},
    {"LeaseWhileAdding", Rule::kLeaseWhileAdding},
    {"LeaseAtStart", Rule::kLeaseAtStart},
    {"NewTermAtStart", Rule::kNewTermAtStart},
    {"CutWhereTermsPart", Rule::kCutWhereTermsPart},
    {"Distrust", Rule::kDistrust},
    {.name = "AwaitRepeats", .driver_rule = DriverRule::kAwaitRepeats},
    {.name = "FailCancelledWaits", .driver_rule = DriverRule::kFailCancelledWaits},
    {.name = "PublishOnlyReplicated", .driver_rule = DriverRule::kPublishOnlyReplicated},
    {.name = "CountOnlyOwnSynced", .driver_rule = DriverRule::kCountOnlyOwnSynced},
    {.name = "RebuildMemory", .driver_rule = DriverRule::kRebuildMemory},
    {.name = "CutOnlyAfterComparing", .driver_rule = DriverRule::kCutOnlyAfterComparing},
    {.name = "ReplicateRestores", .driver_rule = DriverRule::kReplicateRestores},
};

INSTANTIATE_TEST_SUITE_P(Rule, FailoverWithout, testing::ValuesIn(kOmissions), testing::PrintToStringParamName());

}  // namespace
}  // namespace emberps::server::simulation
