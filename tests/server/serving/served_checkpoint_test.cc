// Servers under --serve, and serving copies.
#include <csignal>
#include <fstream>
#include <thread>

#include "tests/site/test_site.h"

namespace emberps {
namespace {

using namespace std::chrono_literals;

class ServedCheckpoint : public testing::Test {
 protected:
  static constexpr size_t kRows = 6000;
  static constexpr size_t kDim = 48;

  // Every weight of checkpoint N is N, and each is of a new table.
  void Save(int number) {
    if (number > 1) RequireOk(site_.worker.Drop("t"));
    RequireOk(Must(site_.worker.OpenSparse({.name = "t", .dim = kDim})).Assign(ids_, Floats(kRows * kDim, number)));
    RequireOk(Must(site_.worker.OpenDense({.name = "d", .shape = {3000}}, Floats(3000))).Assign(Floats(3000, number)));
    RequireOk(site_.worker.Save(absl::StrCat(number), {.extra = absl::StrCat("extra ", number)}));
  }

  std::vector<std::string> Serving(const std::string& name) const {
    return {"--checkpoint_dir", root_.path(), "--cache_mb", "1", "--serve", name};
  }

  const IdList ids_ = IdRange(0, kRows);
  TempDir root_;
  TestSite site_{2, {"--checkpoint_dir", root_.path()}};
};

TEST_F(ServedCheckpoint, IsReadOnlyOnAnyNumberOfServersAndLastsThroughARestart) {
  Save(1);
  Save(2);
  TestCluster serving(3, Serving("1"));
  Worker reader = ConnectReader(serving.servers());
  const SparseTable table = Must(reader.OpenSparse({.name = "t", .dim = kDim}));
  const DenseTable dense = Must(reader.OpenDense("d"));
  EXPECT_EQ(LookedUp(table, ids_), Floats(kRows * kDim, 1));
  EXPECT_EQ(Scanned(table).size(), kRows);
  EXPECT_ERROR(Worker::Connect({.servers = serving.servers()}), kFailedPrecondition, "read-only");
  EXPECT_ERROR(reader.Serve("absent"), kNotFound, "no checkpoint");
  EXPECT_ERROR(site_.worker.Serve("1"), kFailedPrecondition, "not started with --serve");

  const uint64_t version = reader.model_version();
  ASSERT_OK(reader.Serve("2"));
  EXPECT_GT(reader.model_version(), version);
  EXPECT_EQ(Must(reader.ReadExtra()), "extra 2");
  serving.Kill(1);
  ASSERT_OK(serving.Restart(1));
  Floats values(3000);
  ASSERT_OK(dense.Lookup(values));
  EXPECT_EQ(values, Floats(3000, 2));
  EXPECT_EQ(LookedUp(table, ids_), Floats(kRows * kDim, 2));
  EXPECT_EQ(Must(table.Size()), kRows);
  EXPECT_ERROR(serving.Restart(0, std::vector<std::string>()), kUnavailable, "used with --serve");
  EXPECT_ERROR(site_.cluster.Restart(0, Serving("1")), kUnavailable, "a data directory of its own");
}

TEST_F(ServedCheckpoint, SwitchesUnderLoadFailNoLookupAndMixNoVersions) {
  for (const int number : {1, 2, 3}) Save(number);
  const TestCluster serving(2, Serving("1"));
  std::atomic<int> lookups = 0;
  std::vector<std::jthread> readers;
  for (const size_t count : {kRows, size_t{20}}) {
    readers.emplace_back([&, count](const std::stop_token& stop) {
      Worker reader = ConnectReader(serving.servers());
      const SparseTable table = Must(reader.OpenSparse("t"));
      for (Floats rows(count * kDim); !stop.stop_requested(); ++lookups) {
        ASSERT_OK(table.Lookup(std::span(ids_).first(count), rows));
        ASSERT_NE(rows[0], 0);
        ASSERT_TRUE(rows == Floats(rows.size(), rows[0]));
      }
    });
  }
  Worker operator_connection = ConnectReader(serving.servers());
  const SparseTable table = Must(operator_connection.OpenSparse("t"));
  for (const int number : {2, 1, 3, 2, 1, 3, 3, 2, 3, 1, 2, 3}) {
    ASSERT_TRUE(Eventually([&, before = lookups.load()] { return lookups > before + 2 || HasFailure(); }));
    ASSERT_OK(operator_connection.Serve(absl::StrCat(number)));
    ASSERT_EQ(LookedUp(table, {5}), Floats(kDim, number));
  }
  readers.clear();
  // Two checkpoints' weights, of which each server has half.
  EXPECT_TRUE(Eventually(
      [&] { return StatusOfServer(serving.servers()[0]).store_bytes() < kRows * kDim * sizeof(float) * 2; }));
}

TEST_F(ServedCheckpoint, AHandleFailsOnATableOfAnotherSizeAndNewTablesOpenAtOnce) {
  Save(1);
  ASSERT_OK(site_.worker.Drop("d"));
  ASSERT_OK(site_.worker.OpenDense({.name = "d", .shape = {6000}}, Floats(6000, 2)));
  ASSERT_OK(site_.worker.OpenSparse({.name = "new", .dim = 1}));
  ASSERT_OK(site_.worker.Save("2"));
  const TestCluster serving(1, Serving("1"));
  Worker reader = ConnectReader(serving.servers());
  const DenseTable old = Must(reader.OpenDense("d"));
  ASSERT_OK(ConnectReader(serving.servers()).Serve("2"));
  EXPECT_OK(reader.OpenSparse("new"));
  Floats values(3000);
  EXPECT_ERROR(old.Lookup(values), kNotFound, "has been replaced");
  EXPECT_EQ(Must(reader.OpenDense("d")).size(), 6000);
}

TEST_F(ServedCheckpoint, ADamagedCheckpointLeavesTheOldOneServed) {
  Save(1);
  Save(2);
  for (const auto& entry : std::filesystem::directory_iterator(root_.path() / "2")) {
    if (entry.path().string().ends_with("0001.emberpart")) std::fstream(entry.path()).seekp(50'000) << "damage";
  }
  const TestCluster serving(2, Serving("1"));
  Worker reader = ConnectReader(serving.servers());
  EXPECT_ERROR(reader.Serve("2"), kFailedPrecondition, "damaged");
  Worker later = ConnectReader(serving.servers());
  EXPECT_EQ(LookedUp(Must(later.OpenSparse("t")), ids_), Floats(kRows * kDim, 1));
}

TEST_F(ServedCheckpoint, AReaderMovesOnFromADeadOrFrozenReplica) {
  Save(1);
  Save(2);
  TestCluster first(2, Serving("1"));
  TestCluster second(2, Serving("1"));
  const std::vector<std::string> shards = {first.servers()[0] + "|" + second.servers()[0],
                                           first.servers()[1] + " | " + second.servers()[1]};
  EXPECT_ERROR(Worker::Connect({.servers = shards}), kInvalidArgument, "only a read-only connection");
  Worker reader = ConnectReader(shards);
  const SparseTable table = Must(reader.OpenSparse("t"));
  ASSERT_OK(reader.Serve("2"));
  first.Kill(0);
  first.Signal(1, SIGSTOP);
  Floats rows(kRows * kDim);
  ASSERT_OK(table.Lookup(ids_, rows, {.timeout = 6s}));
  EXPECT_EQ(rows, Floats(kRows * kDim, 2));
  ASSERT_OK(first.Restart(0));
  second.Kill(0);
  EXPECT_EQ(LookedUp(table, ids_), rows);
}

TEST_F(ServedCheckpoint, ServingCopiesAreSmallCloseAndNotForTraining) {
  const SparseTable table =
      Must(site_.worker.OpenSparse({.name = "t", .dim = kDim, .optimizer = Adam{}, .keep_counts = true}));
  const Floats exact = RandomFloats(kRows * kDim, 1);
  ASSERT_OK(table.Assign(ids_, exact));
  ASSERT_OK(table.Assign(IdList{kRows}, {}, {.counts = {.shows = Floats{1}}}));
  const Floats dense = RandomFloats(10, 2);
  ASSERT_OK(site_.worker.OpenDense({.name = "d", .shape = {10}}, dense));
  ASSERT_OK(site_.worker.Save("full"));
  const TestCluster serving(1, Serving("full"));
  Worker reader = ConnectReader(serving.servers());
  const SparseTable served = Must(reader.OpenSparse(table.spec()));
  for (const auto& [type, bytes, error] :
       {std::tuple(ValueType::kFloat32, 4 * kDim, 0.0), std::tuple(ValueType::kFloat16, 2 * kDim, 0x1p-12),
        std::tuple(ValueType::kBFloat16, 2 * kDim, 0x1p-9), std::tuple(ValueType::kInt8, kDim + 4, 1 / 253.0)}) {
    ASSERT_OK(site_.worker.Save("copy", {.overwrite = true, .serving_copy = type}));
    const Checkpoint saved = Must(reader.Checkpoints()).back();
    EXPECT_EQ(saved.serving_copy, type);
    EXPECT_NEAR(saved.bytes, kRows * (20 + bytes), 1000);
    ASSERT_OK(reader.Serve("copy"));
    const Floats rows = LookedUp(served, ids_);
    EXPECT_TRUE(std::ranges::equal(rows, exact, [most = error](float a, float b) { return std::abs(a - b) <= most; }));
    EXPECT_EQ(Must(served.Size()), kRows);
    Floats values(10);
    ASSERT_OK(Must(reader.OpenDense("d")).Lookup(values));
    EXPECT_EQ(values, dense);
  }
  // An increment builds on the last checkpoint that can be trained on.
  ASSERT_OK(site_.worker.Save("next", {.incremental = true}));
  EXPECT_TRUE(Must(reader.Checkpoints()).back().incremental);
  EXPECT_ERROR(site_.worker.Save("x", {.incremental = true, .serving_copy = ValueType::kInt8}), kInvalidArgument,
               "incremental");
  ASSERT_OK(site_.worker.Restore("copy"));
  EXPECT_EQ(LookedUp(table, ids_), LookedUp(served, ids_));
  EXPECT_ERROR(table.Remove(ids_), kFailedPrecondition, "serving copy");
  ASSERT_OK(site_.worker.Restore("next"));
  EXPECT_EQ(LookedUp(table, ids_), exact);
}

}  // namespace
}  // namespace emberps
