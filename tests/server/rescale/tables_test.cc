// What becomes of tables, readers and followers in a rescale.

#include <future>

#include "common/packed.h"
#include "tests/faults/faulty_disk.h"
#include "tests/server/rescale/rescale_testing.h"

namespace emberps {
namespace {

using testing::HasSubstr;

// The same calls on any servers. `between` runs after each stage.
std::map<std::string, std::map<uint64_t, Floats>> UseTables(const std::vector<std::string>& servers,
                                                            const std::function<void(int stage)>& between) {
  Worker worker = Must(Worker::Connect({.servers = servers}));
  Trainer trainer = std::move(worker.Trainers(1).front());
  int seed = 0;
  const auto train = [&](const SparseTable& table, uint64_t first, size_t count) {
    RequireOk(trainer.Push(table, IdRange(first, count), RandomFloats(count * table.dim(), ++seed)));
    RequireOk(trainer.Step());
    RequireOk(worker.Flush());
  };
  const SparseTable big = Must(worker.OpenSparse({.name = "big", .dim = 16, .optimizer = Adam{}}));
  const SparseTable counted = Must(worker.OpenSparse({.name = "counted", .dim = 2, .admission = AdmitByCount{3}}));
  const SparseTable aged = Must(worker.OpenSparse({.name = "aged", .dim = 1}));
  train(Must(worker.OpenSparse({.name = "dropped", .dim = 3})), 0, 5000);
  train(Must(worker.OpenSparse({.name = "remade", .dim = 3})), 0, 5000);
  // Several times the caches.
  train(big, 0, 40'000);
  train(counted, 0, 3000);
  train(counted, 1000, 3000);
  std::vector<uint32_t> idle_s(1000);
  for (size_t i = 0; i < idle_s.size(); i += 2) idle_s[i] = 7200;
  RequireOk(aged.Assign(IdRange(0, 1000), Floats(1000, 1), {.idle_seconds = idle_s}));
  between(0);

  RequireOk(worker.Drop("dropped"));
  RequireOk(worker.Drop("remade"));
  train(Must(worker.OpenSparse({.name = "remade", .dim = 5})), 100, 2000);
  train(Must(worker.OpenSparse({.name = "new", .dim = 1})), 0, 2000);
  train(big, 30'000, 20'000);
  RequireOk(big.SetLearningRate(0.25));
  train(big, 0, 5000);
  RequireOk(big.Remove(IdRange(4000, 2000)));
  train(counted, 2000, 3000);
  RequireOk(counted.Shrink({.decay = 0.5, .min_score = 0.06}).status());
  between(1);

  // These depend on the optimizer's state, the rate, the counts and the ages.
  train(big, 0, 60'000);
  train(counted, 0, 6000);
  EXPECT_EQ(Must(aged.Shrink({.max_idle = std::chrono::hours(1)})), 500);
  std::map<std::string, std::map<uint64_t, Floats>> tables;
  for (const TableInfo& info : Must(worker.Tables())) {
    const std::string name = std::get<SparseSpec>(info.spec).name;
    tables[name] = Scanned(Must(worker.OpenSparse(name)));
  }
  return tables;
}

class TableRescale : public testing::TestWithParam<std::pair<int, int>> {};

TEST_P(TableRescale, KeepsRowsStateCountsAndAgesThroughChangesDuringTheCopy) {
  RescaledCluster cluster({.shards = GetParam().first, .members = 1, .flags = {"--cache_mb", "2"}});
  const auto rescaled = UseTables(cluster.servers(), [&](int stage) {
    // The new servers take smaller changes than the old ones.
    stage == 0 ? cluster.BeginCopy(GetParam().second, 1, {"--cache_mb", "1"}) : cluster.SwitchAndDestroy();
  });
  const auto expected = UseTables(TestCluster(1).servers(), [](int) {});
  EXPECT_EQ(expected.size(), 5);
  EXPECT_TRUE(rescaled == expected);
}

INSTANTIATE_TEST_SUITE_P(Counts, TableRescale, testing::Values(std::pair(1, 3), std::pair(4, 3), std::pair(3, 1)),
                         [](const auto& info) { return absl::StrCat(info.param.first, "_to_", info.param.second); });

TEST(RescaledTables, AnIdleReaderAndItsScanGoOnAfterTheOldServersAreGone) {
  RescaledCluster cluster({.shards = 2, .members = 1});
  Counter counter(cluster.servers());
  ASSERT_OK(counter.Push());
  Worker reader = ConnectReader({cluster.address(0)});
  const SparseTable table = Must(reader.OpenSparse("t"));
  const uint64_t version = reader.model_version();
  Scanner scanner = Must(table.Scan());
  RowBatch batch;
  ASSERT_TRUE(Must(scanner.Next(batch)));
  IdList scanned = batch.ids;

  // It makes no call while the second set exists.
  for (const int shards : {4, 3}) {
    cluster.StartSpares(shards);
    cluster.SwitchAndDestroy();
  }
  while (Must(scanner.Next(batch))) scanned.insert(scanned.end(), batch.ids.begin(), batch.ids.end());
  EXPECT_THAT(scanned, testing::UnorderedElementsAreArray(Counter::Ids()));
  ASSERT_OK(counter.Push());
  EXPECT_EQ(LookedUp(table, Counter::Ids()), Counter::After(2));
  EXPECT_EQ(reader.model_version(), version);
}

TEST(RescaledTables, ARetiredServerRefusesAfterARestartTooAndItsFollowerKeepsServing) {
  RescaledCluster cluster({.members = 1});
  Counter counter(cluster.servers());
  ASSERT_OK(counter.Push());
  TestCluster follower(1, {"--follow", cluster.address(0)});
  cluster.StartSpares(2);
  cluster.Switch();
  ASSERT_OK(counter.Push());

  const auto says_so = [&] {
    return absl::StrContains(StatusOfServer(follower.servers()[0]).follower().error(), "retired");
  };
  EXPECT_TRUE(Eventually(says_so));
  EXPECT_EQ(Counter::ReadFrom(follower.servers()), Counter::After(1));
  EXPECT_THAT(cluster.Ctl({"status", "--json"}).out, HasSubstr(R"("role": "retired")"));
  cluster.Kill(0);
  ASSERT_OK(cluster.Restart(0));
  EXPECT_EQ(ReasonOf(CallDirectly(cluster.address(0), kRead, {}).status()), v1::Refusal::RESCALED);
  // It is still a way into the cluster.
  EXPECT_EQ(Counter::ReadFrom({cluster.address(0)}), Counter::After(2));

  // The follower has the pause in its journal, and can be promoted all the same.
  ASSERT_OK(follower.Restart(0, std::vector<std::string>()));
  ASSERT_OK(Counter(follower.servers()).Push());
  EXPECT_EQ(Counter::ReadFrom(follower.servers()), Counter::After(2));
}

TEST(RescaledTables, CheckpointsOfEitherSetRestoreOnTheNewOne) {
  RescaledCluster cluster({.shards = 2, .members = 1});
  Counter counter(cluster.servers());
  ASSERT_OK(counter.Push());
  ASSERT_OK(counter.worker.Save("before"));
  cluster.StartSpares(3);
  cluster.SwitchAndDestroy();
  ASSERT_OK(counter.Push());
  ASSERT_OK(counter.worker.Save("after", {.incremental = true}));
  ASSERT_OK(counter.worker.Restore("before"));
  EXPECT_EQ(Counter::ReadFrom(cluster.servers()), Counter::After(1));
  ASSERT_OK(counter.worker.Restore("after"));
  EXPECT_EQ(Counter::ReadFrom(cluster.servers()), Counter::After(2));
}

TEST(RescaledTables, KeepRemovesTheCheckpointsOfEarlierSets) {
  RescaledCluster cluster({.shards = 3, .members = 1});
  Counter counter(cluster.servers());
  ASSERT_OK(counter.Push());
  ASSERT_OK(counter.worker.Save("before"));
  cluster.BeginCopy(2);
  cluster.AwaitReady();
  ASSERT_OK(counter.worker.Save("during"));
  cluster.SwitchAndDestroy();
  // As on servers that had stayed put, this does not disown the later one.
  ASSERT_OK(counter.worker.Restore("before"));
  ASSERT_OK(counter.worker.Save("after", {.keep = 1}));
  EXPECT_THAT(Must(counter.worker.Checkpoints()), testing::ElementsAre(testing::Field(&Checkpoint::name, "after")));
}

// No row changes during this copy and the counts agree, so the rescale's own checks would not notice stale rows.
TEST(RescaledTables, ACopyIsExactThoughTheNextPrimaryHasOlderRowsInItsStore) {
  FaultyDisk disk;
  RescaledCluster cluster({.flags = {"--cache_mb", "256"}, .environment = disk.environment()});
  Worker worker = Must(Worker::Connect({.servers = cluster.servers()}));
  const SparseTable table = Must(worker.OpenSparse({.name = "t", .dim = 128, .optimizer = SGD{}}));
  // This is several times what a new shard buffers, so that it has pages to ask for after the stall.
  constexpr size_t kRows = 80'000;
  ASSERT_OK(table.Assign(IdRange(0, kRows), Floats(kRows * 128, 1)));
  // A clean stop writes the standby's rows back.
  ASSERT_OK(cluster.Stop(1));
  ASSERT_OK(cluster.Restart(1));
  cluster.AwaitInSync();
  const Floats rows = RandomFloats(kRows * 128, 1);
  ASSERT_OK(table.Assign(IdRange(0, kRows), rows));

  disk.Stall(FaultyDisk::Call::kWrite, "/incoming/*/staging/");
  cluster.BeginCopy(2);
  ASSERT_TRUE(Eventually([&] { return disk.struck(); }));
  cluster.AwaitInSync(cluster.current);
  cluster.Kill(0);
  disk.Heal();
  cluster.Switch();
  EXPECT_TRUE(LookedUp(table, IdRange(0, kRows)) == rows);
}

TEST(RescaledTables, ACopyThatDiffersIsFoundAndTheRescaleCancelled) {
  RescaledCluster cluster({.shards = 2, .members = 1});
  // No client does this: the shards start the table's rows differently, and the new shard does as the first.
  RpcClient client({cluster.address(0), cluster.address(1)}, Must(Connector::From(Environment({}))));
  const RetryPolicy policy{.deadline = Milliseconds(10'000)};
  v1::WriteRequest write;
  for (const int shard : {0, 1}) {
    write.mutable_connect();
    ASSERT_OK(CallOne(client, shard, kWrite, write, policy));
    v1::CreateTable& create = *write.mutable_create_table();
    create.set_id(1);
    create.mutable_spec()->set_name("t");
    create.mutable_spec()->set_dim(1);
    create.mutable_spec()->mutable_sgd()->set_lr(1);
    if (shard == 1) create.mutable_spec()->mutable_uniform();
    ASSERT_OK(CallOne(client, shard, kWrite, write, policy));
  }
  cluster.StartSpares(1);
  const std::jthread pusher([&](const std::stop_token& stop) {
    v1::RowBlock& block = *write.mutable_rows()->add_blocks();
    block.mutable_table()->set_name("t");
    AppendPacked<float>(*block.mutable_values(), Floats{1});
    for (uint64_t hash = UINT64_MAX; !stop.stop_requested(); --hash) {
      ResizePacked<uint64_t>(*block.mutable_ids(), 1)[0] = IdOfHash(hash);
      EXPECT_OK(CallOne(client, 1, kWrite, write, policy));
    }
  });
  const ProgramResult result = cluster.StartCommand()->Wait();
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, testing::AllOf(HasSubstr("keeps its 2 shards"), HasSubstr("the copy of table \"t\"")));
}

}  // namespace
}  // namespace emberps
