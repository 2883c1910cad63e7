// The public API in its default mode, against real servers.

#include <cmath>
#include <numeric>

#include "common/hashing.h"
#include "emberps/worker.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

using Floats = std::vector<float>;
using IdList = std::vector<uint64_t>;

Floats Lookup(const SparseTable& table, Ids ids) {
  Floats rows(ids.size() * table.dim(), NAN);
  RequireOk(table.Lookup(ids, rows));
  return rows;
}

// A lone worker on servers of its own.
struct Job {
  explicit Job(int servers = 2, std::vector<std::string> flags = {}) : cluster(servers, std::move(flags)) {}

  void Train(const SparseTable& table, Ids ids, const Floats& gradients) {
    RequireOk(trainer.Push(table, ids, gradients));
    RequireOk(trainer.Step());
    RequireOk(worker.Flush());
  }

  Floats Pull(const SparseTable& table, Ids ids) {
    Floats rows(ids.size() * table.dim(), NAN);
    RequireOk(trainer.Pull(table, ids, rows));
    return rows;
  }

  TestCluster cluster;
  Worker worker = Must(Worker::Connect({.servers = cluster.servers()}));
  Trainer trainer = std::move(worker.Trainers(1).front());
};

// A released program may visit each alternative.
static_assert(std::is_same_v<Optimizer, std::variant<SGD, Adagrad, RowwiseAdagrad, Adam, Ftrl>>);

const std::vector<Optimizer>& Optimizers() {
  static const std::vector<Optimizer> all = {SGD{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01}, Adagrad{},
                                             RowwiseAdagrad{}, Adam{}, Ftrl{.l1 = 0.01}};
  return all;
}

