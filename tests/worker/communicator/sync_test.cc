#include <atomic>
#include <cstring>
#include <random>

#include "common/hashing.h"
#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

// Least squares on the dot product of a sparse row with a dense vector, so that every gradient depends on what the
// step before left in both tables.
struct Regression {
  static constexpr size_t kDim = 5;
  static constexpr size_t kIds = 40;
  static constexpr int kBatch = 6;

  static absl::StatusOr<Regression> Open(Worker& worker) {
    EMBER_ASSIGN_OR_RETURN(SparseTable rows,
                           worker.OpenSparse({.name = "rows",
                                              .dim = kDim,
                                              .optimizer = Adagrad{.lr = 0.1, .initial_accumulator_value = 1},
                                              .initializer = Uniform{.scale = 0.5}}));
    EMBER_ASSIGN_OR_RETURN(DenseTable head,
                           worker.OpenDense({.name = "head", .shape = {kDim}, .optimizer = Adam{.lr = 0.02}},
                                            Floats{0.3F, -0.2F, 0.5F, 0.1F, -0.4F}));
    return Regression{std::move(rows), std::move(head)};
  }

  // One step on the mean loss over the batches with these seeds.
  absl::Status Step(Trainer& trainer, const std::vector<int>& seeds) const {
    IdList ids;
    for (const int seed : seeds) {
      std::mt19937 random(seed);
      for (int i = 0; i < kBatch; ++i) ids.push_back(random() % kIds);
    }
    Floats x(ids.size() * kDim);
    Floats w(kDim);
    EMBER_RETURN_IF_ERROR(trainer.Pull(rows, ids, x));
    EMBER_RETURN_IF_ERROR(trainer.Pull(head, w));
    Floats dx(x.size());
    Floats dw(kDim);
    for (size_t i = 0; i < ids.size(); ++i) {
      float error = -static_cast<float>(ids[i] % 3);
      for (size_t d = 0; d < kDim; ++d) error += x[i * kDim + d] * w[d];
      error /= static_cast<float>(ids.size());
      for (size_t d = 0; d < kDim; ++d) {
        dx[i * kDim + d] = error * w[d];
        dw[d] += error * x[i * kDim + d];
      }
    }
    EMBER_RETURN_IF_ERROR(trainer.Push(rows, ids, dx));
    EMBER_RETURN_IF_ERROR(trainer.Push(head, dw));
    return trainer.Step();
  }

  Floats Weights() const {
    Floats all(kIds * kDim);
    EXPECT_OK(rows.Lookup(FirstIds(kIds), all));
    for (const float value : Stored(head)) all.push_back(value);
    return all;
  }

  SparseTable rows;
  DenseTable head;
};

// Three workers of three threads, with uneven data and a barrier between two epochs. With `crashes`, servers are killed
// while one thread holds a step back and the other workers' shares wait in memory, and also at no chosen moment.
Floats TrainUnevenly(int num_servers, bool crashes) {
  TestJob job("sync", 3, num_servers);
  std::vector<Member> members = job.JoinAll();
  std::atomic<int> progress = 0;
  std::atomic<bool> released = !crashes;
  auto training = InBackground([&] {
    return InParallel(3, [&](int rank) -> absl::Status {
      Worker& worker = members[rank].worker;
      EMBER_ASSIGN_OR_RETURN(const Regression model, Regression::Open(worker));
      for (int epoch = 0; epoch < 2; ++epoch) {
        std::vector<Trainer> handles = worker.Trainers(3);
        EMBER_RETURN_IF_ERROR(InParallel(3, [&](int thread) {
          Trainer trainer = std::move(handles[thread]);
          for (int step = 0; step < 30 - 4 * rank - 3 * thread; ++step) {
            if (rank + thread == 0 && ++progress == 5) {
              EXPECT_TRUE(Eventually([&] { return released.load(); }));
            }
            EMBER_RETURN_IF_ERROR(model.Step(trainer, {((epoch * 100 + step) * 3 + rank) * 3 + thread}));
          }
          return absl::OkStatus();
        }));
        EMBER_RETURN_IF_ERROR(worker.Barrier());
      }
      return absl::OkStatus();
    });
  });
  if (crashes) {
    for (const int step : {5, 12, 27}) {
      EXPECT_TRUE(Eventually([&] { return progress >= step || IsDone(training); }));
      job.Crash(step % num_servers);
      released = true;
    }
  }
  RequireOk(training.get());
  return Must(Regression::Open(members[0].worker)).Weights();
}

