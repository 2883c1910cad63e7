// The release's options.h, hash.h and trainer.h, and the calls of worker.h that connect, train and meet.
#include <atomic>

#include "api_fixture.h"

namespace emberps {
namespace {

using testing::ContainsRegex;

TEST(Hash, IsXxh3WithSeedZero) {
  EXPECT_EQ(HashString(""), 0x2d06800538d394c2);
  EXPECT_EQ(HashString("abc"), 0x78af5f94892f3950);
}

TEST(Strategy, TakesSettingsAndRefusesAWrongKeyOrType) {
  Strategy strategy;
  Must(strategy.Set("mode", Strategy::Value(std::string("async"))));
  Must(strategy.Set("send_queue_size", int64_t{17}));
  Must(strategy.Set("rpc_deadline", int64_t{54321}));
  Must(strategy.Set("is_sgd_optimizer", false));
  EXPECT_EQ(strategy.Set("no_such_key", true).code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(strategy.Set("send_queue_size", 2.5).code(), StatusCode::kInvalidArgument);
  for (const std::string& settings : {Must(strategy.Describe()), ConnectAlone(strategy).DescribeSettings()}) {
    EXPECT_THAT(settings, ContainsRegex("send_queue_size +17 "));
    EXPECT_THAT(settings, ContainsRegex("rpc_deadline +54321 "));
    EXPECT_THAT(settings, ContainsRegex("is_sgd_optimizer +0 "));
  }
  EXPECT_THAT(Must(Strategy::Geo(7).Describe()), ContainsRegex("geo_steps +7 "));
}

TEST(Trainer, PullsPushesAndStepsInEveryMode) {
  const std::pair<std::string, Strategy> modes[] = {{"sync", Strategy::Sync()},
                                                    {"half_async", Strategy::HalfAsync()},
                                                    {"async", Strategy::Async()},
                                                    {"geo", Strategy::Geo()}};
  for (const auto& [mode, strategy] : modes) {
    SCOPED_TRACE(mode);
    Worker worker = ConnectAlone(strategy);
    EXPECT_EQ(worker.mode(), mode);
    const SparseTable sparse = Must(worker.OpenSparse(PlainSpec(2, mode)));
    const DenseTable dense =
        Must(worker.OpenDense({.name = "dense-" + mode, .shape = {2}, .optimizer = SGD{.lr = 1}}, Floats{10, 20}));
    Trainer trainer = std::move(worker.Trainers().at(0));
    Must(trainer.Push(sparse, IdList{1, 2, 1}, Floats{1, 2, 3, 4, 5, 6}));
    Must(trainer.Push(dense, Floats{1, 2}));
    Must(trainer.Step());
    Must(worker.Flush());

    Floats first(2);
    Floats second(2);
    Must(trainer.Pull(sparse, IdList{1}, first));
    EXPECT_THAT(first, ElementsAre(-6, -8));
    const IdList ids[] = {{2}, {3}};
    const SparseRead reads[] = {{.table = sparse, .ids = ids[0], .rows = first}, {sparse, ids[1], second}};
    Must(trainer.Pull(reads));
    EXPECT_THAT(first, ElementsAre(-3, -4));
    EXPECT_THAT(second, ElementsAre(0, 0));
    Must(trainer.Pull(dense, first));
    EXPECT_THAT(first, ElementsAre(9, 18));
    Must(worker.Close());
  }
}

TEST(Trainer, LeavesWhenAnotherIsAssignedToIt) {
  Worker worker = ConnectAlone();
  const SparseTable table = Must(worker.OpenSparse(PlainSpec(1)));
  std::vector<Trainer> trainers = worker.Trainers(2);
  EXPECT_EQ(trainers[0].index(), 0);
  Must(trainers[0].Push(table, IdList{1}, Floats{100}));
  trainers[0] = std::move(trainers[1]);
  EXPECT_EQ(trainers[0].index(), 1);
  Must(trainers[0].Push(table, IdList{1}, Floats{3}));
  Must(trainers[0].Step());
  EXPECT_THAT(RowsOf(table, {1}), ElementsAre(-3));
}

TEST(Worker, CountsItsBatches) {
  Worker worker = ConnectAlone(Strategy::Async());
  const SparseTable table = Must(worker.OpenSparse(PlainSpec(1)));
  Floats row(1);
  Must(worker.Trainers(1).front().Pull(table, IdList{1}, row));
  for (int step = 0; step < 3; ++step) PushAndStep(worker, table, {1}, {1});
  Must(worker.Flush());
  const WorkerStats stats = worker.Stats();
  EXPECT_EQ(stats.queue_depth, 0);
  EXPECT_EQ(stats.batches, 3);
  EXPECT_EQ(stats.sends, 3);
  EXPECT_EQ(stats.merge_ratio(), 1);
  EXPECT_GT(stats.seconds_in_pull, 0);
  EXPECT_GT(stats.seconds_in_step, 0);
}

TEST(Worker, AveragesSumsAndMeetsWithTheOthers) {
  RunJob(2, [](Worker& worker) {
    EXPECT_EQ(worker.world_size(), 2);
    const SparseTable table = Must(worker.OpenSparse(PlainSpec(1)));
    PushAndStep(worker, table, {1}, {worker.rank() == 0 ? 2.0F : 6.0F});
    Must(worker.Barrier());
    EXPECT_THAT(RowsOf(table, {1}), ElementsAre(-4));
    EXPECT_THAT(Must(worker.Sum(std::vector<double>{1, 10.0 + worker.rank()})), ElementsAre(2, 21));
  });
}

TEST(Worker, AReaderChangesNothing) {
  Worker worker = ConnectAlone();
  Must(Must(worker.OpenSparse(PlainSpec(1))).Assign(IdList{1}, Floats{5}));
  worker = Must(Worker::Connect({.servers = {RequiredVariable("EMBERPS_SERVERS")}, .read_only = true}));
  const SparseTable table = Must(worker.OpenSparse(TestName()));
  EXPECT_EQ(table.Assign(IdList{1}, Floats{6}).code(), StatusCode::kFailedPrecondition);
  EXPECT_THAT(RowsOf(table, {1}), ElementsAre(5));
}

TEST(Worker, AnInterruptEndsAWait) {
  std::atomic<bool> interrupted = false;
  Worker worker = Must(Worker::Connect(
      {.rank = 0, .world_size = 2, .job_id = TestName(), .interrupted = [&] { return interrupted.load(); }}));
  interrupted = true;
  EXPECT_EQ(worker.Barrier().code(), StatusCode::kCancelled);
}

TEST(Worker, HandlesFailOnceItHasClosedOrIsAbandoned) {
  Floats row(1);
  Worker closed = Must(Worker::Connect());
  const SparseTable of_closed = Must(closed.OpenSparse(PlainSpec(1)));
  Must(closed.Close());
  Must(closed.Close());
  EXPECT_EQ(of_closed.Lookup(IdList{1}, row).code(), StatusCode::kFailedPrecondition);

  Worker abandoned = ConnectAlone();
  const SparseTable of_abandoned = Must(abandoned.OpenSparse(TestName()));
  abandoned.Abandon();
  EXPECT_FALSE(of_abandoned.Lookup(IdList{1}, row).ok());
}

}  // namespace
}  // namespace emberps