TEST(Api, ReservedLookingIdsAreSeparateRowsThroughEvictionAndRestart) {
  Job job(2, {"--cache_mb", "1"});
  const SparseTable table = Must(job.worker.OpenSparse({.name = "t", .dim = 1}));
  const std::vector<int64_t> ids = {0, -1, -2, INT64_MIN, INT64_MAX, 5, 5 + (int64_t{1} << 32)};
  const Floats values = {1, 2, 3, 4, 5, 6, 7};
  ASSERT_OK(table.Assign(ids, values));
  IdList others(200'000);
  std::iota(others.begin(), others.end(), 100);
  job.Train(table, others, Floats(others.size(), 1));
  EXPECT_EQ(Lookup(table, ids), values);
  ASSERT_OK(job.cluster.Restart(0));
  ASSERT_OK(job.cluster.Restart(1));
  EXPECT_EQ(Lookup(table, ids), values);
  EXPECT_EQ(Must(table.Size()), ids.size() + others.size());
}

TEST(Api, RepeatedIdsEqualOnePushOfTheirSum) {
  Job job;
  for (const Optimizer& optimizer : Optimizers()) {
    const SparseTable table = Must(job.worker.OpenSparse(
        {.name = absl::StrCat("t", optimizer.index()), .dim = 2, .optimizer = optimizer, .initializer = Zeros{}}));
    for (int step = 0; step < 3; ++step) job.Train(table, IdList{7, 8, 7}, {1, 2, 1.5, 5, 0.5, 3});
    const Floats rows = job.Pull(table, IdList{7, 8, 7});
    EXPECT_LT(rows[0], 0);
    EXPECT_EQ(rows, (Floats{rows[2], rows[3], rows[2], rows[3], rows[2], rows[3]}));
  }
}

TEST(Api, OptimizerStateSurvivesARestart) {
  Job job;
  for (const bool restart : {false, true}) {
    for (int step = 0; step < 2; ++step) {
      for (const Optimizer& optimizer : Optimizers()) {
        const SparseTable table = Must(job.worker.OpenSparse(
            {.name = absl::StrCat("t", optimizer.index()), .dim = 1, .optimizer = optimizer, .initializer = Zeros{}}));
        job.Train(table, IdList{restart ? 1U : 0U}, {step == 0 ? 3.0F : -1.0F});
        const Floats rows = Lookup(table, IdList{0, 1});
        EXPECT_EQ(rows[0] == rows[1], restart && step == 1) << optimizer.index();
      }
      for (int server = 0; server < 2 && restart && step == 0; ++server) ASSERT_OK(job.cluster.Restart(server));
    }
  }
}

TEST(Api, EmptyBatchesWork) {
  Job job;
  const SparseTable table = Must(job.worker.OpenSparse({.name = "t", .dim = 4}));
  EXPECT_TRUE(job.Pull(table, IdList{}).empty());
  job.Train(table, IdList{}, {});
  EXPECT_OK(table.Assign(IdList{}, {}));
  EXPECT_OK(table.Remove(IdList{}));
  EXPECT_EQ(Must(table.Size()), 0);
}

TEST(Api, ABatchLargerThanAMessageIsSplit) {
  Job job(1, {"--cache_mb", "8"});
  const SparseTable table =
      Must(job.worker.OpenSparse({.name = "t", .dim = 128, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}}));
  IdList ids(80'000);
  std::iota(ids.begin(), ids.end(), 0);
  Floats gradients(ids.size() * 128);
  std::iota(gradients.begin(), gradients.end(), -1e7F);
  job.Train(table, ids, gradients);
  const Floats rows = job.Pull(table, ids);
  EXPECT_TRUE(std::ranges::equal(rows, gradients, [](float row, float gradient) { return row == -gradient; }));
}

TEST(Api, PatternedIdsSpreadEvenly) {
  constexpr uint64_t kIds = 1 << 20;
  for (const uint32_t servers : {2, 3, 8}) {
    for (const int shift : {0, 10, 44}) {
      std::vector<double> counts(servers);
      for (uint64_t i = 0; i < kIds; ++i) ++counts[RangeOf(HashId(i << shift), servers)];
      EXPECT_THAT(counts, testing::Each(testing::DoubleNear(1.0 * kIds / servers, 0.02 * kIds / servers)));
    }
  }
  // Stored keys depend on these.
  EXPECT_EQ(HashId(0), 0xe220a8397b1dcdaf);
  EXPECT_EQ(HashBytes(""), 0x2d06800538d394c2);
}

TEST(Api, NewRowsAreTheSameEverywhereAndReadingStoresNothing) {
  const SparseSpec spec = {.name = "t", .dim = 5, .optimizer = SGD{}, .initializer = Normal{.seed = 3}};
  const IdList ids = {1, 2, 3, 1ULL << 63};
  Job one(1);
  Job three(3);
  const SparseTable on_one = Must(one.worker.OpenSparse(spec));
  const SparseTable on_three = Must(three.worker.OpenSparse(spec));
  const Floats fresh = one.Pull(on_one, ids);
  EXPECT_THAT(fresh, testing::Each(testing::Ne(0)));
  EXPECT_EQ(three.Pull(on_three, std::span(ids)), fresh);
  EXPECT_EQ(Lookup(on_one, ids), Floats(fresh.size()));
  EXPECT_EQ(Must(on_one.Size()), 0);
  ASSERT_OK(one.cluster.Restart(0));
  EXPECT_EQ(one.Pull(on_one, ids), fresh);
  one.Train(on_one, ids, Floats(fresh.size()));
  EXPECT_EQ(Lookup(on_one, ids), fresh);
}

TEST(Api, BadValuesAreRefusedByTheCallAndTrainingGoesOn) {
  Job job;
  const SparseTable table =
      Must(job.worker.OpenSparse({.name = "t", .dim = 2, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}}));
  const IdList ids = {1, 2};
  Floats three(3);
  EXPECT_ERROR(job.trainer.Push(table, ids, three), kInvalidArgument, "2 ids of dim 2 need 4 floats");
  EXPECT_ERROR(job.trainer.Pull(table, ids, three), kInvalidArgument, "the rows have 3");
  EXPECT_ERROR(job.trainer.Push(table, ids, Floats{1, 1, 1, NAN}), kInvalidArgument, "a NaN at position 3");
  EXPECT_ERROR(table.Assign(ids, Floats{1, -INFINITY, 1, 1}), kInvalidArgument, "an infinity at position 1");
  EXPECT_ERROR(table.SetLearningRate(NAN), kInvalidArgument, "learning rate");
  job.Train(table, ids, {1, 2, 3, 4});
  EXPECT_EQ(Lookup(table, ids), (Floats{-1, -2, -3, -4}));
}

TEST(Api, HugeGradientsLeaveRowsFiniteAndTrainable) {
  Job job;
  for (const Optimizer& optimizer : Optimizers()) {
    const SparseTable table =
        Must(job.worker.OpenSparse({.name = absl::StrCat("t", optimizer.index()), .dim = 1, .optimizer = optimizer}));
    for (int step = 0; step < 5; ++step) job.Train(table, IdList(5, 1), Floats(5, 1e38F));
    const float before = job.Pull(table, IdList{1})[0];
    job.Train(table, IdList{1}, {-1});
    const float after = job.Pull(table, IdList{1})[0];
    EXPECT_TRUE(std::isfinite(after)) << optimizer.index();
    EXPECT_NE(after, before) << optimizer.index();
  }
}

