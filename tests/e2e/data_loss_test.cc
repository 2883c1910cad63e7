// A server comes back with less than it acknowledged.
#include <future>

#include "tests/e2e/counters.h"
#include "tests/faults/faulty_disk.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

using testing::Each;
using testing::HasSubstr;

enum class Loss { kEmptyDirectory, kPeriodic, kPowerLoss };

void PrintTo(Loss loss, std::ostream* stream) {
  *stream << (loss == Loss::kEmptyDirectory ? "EmptyDirectory" : loss == Loss::kPeriodic ? "Periodic" : "PowerLoss");
}

class DataLossTest : public testing::TestWithParam<Loss> {
 protected:
  // Server 0 keeps none of the changes that follow, until Lose.
  void StopKeeping() {
    RequireOk(cluster_.Stop(0));
    RequireOk(cluster_.Restart(0, {{"--durability", GetParam() == Loss::kPeriodic ? "periodic" : "journal"}}));
    disk_.Stall(FaultyDisk::Call::kSync, "/state/");
  }

  void Lose() {
    cluster_.Kill(0);
    disk_.Heal();
    if (GetParam() == Loss::kEmptyDirectory) std::filesystem::remove_all(cluster_.data_dir(0));
    if (GetParam() == Loss::kPowerLoss) disk_.CutPower(cluster_.data_dir(0), nullptr);
    RequireOk(cluster_.Restart(0));
  }

  // What server 0 still has of a count that was 1 at StopKeeping.
  static float Kept() { return GetParam() == Loss::kEmptyDirectory ? 0 : 1; }

  FaultyDisk disk_;
  TestCluster cluster_{1, {}, disk_.environment()};
  const Counters::Settings allowing_ = {{"allow_data_loss", true}};
};

TEST_P(DataLossTest, EveryWorkerThatLostSomethingStopsAndSaysWhy) {
  Counters pushing(cluster_.servers());
  Counters pulling(cluster_.servers());
  Counters in_sync(cluster_.servers(), {{"mode", std::string("sync")}});
  StopKeeping();
  for (Counters* counters : {&pushing, &pulling, &in_sync}) ASSERT_OK(counters->Add(0, 10));
  Lose();
  // New changes take the numbers of the lost ones, which must not hide the loss.
  Counters newcomer(cluster_.servers());
  for (int i = 0; i < 20; ++i) ASSERT_OK(newcomer.Add(100, 1));

  EXPECT_ERROR(pushing.Add(0, 10), kDataLoss, cluster_.servers()[0]);
  EXPECT_ERROR(pushing.Read(0, 10), kDataLoss, "allow_data_loss");
  EXPECT_ERROR(pulling.Read(0, 10), kDataLoss, "acknowledged");
  EXPECT_ERROR(in_sync.Add(0, 10), kDataLoss, "acknowledged");
  EXPECT_THAT(newcomer.Read(0, 10).value(), Each(0));
}

TEST_P(DataLossTest, AllowDataLossGoesOnWithAWarning) {
  Counters counters(cluster_.servers(), allowing_);
  const std::vector<float> initial(3000, 5);
  const DenseTable dense = counters.worker.OpenDense({"dense", {initial.size()}, SGD{.lr = 1}}, initial).value();
  ASSERT_OK(counters.Add(0, 10));
  StopKeeping();
  ASSERT_OK(counters.Add(0, 10));
  ASSERT_OK(counters.table.SetLearningRate(4));

  // A heartbeat may be the first to find out.
  testing::internal::CaptureStderr();
  Lose();
  EXPECT_OK(counters.Add(0, 10));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("has lost data"));
  EXPECT_THAT(counters.Read(0, 10).value(), Each(Kept() + 4));
  std::vector<float> values(initial.size());
  ASSERT_OK(dense.Lookup(values));
  EXPECT_THAT(values, Each(5));
}

TEST_P(DataLossTest, AllowDataLossReplacesATableThatHasComeBackFromBeforeItsDrop) {
  Counters counters(cluster_.servers(), allowing_);
  ASSERT_OK(counters.Add(0, 10));
  StopKeeping();
  ASSERT_OK(counters.worker.Drop("counters"));
  counters.table = counters.worker.OpenSparse({"counters", 4, SGD{.lr = 1}, Zeros{}}).value();
  Lose();
  ASSERT_OK(counters.Add(0, 10));
  EXPECT_THAT(counters.Read(0, 10).value(), Each(1));
}

TEST_P(DataLossTest, AllowDataLossLetsASyncJobGoOnInStep) {
  std::vector<Worker> workers;
  std::vector<SparseTable> tables;
  for (int rank = 0; rank < 2; ++rank) {
    Options options{.servers = cluster_.servers(), .rank = rank, .world_size = 2, .strategy = Strategy::Sync()};
    ASSERT_OK(options.strategy.Set("allow_data_loss", true));
    ASSERT_OK(options.strategy.Set("straggler_timeout", int64_t{30'000}));
    workers.push_back(Worker::Connect(options).value());
    tables.push_back(workers.back().OpenSparse({"counters", 1, SGD{.lr = 1}, Zeros{}}).value());
  }
  const std::vector<uint64_t> ids = {7};
  // The mean of the two gradients is -1.
  const auto train = [&](int rank, int steps) {
    Trainer trainer = std::move(workers[rank].Trainers(1).front());
    for (int step = 0; step < steps; ++step) {
      EMBER_RETURN_IF_ERROR(trainer.Push(tables[rank], ids, std::vector<float>{rank == 0 ? 1.0F : -3.0F}));
      EMBER_RETURN_IF_ERROR(trainer.Step());
    }
    return workers[rank].Barrier();
  };
  const auto train_both = [&](int steps) {
    auto other = std::async(std::launch::async, train, 1, steps);
    EXPECT_OK(train(0, steps));
    EXPECT_OK(other.get());
  };
  train_both(1);
  StopKeeping();
  train_both(3);
  Lose();
  train_both(10);
  std::vector<float> row(1);
  ASSERT_OK(tables[0].Lookup(ids, row));
  EXPECT_EQ(row[0], Kept() + 10);
}

INSTANTIATE_TEST_SUITE_P(, DataLossTest, testing::Values(Loss::kEmptyDirectory, Loss::kPeriodic, Loss::kPowerLoss),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace emberps