bool SameBits(const Floats& a, const Floats& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

TEST(SyncTest, GivesTheSameBitsOnOneTwoAndThreeServers) {
  const Floats first = TrainUnevenly(1, /*crashes=*/false);
  for (const int servers : {1, 2, 3}) EXPECT_PRED2(SameBits, TrainUnevenly(servers, /*crashes=*/false), first);
}

TEST(SyncTest, GivesTheSameBitsWhenServersAreKilledOnTheWay) {
  const Floats undisturbed = TrainUnevenly(1, /*crashes=*/false);
  for (const int servers : {1, 2, 3}) EXPECT_PRED2(SameBits, TrainUnevenly(servers, /*crashes=*/true), undisturbed);
}

Floats TrainOnFourBatchesAStep(int workers, int steps) {
  TestJob job("sync", workers, 2);
  std::vector<Member> members = job.JoinAll();
  RequireOk(InParallel(workers, [&](int rank) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const Regression model, Regression::Open(members[rank].worker));
    std::vector<Trainer> trainers = members[rank].worker.Trainers(1);
    for (int step = 0; step < steps; ++step) {
      std::vector<int> seeds;
      for (int batch = rank; batch < 4; batch += workers) seeds.push_back(step * 4 + batch);
      EMBER_RETURN_IF_ERROR(model.Step(trainers[0], seeds));
    }
    return absl::OkStatus();
  }));
  return Must(Regression::Open(members[0].worker)).Weights();
}

TEST(SyncTest, FourWorkersMatchOneOnTheJoinedBatch) {
  const Floats alone = TrainOnFourBatchesAStep(1, 50);
  EXPECT_THAT(TrainOnFourBatchesAStep(4, 50), Pointwise(FloatNear(1e-5F), alone));
  // The tolerance is too tight to hide even one step.
  EXPECT_THAT(TrainOnFourBatchesAStep(1, 49), testing::Not(Pointwise(FloatNear(1e-3F), alone)));
}

TEST(SyncTest, EmptySharesCompleteAStepAndCountInItsMean) {
  TestJob job("sync", 2, 3);
  std::vector<Member> members = job.JoinAll();
  // Two of the three servers get nothing from anybody.
  ASSERT_OK(InParallel(2, [&](int rank) { return members[rank].Step(rank == 0 ? IdList{7} : IdList{}, 1); }));
  ASSERT_OK(InParallel(2, [&](int rank) { return members[rank].Step({}, 1); }));
  EXPECT_THAT(members[1].Stored({7}), ElementsAre(-0.5F));
  for (int server = 0; server < 3; ++server) EXPECT_EQ(job.counts(server).step, 2);
}

