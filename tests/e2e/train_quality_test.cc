// The scores that ps_train must reach on the two public data sets.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "emberps/worker.h"
#include "tests/e2e/train_support.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

struct RealData {
  const char* name;
  const char* extension;
  double least_auc;
  // Of scikit-learn's logistic regression.
  double reference_logloss;
  // Makes the table several times the smallest cache.
  std::vector<std::string> large_table_flags;
};

void PrintTo(const RealData& data, std::ostream* out) { *out << data.name; }

std::filesystem::path DataFolder() {
  if (const char* folder = std::getenv("EMBERPS_TEST_DATA")) return folder;
  const std::filesystem::path project = ProgramPath("ps_train").parent_path() / "../..";
  return project / "../shared/data";
}

class TrainQualityTest : public testing::TestWithParam<RealData> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << folder_ << " is absent";
  }

  std::vector<std::string> WithFiles(std::vector<std::string> flags) const {
    for (const char* part : {"train", "test"}) {
      flags.push_back(absl::StrCat("--", part, "=", (folder_ / part).string(), GetParam().extension));
    }
    return flags;
  }

  static void ExpectReferenceScore(const ProgramResult& result) {
    EXPECT_GE(Figure(result, "auc"), GetParam().least_auc) << result;
    EXPECT_NEAR(Figure(result, "logloss"), GetParam().reference_logloss, 0.015) << result;
  }

  const std::filesystem::path folder_ = DataFolder() / GetParam().name;
};

TEST_P(TrainQualityTest, DefaultsReachTheReference) { ExpectReferenceScore(Train(TestCluster(2), 2, WithFiles({}))); }

TEST_P(TrainQualityTest, OtherModelsReachTheReference) {
  const TestCluster cluster(2);
  for (const char* model : {"lr", "deepfm"}) ExpectReferenceScore(Train(cluster, 2, WithFiles({"--model", model})));
}

TEST_P(TrainQualityTest, ACacheFarSmallerThanTheTableReachesTheReference) {
  const TestCluster cluster(2, {"--cache_mb=1"});
  ExpectReferenceScore(Train(cluster, 2, WithFiles(GetParam().large_table_flags)));

  ASSERT_OK_AND_ASSIGN(Worker reader, Worker::Connect({.servers = cluster.servers(), .read_only = true}));
  ASSERT_OK_AND_ASSIGN(const SparseTable table, reader.OpenSparse("ps_train.rows"));
  ASSERT_OK_AND_ASSIGN(const uint64_t rows, table.Size());
  const uint64_t table_bytes = rows * table.dim() * 2 * sizeof(float);  // Adagrad keeps a sum beside each weight.
  const uint64_t cache_bytes = cluster.servers().size() << 20;
  EXPECT_GE(table_bytes, 3 * cache_bytes);
}

TEST_P(TrainQualityTest, EveryModeOnFourWorkersMatchesOneWorker) {
  const TestCluster cluster(2);
  const ProgramResult single = Train(cluster, 1, WithFiles({}));
  for (const char* mode : {"sync", "half_async", "async", "geo"}) {
    const ProgramResult result = Train(cluster, 4, WithFiles({"--mode", mode}));
    SCOPED_TRACE(testing::PrintToString(result));
    EXPECT_NEAR(Figure(result, "auc"), Figure(single, "auc"), 0.01);
    EXPECT_NEAR(Figure(result, "logloss"), Figure(single, "logloss"), 0.02);
    const double steps = Figure(result, "epochs") * Figure(result, "train_samples") / 4 / Figure(result, "batch_size");
    EXPECT_GE(steps, 10 * 100) << "GEO should get ten rounds";
  }
}

TEST_P(TrainQualityTest, GeoOnSixteenWorkersMatchesOneWorker) {
  const TestCluster cluster(2);
  const ProgramResult single = Train(cluster, 1, WithFiles({}));
  const ProgramResult many = Train(cluster, 16, WithFiles({"--mode=geo"}));
  EXPECT_NEAR(Figure(many, "auc"), Figure(single, "auc"), 0.004) << many;
  EXPECT_NEAR(Figure(many, "logloss"), Figure(single, "logloss"), 0.01) << many;
}

TEST_P(TrainQualityTest, HalfPrecisionInStorageOrOnTheWireCostsLittle) {
  const TestCluster cluster(2);
  // One sync worker repeats itself to the bit, so any difference is the type's.
  const auto train = [&](const std::string& stored, const std::string& wire) {
    return Train(cluster, 1, WithFiles({"--mode=sync", "--epochs=3", "--batch_size=256", "--value_type", stored}), 1,
                 {{"FLAGS_communicator_wire_type", wire}});
  };
  const ProgramResult full = train("fp32", "fp32");
  for (const char* type : {"fp16", "bf16"}) {
    for (const ProgramResult& half : {train(type, "fp32"), train("fp32", type)}) {
      EXPECT_NEAR(Figure(half, "auc"), Figure(full, "auc"), 0.003) << type;
      EXPECT_NE(Figure(half, "logloss"), Figure(full, "logloss")) << type << " had no effect";
    }
  }
}

TEST_P(TrainQualityTest, SmallServingCopiesCostLittle) {
  const TempDir checkpoints;
  const TestCluster cluster(2, {"--checkpoint_dir", checkpoints.path()});
  // Sync repeats itself, so the tiny effect of fp16 cannot vanish by chance.
  const ProgramResult trained = Train(cluster, 1, WithFiles({"--mode=sync", "--epochs=3", "--batch_size=256"}));
  for (const char* type : {"fp16", "int8"}) {
    ASSERT_EQ(
        RunProgram("ps_ctl", {"--servers", cluster.server_list(), "save", type, "--serving_copy", type}).exit_code, 0);
    const TestCluster serving(1, {"--checkpoint_dir", checkpoints.path(), "--serve", type});
    const ProgramResult served = Train(serving, 1, {WithFiles({}).back()});
    EXPECT_NEAR(Figure(served, "auc"), Figure(trained, "auc"), 0.003) << type;
    EXPECT_NE(Figure(served, "logloss"), Figure(trained, "logloss")) << type << " had no effect";
  }
}

INSTANTIATE_TEST_SUITE_P(
    Public, TrainQualityTest,
    testing::Values(RealData{"movietweetings", ".csv", 0.79, 0.539, {"--dim=63"}},
                    // Its 123 ids need the widest rows, and few steps keep the traffic down.
                    RealData{"a9a", ".libsvm.gz", 0.898, 0.324, {"--dim=8191", "--epochs=2", "--batch_size=256"}}));

}  // namespace
}  // namespace emberps
