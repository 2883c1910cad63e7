// Kills real servers under a random workload, and harms what they leave on the disk. EMBERPS_CRASH_KILLS,
// EMBERPS_CRASH_HARMS and EMBERPS_CRASH_SEED make a longer or another run.
#include <csignal>
#include <iostream>
#include <random>

#include "absl/time/clock.h"
#include "tests/e2e/crash_workload.h"
#include "tests/e2e/harm.h"
#include "tests/site/test_site.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"
#include "tools/support/relay.h"

namespace emberps {
namespace {

constexpr int kServers = 2;
constexpr int kCrashesBetweenComparisons = 4;
constexpr int kHarmsPerCopy = 12;

// Watches more closely than Eventually, for a state that lasts milliseconds. A missed one only moves the kill.
void Await(const std::function<bool()>& moment) {
  const absl::Time deadline = absl::Now() + absl::Seconds(2);
  while (!moment() && absl::Now() < deadline) absl::SleepFor(absl::Microseconds(200));
}

class CrashTest : public testing::Test {
 protected:
  CrashTest() {
    std::vector<std::string> addresses;
    for (const std::string& server : cluster_.servers()) {
      addresses.push_back(relays_.emplace_back(Relay::Start(server).value())->address());
    }
    workload_.emplace(addresses, seed_);
  }

  ~CrashTest() override {
    int lost = 0;
    for (const std::unique_ptr<Relay>& relay : relays_) lost += relay->replies_lost();
    std::cout << "seed " << seed_ << ": " << kills_ << " kills (" << kills_in_write_back_ << " in write-back, "
              << kills_in_replay_ << " in replay, " << kills_in_saves_ << " in " << saves_ << " saves, "
              << kills_in_restores_ << " in " << restores_ << " restores), " << lost << " cut connections, "
              << workload_->operations() << " operations\n";
  }

  size_t Below(size_t limit) { return random_() % limit; }
  void PauseUpTo(size_t milliseconds) { absl::SleepFor(absl::Microseconds(Below(milliseconds * 1000))); }

  bool WritingBack(int server) const {
    std::error_code gone;
    return !std::filesystem::is_empty(cluster_.data_dir(server) / "state/rows/staging", gone) && !gone;
  }

  bool Saving() const {
    const std::filesystem::path folder = checkpoints_.path() / absl::StrCat("save-", saves_ - 1);
    return exists(folder) && !exists(folder / "MANIFEST");
  }

  bool Restoring(int server) const {
    return exists(cluster_.data_dir(server) / "incoming") || exists(cluster_.data_dir(server) / "restored");
  }

  void Kill(int server) {
    cluster_.Kill(server);
    ++kills_;
    if (WritingBack(server)) ++kills_in_write_back_;
  }

  // Mostly the smallest cache and journal. A cache of 64 MB has several stripes, and a larger journal a longer replay.
  std::vector<std::string> AnyFlags() {
    const char* cache_mb = Below(4) == 0 ? "64" : "1";
    const char* journal_mb = Below(3) == 0 ? "16" : "1";
    return {"--cache_mb",       cache_mb,           "--journal_mb",
            journal_mb,         "--durability",     Below(5) == 0 ? "fsync" : "journal",
            "--checkpoint_dir", checkpoints_.path()};
  }

  void BeginSave() {
    ++saves_;
    workload_->BeginSave(/*incremental=*/Below(4) != 0);
  }

  void KillWhileRunning(int server) {
    switch (Below(7)) {
      case 0:
        Await([&] { return WritingBack(server); });
        PauseUpTo(3);
        break;
      case 1:  // With changes applied that no worker has heard of.
        relays_[server]->HoldReplies(true);
        PauseUpTo(50);
        break;
      case 2:  // Within a clean stop.
        cluster_.Signal(server, SIGTERM);
        PauseUpTo(20);
        break;
      case 3:
      case 4:
        BeginSave();
        Await([&] { return Saving(); });
        PauseUpTo(30);
        break;
      case 5:
        if (saves_ == 0) BeginSave();
        ++restores_;
        workload_->BeginRestore(random_());
        Await([&] { return Restoring(server); });
        PauseUpTo(80);
        break;
      default:
        PauseUpTo(10);
    }
    Kill(server);
    if (Saving()) ++kills_in_saves_;
    if (Restoring(server)) ++kills_in_restores_;
    relays_[server]->CutConnections();
    relays_[server]->HoldReplies(false);
  }

  void KillWhileStarting(int server) {
    const size_t earlier = cluster_.log(server).size();
    const auto logged = [&](const char* text) { return cluster_.log(server).find(text, earlier) != std::string::npos; };
    RequireOk(cluster_.RestartWithoutWaiting(server, AnyFlags()));
    if (Below(3) == 0) {
      PauseUpTo(80);
    } else {
      Await([&] { return logged("replaying the journal"); });
      PauseUpTo(5);
    }
    Kill(server);
    if (logged("replaying the journal") && !logged("replayed")) ++kills_in_replay_;
  }

  void Crash() {
    if (Below(2) == 0) relays_[Below(kServers)]->LoseReplies(1);
    workload_->AwaitOperations(10 + Below(30));
    const int server = static_cast<int>(Below(kServers));
    KillWhileRunning(server);
    while (kills_ < wanted_kills_ && Below(5) < 2) KillWhileStarting(server);
    RequireOk(cluster_.Restart(server, AnyFlags()));
  }