TEST(SyncTest, AStepLargerThanAMessageAndARecordIsAppliedOnceThroughACrash) {
  constexpr size_t kDim = 64;
  constexpr int kSteps = 3;
  const IdList ids = FirstIds(12'000);
  TestJob job("sync", 2, 1, {}, {"--journal_mb", "1"});
  std::vector<Member> members;
  for (int rank = 0; rank < 2; ++rank) members.push_back(Must(TestJob::Join(job.OptionsOf(rank), kDim)));
  const auto step = [&] { return InParallel(2, [&](int rank) { return members[rank].Step(ids, 1 + 2.0F * rank); }); };

  const uint64_t before = job.records();
  ASSERT_OK(step());
  EXPECT_GT(job.counts().writes, 20);
  EXPECT_GT(job.records() - before, 10);

  for (int i = 1; i < kSteps; ++i) {
    const uint64_t records = job.records();
    auto stepping = InBackground(step);
    EXPECT_TRUE(Eventually([&] { return job.records() > records + 2 || IsDone(stepping); }));
    job.Crash(0);
    ASSERT_OK(stepping.get());
  }
  EXPECT_TRUE(members[0].Stored(ids) == Floats(ids.size() * kDim, -2.0F * kSteps));
}

TEST(SyncTest, AKilledWorkerFailsTheStepByName) {
  TestJob job("sync", 3, 2, {{"worker_lease", kShortLeaseMs}});
  std::vector<Member> members = job.JoinAll();
  members[1].worker.Abandon();
  auto barrier = InBackground([&] { return members[2].worker.Barrier(); });
  EXPECT_ERROR(members[0].Step({1}, 1), kAborted, "nothing was heard from rank 1 for 2400 ms");
  EXPECT_ERROR(barrier.get(), kAborted, "rank 1");

  // The next job needs no new servers, though the failed workers have not even closed.
  std::vector<Member> next = job.JoinAll();
  EXPECT_THAT(next[0].Stored({1}), ElementsAre(0));
  ASSERT_OK(InParallel(3, [&](int rank) { return next[rank].Step({1}, 1); }));
  EXPECT_THAT(next[0].Stored({1}), ElementsAre(-1));
}

TEST(SyncTest, ASlowWorkerIsWaitedForBeyondItsLease) {
  TestJob job("sync", 2, 2, {{"worker_lease", kShortLeaseMs}});
  std::vector<Member> members = job.JoinAll();
  const CapturedNotices notices;
  auto fast = InBackground([&] { return members[0].Step({1}, 1); });
  // That line comes after three seconds.
  EXPECT_TRUE(Eventually([&] { return notices.Count("step 1 is waiting for rank 1") == 1 || IsDone(fast); }));
  EXPECT_FALSE(IsDone(fast));
  EXPECT_OK(members[1].Step({1}, 3));
  EXPECT_OK(fast.get());
  EXPECT_THAT(members[0].Stored({1}), ElementsAre(-2));
}

TEST(SyncTest, AServerThatWasFrozenDoesNotTakeItsWorkersForDead) {
  TestJob job("sync", 2, 1, {{"worker_lease", kShortLeaseMs}});
  std::vector<Member> members = job.JoinAll();
  job.Freeze(0);
  auto first = InBackground([&] { return members[0].Step({1}, 1); });
  EXPECT_EQ(first.wait_for(std::chrono::milliseconds(kShortLeaseMs + 200)), std::future_status::timeout);
  job.Thaw(0);
  EXPECT_TRUE(Eventually([&] { return job.counts().writes > 0; }));
  EXPECT_OK(members[1].Step({1}, 3));
  EXPECT_OK(first.get());
}

TEST(SyncTest, NoWaitOutlastsTheStragglerTimeout) {
  TestJob job("sync", 4, 1, {{"straggler_timeout", 200}, {"worker_lease", kShortLeaseMs}});
  std::vector<Member> members;
  for (int rank = 0; rank < 3; ++rank) members.push_back(job.Join(rank));
  // Rank 3 never starts.
  auto barrier = InBackground([&] { return members[1].worker.Barrier(); });
  auto threads = InBackground([&] { return members[2].worker.Trainers(2)[0].Step(); });
  const absl::Status step = members[0].Step({1}, 1);
  EXPECT_ERROR(step, kDeadlineExceeded, "step 1 gave up waiting for ranks");
  EXPECT_ERROR(step, kDeadlineExceeded, "2, 3 after 200 ms (FLAGS_communicator_straggler_timeout)");
  EXPECT_ERROR(barrier.get(), kDeadlineExceeded, "a barrier gave up waiting for ranks 0, 2, 3");
  EXPECT_ERROR(threads.get(), kDeadlineExceeded, "handles of this process that have neither stepped nor left");
}

// The default lease leaves a restart all the time that it needs.
TEST(SyncRestartTest, AWorkerThatDiedBetweenTwoServersSharesRejoins) {
  const IdList ids = FirstIds(32);
  TestJob job("sync", 2, 2);
  std::vector<Member> members = job.JoinAll();
  job.cluster.Kill(1);
  auto survivor = InBackground([&] {
    EMBER_RETURN_IF_ERROR(members[0].Step(ids, 2));
    return members[0].Step(ids, 20);
  });
  auto doomed = InBackground([&] { return members[1].Step(ids, 4); });
  EXPECT_TRUE(Eventually([&] { return job.counts(0).step == 1; }));
  members[1].worker.Abandon();
  EXPECT_ERROR(doomed.get(), kCancelled, "abandoned");
  ASSERT_OK(job.cluster.Restart(1));

  Member successor = job.Join(1);
  EXPECT_OK(successor.Step(ids, 40));
  ASSERT_OK(survivor.get());
  // Server 1 divides by two as server 0 did, with nothing in place of the lost share.
  Floats expected;
  for (const uint64_t id : ids) expected.push_back(RangeOf(HashId(id), 2) == 0 ? -33 : -31);
  EXPECT_EQ(successor.Stored(ids), expected);
}

TEST(SyncRestartTest, AWorkerThatDiedBetweenTwoServersAtASumSpoilsNobodysResult) {
  TestJob job("sync", 2, 2);
  std::vector<Member> members = job.JoinAll();
  const uint64_t records = job.records(1);
  job.cluster.Kill(0);
  auto survivor = InBackground([&]() -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const auto sums, members[0].worker.Sum(std::vector<double>{1}));
    EXPECT_THAT(sums, ElementsAre(3));
    return members[0].Step({1}, 2);
  });
  auto doomed = InBackground([&] { return members[1].worker.Sum(std::vector<double>{2}).status(); });
  // Two arrivals and the result.
  EXPECT_TRUE(Eventually([&] { return job.records(1) == records + 3; }));
  members[1].worker.Abandon();
  EXPECT_ERROR(doomed.get(), kCancelled, "abandoned");
  ASSERT_OK(job.cluster.Restart(0));

  Member successor = job.Join(1);
  EXPECT_OK(successor.Step({1}, 4));
  EXPECT_OK(survivor.get());
  EXPECT_THAT(successor.Stored({1}), ElementsAre(-3));
}