TEST(Api, AnotherDefinitionIsRefusedByFieldAndTheRateIsKept) {
  Job job;
  const SparseSpec spec = {.name = "t", .dim = 4, .optimizer = Adam{.lr = 0.5}};
  ASSERT_OK(job.worker.OpenSparse(spec));
  EXPECT_ERROR(job.worker.OpenSparse({.name = "t", .dim = 8, .optimizer = Adam{}}), kInvalidArgument,
               "exists with dim 4, but was asked for with dim 8");
  EXPECT_ERROR(job.worker.OpenSparse({.name = "t", .dim = 4}), kInvalidArgument, "optimizer adam");
  EXPECT_ERROR(job.worker.OpenSparse({.name = "t", .dim = 4, .optimizer = Adam{.eps = 1}}), kInvalidArgument,
               "adam.eps");
  EXPECT_ERROR(job.worker.OpenSparse({.name = "t", .dim = 4, .optimizer = Adam{}, .initializer = Uniform{.seed = 1}}),
               kInvalidArgument, "uniform.seed");
  EXPECT_ERROR(job.worker.OpenDense("t"), kInvalidArgument, "is sparse");
  EXPECT_ERROR(job.worker.OpenSparse("nothing"), kNotFound, "no table \"nothing\"");
  EXPECT_ERROR(job.worker.OpenSparse({.name = "huge", .dim = SIZE_MAX}), kInvalidArgument, "dim must be");
  EXPECT_ERROR(job.worker.OpenSparse({.name = "\xff", .dim = 1}), kInvalidArgument, "UTF-8");
  EXPECT_EQ(Must(Must(job.worker.OpenSparse({.name = "t", .dim = 4, .optimizer = Adam{.lr = 9}})).LearningRate()), 0.5);
}

TEST(Api, ListedDefinitionsOpenTheirTablesAndPullsAreCounted) {
  Job job;
  const SparseTable sparse = Must(job.worker.OpenSparse({.name = "b", .dim = 1, .optimizer = Adam{.lr = 0.5}}));
  const DenseTable dense = Must(job.worker.OpenDense({.name = "a", .shape = {2}, .optimizer = SGD{}}, Floats{1, 2}));
  job.Train(sparse, IdList{1, 2, 3}, {1, 1, 1});
  ASSERT_OK(sparse.SetLearningRate(0.25));
  const std::vector<TableInfo> tables = Must(job.worker.Tables());
  ASSERT_EQ(tables.size(), 2);
  EXPECT_EQ(std::tuple(tables[1].name(), tables[1].rows, tables[1].lr), std::tuple("b", 3, 0.25));
  EXPECT_OK(job.worker.OpenSparse(std::get<SparseSpec>(tables[1].spec)));
  EXPECT_OK(job.worker.OpenDense(std::get<DenseSpec>(tables[0].spec), Floats{0, 0}));
  EXPECT_OK(job.worker.OpenDense(dense.spec(), Floats{0, 0}));

  job.Pull(sparse, IdList{1, 2, 3});
  Lookup(sparse, IdList{});
  EXPECT_EQ(job.worker.Stats().pulls, 2);
  EXPECT_EQ(job.worker.Stats().pull_round_trips, 1);
}

TEST(Api, AnErrorIsOnlyItsCodeAndItsMessage) {
  Job job(1);
  EXPECT_EQ(job.worker.OpenSparse("nothing").status(),
            absl::NotFoundError("server " + job.cluster.servers()[0] + ": there is no table \"nothing\""));
}

TEST(Api, IfExistsAppliesToTheTablesOfEarlierJobs) {
  Job job;
  SparseSpec spec = {.name = "t", .dim = 1};
  ASSERT_OK(Must(job.worker.OpenSparse(spec)).Assign(IdList{1}, Floats{5}));
  ASSERT_OK(job.worker.Close());

  Worker next = Must(Worker::Connect({.servers = job.cluster.servers()}));
  EXPECT_EQ(Must(Must(next.OpenSparse(spec)).Size()), 1);
  spec.if_exists = IfExists::kError;
  EXPECT_ERROR(next.OpenSparse(spec), kAlreadyExists, "exists already");
  spec = {.name = "t", .dim = 2, .if_exists = IfExists::kReset};
  const SparseTable reset = Must(next.OpenSparse(spec));
  EXPECT_EQ(Must(reset.Size()), 0);
  ASSERT_OK(reset.Assign(IdList{1}, Floats{5, 6}));
  EXPECT_EQ(Must(Must(next.OpenSparse(spec)).Size()), 1);
}

TEST(Api, AssignRemoveAndDropFollowTheQueuedPushes) {
  Job job;
  const SparseSpec spec = {.name = "t", .dim = 1, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}};
  const SparseTable table = Must(job.worker.OpenSparse(spec));
  const IdList ids = {1, 2, 3};
  ASSERT_OK(job.trainer.Push(table, ids, Floats{1, 1, 1}));
  ASSERT_OK(job.trainer.Step());
  ASSERT_OK(table.Assign(IdList{1, 1}, Floats{4, 5}));
  ASSERT_OK(table.Remove(IdList{2, 2, 9}));
  EXPECT_EQ(Lookup(table, ids), (Floats{5, 0, -1}));
  EXPECT_EQ(Must(table.Size()), 2);

  ASSERT_OK(job.worker.Drop("t"));
  EXPECT_ERROR(job.worker.Drop("t"), kNotFound, "no table");
  const SparseTable again = Must(job.worker.OpenSparse(spec));
  EXPECT_EQ(Lookup(again, ids), Floats(3));
  EXPECT_ERROR(job.trainer.Push(table, ids, Floats(3)), kNotFound, "dropped");
}

