// Fails the primaries of real servers under a real etcd, during the unpaced workload of the crash test.
// EMBERPS_FAILOVERS and EMBERPS_FAILOVER_SEED make a longer or another run.
#include <csignal>
#include <iostream>
#include <map>
#include <random>

#include "absl/time/clock.h"
#include "tests/e2e/crash_workload.h"
#include "tests/support/replicated_cluster.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

class FailoverChaosTest : public testing::Test {
 protected:
  static constexpr int kShards = 2;
  static constexpr int kFailoversBetweenComparisons = 3;

  ~FailoverChaosTest() override {
    std::cout << "seed " << seed_ << ": " << failovers_ << " failovers, " << workload_.operations() << " operations";
    for (const auto& [kind, count] : counts_) std::cout << ", " << count << " " << kind;
    std::cout << "\n";
  }

  size_t Below(size_t limit) { return random_() % limit; }
  void PauseUpTo(size_t milliseconds) { absl::SleepFor(absl::Microseconds(Below(milliseconds * 1000))); }

  // A small cache makes write-back race with every failover, and a small journal makes a returning member copy.
  void Restart(int member) {
    RequireOk(
        cluster_.Restart(member, {"--cache_mb", Below(3) == 0 ? "64" : "1", "--journal_mb", Below(4) == 0 ? "8" : "256",
                                  "--durability", Below(6) == 0 ? "fsync" : "journal"}));
  }

  uint64_t TermOf(int member) const { return cluster_.Status(member).value_or(v1::ServerStatus()).member().term(); }

  // Sometimes has the workers in a save or a restore when the fault comes.
  void BeginCollective() {
    const size_t choice = Below(6);
    if (choice > 1) return;
    if (choice == 0 || !counts_.contains("in saves")) {
      ++counts_["in saves"];
      workload_.BeginSave(/*incremental=*/Below(4) != 0);
    } else {
      ++counts_["in restores"];
      workload_.BeginRestore(random_());
    }
    PauseUpTo(500);
  }

  // Returns whether the member has to be restarted.
  bool Harm(int primary) {
    switch (Below(8)) {
      case 0:
      case 1:
        ++counts_["freezes"];
        cluster_.Signal(primary, SIGSTOP);
        return false;
      case 2:
        ++counts_["stops"];
        RequireOk(cluster_.Stop(primary));
        return true;
      case 3:
      case 4:
        ++counts_["wiped disks"];
        cluster_.Destroy(primary);
        return true;
      default:
        ++counts_["kills"];
        cluster_.Kill(primary);
        return true;
    }
  }

  void FailOver() {
    cluster_.AwaitInSync();
    workload_.AwaitOperations(10 + Below(30));
    const int shard = static_cast<int>(Below(kShards));
    const int old = cluster_.AwaitPrimary(shard);
    const uint64_t term = TermOf(old);
    std::vector<int> others;
    for (int i = 0; i < cluster_.size(); ++i) {
      if (cluster_.shard_of(i) == shard && i != old) others.push_back(i);
    }
    BeginCollective();
    std::optional<size_t> etcd_leader;
    if (Below(6) == 0) {
      ++counts_["with etcd's leader killed"];
      etcd_leader = Must(cluster_.etcd().Leader());
      cluster_.etcd().Kill(*etcd_leader);
    }
    const bool dead = Harm(old);
    if (Below(5) == 0) {
      ++counts_["with a standby killed during the failover"];
      const int standby = others[Below(others.size())];
      PauseUpTo(900);
      cluster_.Kill(standby);
      Restart(standby);
    }
    const auto has_taken_over = [&](int i) { return TermOf(i) > term; };
    ASSERT_TRUE(Eventually([&] { return std::ranges::any_of(others, has_taken_over); }));
    ++failovers_;
    if (etcd_leader) RequireOk(cluster_.etcd().Restart(*etcd_leader));
    PauseUpTo(200);
    if (!dead) return cluster_.Signal(old, SIGCONT);
    Restart(old);
    if (Below(3) != 0) return;
    // Either end of the copy, or of the catching up.
    PauseUpTo(400);
    const int victim = Below(2) == 0 ? old : others[Below(others.size())];
    const bool copying = exists(cluster_.data_dir(old) / "incoming");
    ++counts_[copying ? "with a kill during a copy" : "with a kill during the return"];
    cluster_.Kill(victim);
    Restart(victim);
  }

  const uint64_t seed_ = NumberFromEnvironment("EMBERPS_FAILOVER_SEED", 1);
  const uint64_t wanted_ = NumberFromEnvironment("EMBERPS_FAILOVERS", 9);
  std::mt19937_64 random_{seed_};
  // Workers size their messages for the cache and the journal that they first meet.
  ReplicatedCluster cluster_{{.shards = kShards, .etcd_members = 3, .flags = {"--cache_mb", "1", "--journal_mb", "8"}}};
  CrashWorkload workload_{cluster_.servers(), seed_};
  uint64_t failovers_ = 0;
  std::map<std::string, int> counts_;
};

TEST_F(FailoverChaosTest, NothingAcknowledgedIsLostAndNothingIsAppliedTwice) {
  // The workers were not told of this one, which gives shard 0 two standbys.
  cluster_.Add(0);
  while (failovers_ < wanted_ && !HasFailure()) {
    ASSERT_OK(workload_.RunDuring([&] {
      for (int i = 0; i < kFailoversBetweenComparisons && failovers_ < wanted_ && !HasFailure(); ++i) FailOver();
    }));
  }
  EXPECT_OK(workload_.CompareOn(cluster_.servers()));
}

}  // namespace
}  // namespace emberps