  const uint64_t seed_ = NumberFromEnvironment("EMBERPS_CRASH_SEED", 1);
  const uint64_t wanted_kills_ = NumberFromEnvironment("EMBERPS_CRASH_KILLS", 30);
  std::mt19937_64 random_{seed_};
  TempDir checkpoints_;
  // Workers size their messages for the cache and the journal that they first meet.
  TestCluster cluster_{kServers, {"--cache_mb", "1", "--journal_mb", "1", "--checkpoint_dir", checkpoints_.path()}};
  std::vector<std::unique_ptr<Relay>> relays_;
  std::optional<CrashWorkload> workload_;
  uint64_t kills_ = 0;
  uint64_t kills_in_write_back_ = 0;
  uint64_t kills_in_replay_ = 0;
  uint64_t saves_ = 0;
  uint64_t kills_in_saves_ = 0;
  uint64_t restores_ = 0;
  uint64_t kills_in_restores_ = 0;
};

TEST_F(CrashTest, NothingAcknowledgedIsLostAndNothingIsAppliedTwice) {
  while (kills_ < wanted_kills_) {
    ASSERT_OK(workload_->RunDuring([&] {
      for (int i = 0; i < kCrashesBetweenComparisons && kills_ < wanted_kills_; ++i) Crash();
    }));
  }
}

class HarmedDiskTest : public CrashTest {
 protected:
  ~HarmedDiskTest() override {
    std::cout << "seed " << seed_ << ": " << harms() << " harms (" << exact_ << " exact, " << refused_starts_
              << " refused at the start, " << refused_reads_ << " refused to a reader)\n";
  }

  uint64_t harms() const { return exact_ + refused_starts_ + refused_reads_; }

  // Kills or stops the server.
  void TakeDown(int server) {
    // Harm to the records of the last second cannot be told from power loss, which `journal` does not survive.
    ASSERT_TRUE(Eventually([&] {
      const v1::ServerStatus status = StatusOfServer(cluster_.servers()[server]);
      return status.lineage().milestone().durable().sequence() == status.journal().sequence();
    }));
    // The servers learn how far the others have come when a job begins or ends, and otherwise only now and then.
    ASSERT_OK(Must(Worker::Connect({.servers = cluster_.servers(), .job_id = "other"})).Close());
    if (Below(3) == 0) {
      ASSERT_OK(cluster_.Stop(server));
    } else {
      Kill(server);
    }
  }

  // Gives a new reader a server on a harmed copy, in place of this one, which is down.
  void TryHarmed(int server, const std::filesystem::path& older) {
    const TempDir folder;
    const std::filesystem::path harmed = folder.path() / "data";
    std::filesystem::copy(cluster_.data_dir(server), harmed, std::filesystem::copy_options::recursive);
    SCOPED_TRACE(Harm(harmed, older, random_));
    const auto process = ServerProcess::Start({.flags = {"--data_dir", harmed, "--listen", "127.0.0.1:0", "--shard",
                                                         absl::StrCat(server, "/", kServers), "--cache_mb", "8"},
                                               .program = ProgramPath("ps_server")});
    if (!process.ok()) {
      ++refused_starts_;
      EXPECT_ERROR(process, kUnavailable, "ps_server exited with code 1: ");
      EXPECT_ERROR(process, kUnavailable, harmed.string());
      return;
    }
    std::vector<std::string> servers = cluster_.servers();
    servers[server] = (*process)->address();
    const absl::Status compared = workload_->CompareOn(servers);
    ++(compared.ok() ? exact_ : refused_reads_);
    if (absl::IsFailedPrecondition(compared)) {
      // It has lost a restore too.
      EXPECT_ERROR(compared, kFailedPrecondition, "different things: server " + servers[server] + ": it has lost");
    } else if (!compared.ok()) {
      EXPECT_ERROR(compared, kDataLoss, "server " + servers[server]);
    }
    EXPECT_OK((*process)->CheckRunning());
  }

  const uint64_t wanted_harms_ = NumberFromEnvironment("EMBERPS_CRASH_HARMS", 36);
  uint64_t exact_ = 0;
  uint64_t refused_starts_ = 0;
  uint64_t refused_reads_ = 0;
};

TEST_F(HarmedDiskTest, EveryOutcomeIsExactOrAClearRefusal) {
  while (harms() < wanted_harms_ && !HasFailure()) {
    const TempDir older;
    const int server = static_cast<int>(Below(kServers));
    TakeDown(server);
    std::filesystem::copy(cluster_.data_dir(server), older.path(), std::filesystem::copy_options::recursive);
    ASSERT_OK(cluster_.Restart(server, AnyFlags()));
    ASSERT_OK(workload_->RunDuring([&] { Crash(); }));
    TakeDown(server);
    for (int i = 0; i < kHarmsPerCopy; ++i) TryHarmed(server, older.path());
    ASSERT_OK(cluster_.Restart(server, AnyFlags()));
    ASSERT_OK(workload_->CompareOn(cluster_.servers()));
  }
  EXPECT_GT(exact_, 0);
  EXPECT_GT(refused_starts_, 0);
}

}  // namespace
}  // namespace emberps