TEST(SyncRestartTest, AWorkerThatDiedWhileSittingOutRejoinsAStepThatOneServerHasApplied) {
  const IdList ids = FirstIds(32);
  TestJob job("sync", 2, 2);
  std::vector<Member> members = job.JoinAll();
  const uint64_t records = job.records(0);
  job.cluster.Kill(1);
  auto doomed = InBackground([&] { return members[1].worker.Barrier(); });
  EXPECT_TRUE(Eventually([&] { return job.records(0) > records; }));
  members[1].worker.Abandon();
  EXPECT_ERROR(doomed.get(), kCancelled, "abandoned");
  auto survivor = InBackground([&] { return members[0].Step(ids, 2); });
  EXPECT_TRUE(Eventually([&] { return job.counts(0).step == 1; }));
  ASSERT_OK(job.cluster.Restart(1));

  const Member successor = job.Join(1);
  ASSERT_OK(survivor.get());
  EXPECT_THAT(successor.Stored(ids), Each(-2));
}

TEST(SyncRestartTest, ACallThatADeadWorkerLeftWaitingDoesNotKeepItsRank) {
  TestJob job("sync", 2);
  std::vector<Member> members = job.JoinAll();
  auto doomed = InBackground([&] { return members[1].Step({1}, 4); });
  EXPECT_TRUE(Eventually([&] { return job.counts().writes == 1; }));
  members[1].worker.Abandon();
  EXPECT_ERROR(doomed.get(), kCancelled, "abandoned");

  // The step wakes that call while the successor's claim is open.
  auto successor = InBackground([&]() -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(Member member, TestJob::Join(job.OptionsOf(1)));
    return member.worker.Close();
  });
  EXPECT_EQ(successor.wait_for(std::chrono::milliseconds(700)), std::future_status::timeout);
  EXPECT_OK(members[0].Step({1}, 2));
  EXPECT_OK(successor.get());
}

}  // namespace
}  // namespace emberps