TEST(Api, DenseTablesOfAnySizeTrain) {
  Job job(3);
  for (const size_t size : {1, 1024, 1025, 300'000}) {
    Floats values(size);
    std::iota(values.begin(), values.end(), 1);
    const DenseTable table =
        Must(job.worker.OpenDense({.name = absl::StrCat(size), .shape = {size}, .optimizer = SGD{.lr = 0.5}}, values));
    ASSERT_OK(job.trainer.Push(table, values));
    ASSERT_OK(job.trainer.Step());
    ASSERT_OK(job.worker.Flush());
    for (float& value : values) value /= 2;
    Floats copy(size);
    ASSERT_OK(job.trainer.Pull(table, copy));
    EXPECT_TRUE(copy == values) << size;
  }
  EXPECT_ERROR(job.worker.OpenDense({.name = "d", .shape = {2, 3}}, Floats(5)), kInvalidArgument, "it holds 6 floats");
  EXPECT_ERROR(job.worker.OpenDense("d"), kNotFound, "no table");
}

TEST(Api, AWrongServerListIsRefused) {
  const TestCluster cluster(2);
  EXPECT_ERROR(Worker::Connect({.servers = {cluster.servers()[1], cluster.servers()[0]}}), kInvalidArgument,
               "in shard order");
  EXPECT_ERROR(Worker::Connect({.servers = {cluster.servers()[0]}}), kInvalidArgument, "it is shard 0/2");
  EXPECT_ERROR(Worker::Connect({.servers = {"nonsense"}}), kInvalidArgument, "is not HOST:PORT");
}

TEST(Api, AMissingServerIsNamedWhileWaitingAndInTheError) {
  TestCluster cluster(2);
  cluster.Kill(1);
  Options options{.servers = cluster.servers()};
  ASSERT_OK(options.strategy.Set("rpc_deadline", 3000));
  testing::internal::CaptureStderr();
  EXPECT_ERROR(Worker::Connect(options), kDeadlineExceeded, "server " + cluster.servers()[1] + ": unavailable");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("waiting for server " + cluster.servers()[1]));
}

TEST(Api, ABackgroundErrorReachesTheCallerAndStays) {
  Job job;
  const SparseTable table = Must(job.worker.OpenSparse({.name = "t", .dim = 1}));
  ASSERT_OK(Must(Worker::Connect({.servers = job.cluster.servers(), .job_id = "other"})).Drop("t"));
  ASSERT_OK(job.trainer.Push(table, IdList{1}, Floats{1}));
  job.trainer.Step().IgnoreError();  // The send may or may not have failed yet.
  EXPECT_ERROR(job.worker.Flush(), kNotFound, "no table");
  EXPECT_ERROR(job.trainer.Step(), kNotFound, "no table");
  EXPECT_ERROR(job.worker.Close(), kNotFound, "no table");
}

TEST(Api, AReaderChangesNothingAndAClosedWorkerRefusesCalls) {
  Job job;
  const SparseTable table =
      Must(job.worker.OpenSparse({.name = "t", .dim = 1, .optimizer = SGD{.lr = 1}, .initializer = Zeros{}}));
  ASSERT_OK(job.trainer.Push(table, IdList{1}, Floats{2}));
  ASSERT_OK(job.trainer.Step());
  ASSERT_OK(job.worker.Close());
  EXPECT_ERROR(job.trainer.Step(), kFailedPrecondition, "closed");
  EXPECT_OK(job.worker.Close());

  Worker reader = Must(Worker::Connect({.servers = job.cluster.servers(), .read_only = true}));
  const SparseTable served = Must(reader.OpenSparse("t"));
  EXPECT_EQ(Lookup(served, IdList{1}), Floats{-2});
  EXPECT_ERROR(served.Remove(IdList{1}), kFailedPrecondition, "read-only");
  EXPECT_ERROR(reader.OpenSparse({.name = "new", .dim = 1}), kNotFound, "no table");
  EXPECT_ERROR(reader.Trainers(1).front().Step(), kFailedPrecondition, "read-only");

  for (int server = 0; server < 2; ++server) job.cluster.Kill(server);
  Floats row(1);
  EXPECT_ERROR(served.Lookup(IdList{1}, row, {.timeout = std::chrono::milliseconds(50)}), kDeadlineExceeded, "50 ms");
}

}  // namespace
}  // namespace emberps
