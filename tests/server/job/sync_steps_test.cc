#include <random>

#include "tests/server/job/job_fixture.h"

namespace emberps::server {
namespace {

using testing::ElementsAre;
constexpr auto kIncomplete = v1::ShareReply::INCOMPLETE;
constexpr auto kWaiting = v1::ShareReply::WAITING;
constexpr auto kApplied = v1::ShareReply::APPLIED;

class SyncStepsTest : public JobFixture {
 protected:
  // Sends a whole share of one row.
  v1::ShareReply::State Share(const Worker& worker, uint64_t step, float gradient = 1) {
    return Must(Send(Part(worker, step, {{{"a", 1}, gradient}})));
  }
  v1::ShareReply::State Ask(const Worker& worker, uint64_t step) { return Must(Send(Part(worker, step, {}, 0, 0))); }
  absl::StatusOr<bool> Reach(uint64_t step, bool overdue = false) {
    return Drive("j", [&] { return machine_->ReachStep("j", step, overdue); });
  }

  static Pushes Once(const Gradients& means) { return {means.begin(), means.end()}; }
  static Pushes OneRow(float mean) { return Once({{{"a", 1}, mean}}); }

  const Gradients five_rows_ = {{{"a", 0}, 1}, {{"a", 2}, 2}, {{"a", 9}, 3}, {{"b", 0}, 4}, {{"b", 5}, 5}};
};

TEST_F(SyncStepsTest, AStepWaitsForEveryPartOfEveryShareAndPushesTheMeanOnce) {
  const std::vector<Worker> workers = StartJob("sync", 2);
  EXPECT_EQ(Ask(workers[0], 1), kIncomplete);
  EXPECT_EQ(Must(Send(Part(workers[0], 1, {{{"b", 7}, 8}}, 1, 2))), kIncomplete);
  EXPECT_EQ(Share(workers[1], 1, 4), kWaiting);
  EXPECT_THAT(shared_.waiting_for(), ElementsAre(0));
  EXPECT_EQ(Share(workers[1], 1, 4), kWaiting);
  EXPECT_EQ(Must(Send(Part(workers[0], 1, {{{"a", 1}, 2}}, 0, 2))), kApplied);
  EXPECT_EQ(Share(workers[1], 1, 4), kApplied);
  EXPECT_EQ(Pushed(1), Once({{{"a", 1}, 3}, {{"b", 7}, 4}}));
}

TEST_F(SyncStepsTest, ABadShareIsRefused) {
  EXPECT_ERROR(Send(Part(StartJob("sync", 1)[0], 1, {}, 2, 2)), kInvalidArgument, "no such part");
  EXPECT_ERROR(Send(Part(StartJob("async", 1, "k")[0], 1, {})), kFailedPrecondition, "only a sync job");
}

TEST_F(SyncStepsTest, SharesAreAddedInRankOrder) {
  const std::vector<Worker> workers = StartJob("sync", 4);
  // The last two survive only if the large ones cancel first.
  const float gradients[] = {1e30F, -1e30F, 1, 3};
  for (const int rank : {3, 1, 2, 0}) Share(workers[rank], 1, gradients[rank]);
  EXPECT_EQ(Pushed(1), OneRow(1));
}

TEST_F(SyncStepsTest, AGroupsTableIsAveragedAmongItsSenders) {
  const std::vector<Worker> workers = StartJob("sync", 2);
  v1::ShareRequest part = Part(workers[0], 1, {{{"b", 1}, 6}});
  part.mutable_blocks(0)->set_among_senders(true);
  EXPECT_EQ(Must(Send(part)), kWaiting);
  EXPECT_EQ(Share(workers[1], 1, 6), kApplied);
  EXPECT_EQ(Pushed(1), Once({{{"a", 1}, 3}, {{"b", 1}, 6}}));
}

TEST_F(SyncStepsTest, WorkersThatSitOutAreNeitherAwaitedNorCounted) {
  const std::vector<Worker> workers = StartJob("sync", 5);
  EXPECT_FALSE(Must(Gather(workers[0], 1)));
  Leave(workers[1]);
  v1::ShareRequest empty = Part(workers[2], 1, {});
  empty.set_sits_out(true);
  EXPECT_EQ(Must(Send(empty)), kWaiting);
  EXPECT_THAT(shared_.waiting_for(), ElementsAre(3, 4));
  EXPECT_EQ(Share(workers[3], 1, 2), kWaiting);
  EXPECT_EQ(Share(workers[4], 1, 4), kApplied);
  EXPECT_EQ(Pushed(1), OneRow(3));
  EXPECT_THAT(log_.back().job().progress().counted_ranks(), ElementsAre(3, 4));
}

TEST_F(SyncStepsTest, AReplacedWorkersShareIsDroppedAndItsSuccessorJoinsAtTheJobsStep) {
  const std::vector<Worker> workers = StartJob("sync", 2);
  for (const Worker& worker : workers) Share(worker, 1);
  EXPECT_EQ(Share(workers[1], 2, 100), kWaiting);
  const v1::JoinRequest claim = Claim("sync", 1, 2);
  EXPECT_FALSE(Must(TryJoin(claim)));
  Pass(kThreeHeartbeats + kTick, {workers[0]});
  const Worker successor = Join(claim);
  EXPECT_EQ(joined_.step(), 1);
  EXPECT_TRUE(joined_.counted());
  EXPECT_EQ(Share(workers[0], 2, 2), kWaiting);
  EXPECT_EQ(Share(successor, 2, 4), kApplied);
  EXPECT_EQ(Pushed(2), OneRow(3));
}

TEST_F(SyncStepsTest, ALapsedWorkerFailsTheStepForAllAndForGood) {
  const std::vector<Worker> workers = StartJob("sync", 2);
  for (int half = 0; half < 2; ++half) {
    Pass(kLease / 2, {workers[0]});
    EXPECT_EQ(Share(workers[0], 1), kWaiting);
  }
  Pass(kTick, {workers[0]});
  EXPECT_ERROR(Send(Part(workers[0], 1, {})), kAborted, "step 1 failed: nothing was heard from rank 1");
  Restart({});
  EXPECT_ERROR(Send(Part(workers[1], 1, {})), kAborted, "step 1 failed");
}

TEST_F(SyncStepsTest, AHoldStopsOnlyItsJobAfterItsStepUntilItIsLiftedOrExpires) {
  const Worker worker = StartJob("sync", 1)[0];
  const JobSteps hold = {{"j", 1}};
  machine_->Hold(hold, 10 * kTick);
  EXPECT_EQ(Share(worker, 1), kApplied);
  EXPECT_EQ(Share(worker, 2), kWaiting);
  const Worker other = StartJob("sync", 1, "other")[0];
  for (const uint64_t step : {1, 2}) EXPECT_EQ(Share(other, step), kApplied);
  EXPECT_EQ(machine_->Hold({}, {}), hold);
  EXPECT_EQ(Ask(worker, 2), kApplied);

  machine_->Hold({{"j", 2}}, 10 * kTick);
  Pass(9 * kTick);
  EXPECT_EQ(Share(worker, 3), kWaiting);
  Pass(kTick);
  EXPECT_EQ(Ask(worker, 3), kApplied);
}

TEST_F(SyncStepsTest, ACutWaitsForAJobThatIsBehindAndFailsForOneThatIsPast) {
  const Worker worker = StartJob("sync", 1)[0];
  EXPECT_FALSE(Must(Reach(1)));
  EXPECT_ERROR(Reach(1, /*overdue=*/true), kAborted, "this one is at step 0");
  Share(worker, 1);
  EXPECT_TRUE(Must(Reach(1, /*overdue=*/true)));
  EXPECT_ERROR(Reach(0), kAborted, "this one is at step 1");
  Leave(worker);
  EXPECT_TRUE(Must(Reach(5)));
}

TEST_F(SyncStepsTest, EachRecordOfALargeStepIsADuplicateFromTheMomentItIsApplied) {
  const Worker worker = StartJob("sync", 1)[0];
  rows_per_record_ = 2;
  commit_ = [&](const v1::Record& record) {
    EXPECT_FALSE(Must(machine_->IsDuplicate(record.job())));
    RequireOk(Commit(record));
    for (size_t i = 1; i < log_.size(); ++i) EXPECT_TRUE(Must(machine_->IsDuplicate(log_[i].job()))) << i;
    return absl::OkStatus();
  };
  for (const uint64_t step : {1, 2}) {
    EXPECT_EQ(Must(Send(Part(worker, step, five_rows_))), kApplied);
    EXPECT_EQ(log_.size(), 1 + 3 * step);
    EXPECT_EQ(Pushed(step), Once(five_rows_));
  }
}

TEST_F(SyncStepsTest, AHalfAppliedStepGoesOnAfterARestartWithAnotherCache) {
  const Worker worker = StartJob("sync", 1)[0];
  rows_per_record_ = 3;
  size_t room = 2;
  commit_ = [&](const v1::Record& record) {
    return log_.size() < room ? Commit(record) : absl::UnavailableError("the journal is full");
  };
  EXPECT_ERROR(Send(Part(worker, 1, five_rows_)), kUnavailable, "full");
  EXPECT_EQ(Pushed(1).size(), 3);

  Restart({});
  EXPECT_EQ(machine_->FurthestStep("j"), 1);
  EXPECT_ERROR(Reach(0), kAborted, "cannot all cut");
  EXPECT_FALSE(Must(Reach(1)));
  rows_per_record_ = room = 100;
  EXPECT_EQ(Ask(worker, 1), kIncomplete);
  EXPECT_EQ(Must(Send(Part(worker, 1, five_rows_))), kApplied);
  EXPECT_EQ(Pushed(1), Once(five_rows_));
}

TEST_F(SyncStepsTest, TheMeanIsKeptFromTryToTryButNotForOtherShares) {
  const std::vector<Worker> workers = StartJob("sync", 2);
  commit_ = [](const v1::Record&) { return absl::UnavailableError("the cache is full"); };
  EXPECT_EQ(Must(Send(Part(workers[0], 1, {{{"a", 1}, 2}}))), kWaiting);
  EXPECT_ERROR(Send(Part(workers[1], 1, {{{"a", 1}, 4}})), kUnavailable, "full");

  v1::ShareRequest question = Part(workers[0], 1, {}, 0, /*num_parts=*/0);
  ReadyStep again = std::get<ReadyStep>(Must(machine_->Share(question, shared_)));
  again.shares.clear();
  ASSERT_OK(again.gradients->Emit(Catalog({}, {}), again, 1 << 20, [](const v1::Record& record) {
    EXPECT_THAT(record.request().rows().blocks(), testing::SizeIs(1));
    return absl::OkStatus();
  }));

  ++again.step;
  ASSERT_OK(again.gradients->Emit(Catalog({}, {}), again, 1 << 20, [](const v1::Record& record) {
    EXPECT_THAT(record.request().rows().blocks(), testing::IsEmpty());
    return absl::OkStatus();
  }));
  EXPECT_ERROR(Send(question), kUnavailable, "full");

  commit_ = [this](const v1::Record& record) { return Commit(record); };
  EXPECT_EQ(Must(Send(Part(workers[1], 1, {{{"a", 1}, 8}}, 0, 2))), kIncomplete);
  EXPECT_EQ(Must(Send(Part(workers[1], 1, {}, 1, 2))), kApplied);
  EXPECT_EQ(Pushed(1), Once({{{"a", 1}, 5}}));
}

class SyncStepsModelTest : public SyncStepsTest, public testing::WithParamInterface<int> {};

TEST_P(SyncStepsModelTest, EveryStepIsAppliedOnceThroughRepeatsFailedCommitsAndRestarts) {
  constexpr uint64_t kSteps = 40;
  constexpr uint32_t kWorkers = 4;
  constexpr uint32_t kParts = 2;
  std::mt19937 random(GetParam());
  const std::vector<Worker> workers = StartJob("sync", kWorkers);

  // Whole gradients and four workers make every mean exact.
  std::map<uint64_t, Gradients> means;
  std::map<std::pair<uint64_t, uint32_t>, std::vector<v1::ShareRequest>> parts;
  for (uint64_t step = 1; step <= kSteps; ++step) {
    for (uint32_t i = 0; i < kWorkers * kParts; ++i) {
      Gradients gradients;
      for (size_t rows = random() % 4; rows > 0; --rows) {
        gradients[{random() % 2 == 0 ? "a" : "b", random() % 6}] = static_cast<float>(random() % 100);
      }
      for (const auto& [row, gradient] : gradients) means[step][row] += gradient / kWorkers;
      parts[{step, i / kParts}].push_back(Part(workers[i / kParts], step, gradients, i % kParts, kParts));
    }
  }

  // A commit that fails may or may not have been applied.
  commit_ = [&](const v1::Record& record) {
    const bool fails = random() % 4 == 0;
    if (!fails || random() % 2 == 0) RequireOk(Commit(record));
    return fails ? absl::UnavailableError("the outcome is unknown") : absl::OkStatus();
  };
  std::vector<uint64_t> acknowledged(kWorkers);
  v1::RecoveryPoint saved;
  for (int calls = 0; std::ranges::min(acknowledged) < kSteps; ++calls) {
    ASSERT_LT(calls, 100'000) << "the job is stuck";
    Pass(kTick, workers);
    rows_per_record_ = 1 + random() % 12;
    if (random() % 20 == 0) {
      saved = Saved(*machine_);
      saved.set_sequence(log_.size());
    }
    if (random() % 40 == 0) Restart(saved);
    if (const v1::Record old = log_[random() % log_.size()]; old.job().has_progress()) RequireOk(Commit(old));

    const uint32_t rank = random() % kWorkers;
    const uint64_t next = std::min(acknowledged[rank] + 1, kSteps);
    const uint64_t step = random() % 4 == 0 ? 1 + random() % next : next;
    const auto state =
        Send(random() % 5 == 0 ? Part(workers[rank], step, {}, 0, 0) : parts[{step, rank}][random() % kParts]);
    if (absl::IsUnavailable(state.status())) continue;
    ASSERT_OK(state);
    if (step <= acknowledged[rank]) {
      ASSERT_EQ(*state, kApplied);
    } else if (*state == kApplied) {
      ASSERT_EQ(Pushed(step), Once(means[step])) << "step " << step;
      acknowledged[rank] = step;
    }
  }
  for (uint64_t step = 1; step <= kSteps; ++step) EXPECT_EQ(Pushed(step), Once(means[step])) << "step " << step;
}

INSTANTIATE_TEST_SUITE_P(Seeds, SyncStepsModelTest, testing::Range(1, 6));

}  // namespace
}  // namespace emberps::server
