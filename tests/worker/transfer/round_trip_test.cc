// Export and import, in every format.
#include <bit>
#include <cmath>
#include <random>

#include "tests/worker/transfer/transfer_testing.h"

namespace emberps {
namespace {

bool SameBits(const RowMap& a, const RowMap& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
    return x.first == y.first && std::ranges::equal(x.second, y.second, {}, bits, bits);
  });
}

class RoundTrip : public TransferTest, public testing::WithParamInterface<const char*> {
 protected:
  // Floats of every size, subnormal ones and -0 included.
  SparseTable RandomTable(const SparseSpec& spec, size_t rows) {
    std::mt19937_64 random(rows);
    std::vector<uint64_t> ids = {0, ~uint64_t{0}, uint64_t{1} << 63};
    while (ids.size() < rows) ids.push_back(random());
    std::vector<float> values = {-0.0F, 0x1p-149F, 0x1.FFFFFEp127F};
    while (values.size() < rows * spec.dim) {
      if (const auto value = std::bit_cast<float>(static_cast<uint32_t>(random())); std::isfinite(value))
        values.push_back(value);
    }
    SparseTable table = Must(worker_.OpenSparse(spec));
    RequireOk(table.Assign(ids, values));
    return table;
  }

  const std::string path_ = PathOf(GetParam());
};

TEST_P(RoundTrip, KeepsEveryBitOverSeveralBatchesAndReportsProgress) {
  const SparseTable table = RandomTable({.name = "a", .dim = 301}, 4001);
  std::vector<TransferProgress> reports;
  const TransferOptions options{.on_progress = [&](const TransferProgress& progress) {
    reports.push_back(progress);
    return absl::OkStatus();
  }};
  EXPECT_EQ(Must(Export(table, path_, options)), 4001);
  EXPECT_EQ(reports.back().done, 4001);

  reports.clear();
  EXPECT_EQ(Must(Import(worker_, "b", path_, options)).rows, 4001);
  EXPECT_TRUE(SameBits(RowsOf("a"), RowsOf("b")));
  ASSERT_EQ(reports.size(), 4);
  EXPECT_TRUE(reports[1].checking && !reports[2].checking);
  EXPECT_NEAR(reports[0].total, 4001, 400);
  EXPECT_EQ(reports[3].done, 4001);
}

TEST_P(RoundTrip, AMissingTableGetsTheDefinitionTheRateAndTheCounts) {
  SparseSpec spec = {.name = "odd \"name\"\n",
                     .dim = 2,
                     .optimizer = Adam{.betas = {0.1 + 0.2, 0.99}},
                     .initializer = Normal{0.5, ~uint64_t{0}},
                     .value_type = ValueType::kFloat16,
                     .max_weight = 7,
                     .admission = AdmitByCount{3},
                     .expire_after = std::chrono::hours(1)};
  const SparseTable table = Must(worker_.OpenSparse(spec));
  ASSERT_OK(table.Assign(std::vector<int64_t>{5}, std::vector{0.1F, -3.F},
                         {.counts = {.shows = std::vector{9.5F}, .clicks = std::vector{2.F}}}));
  ASSERT_OK(table.SetLearningRate(0.25));
  ASSERT_OK(Export(table, path_));

  ASSERT_OK(Import(worker_, "b", path_));
  EXPECT_THAT(RowsOf("b")[5], testing::ElementsAre(RowsOf(spec.name)[5][0], -3, 9.5, 2));
  spec.name = "b";
  EXPECT_EQ(Must(Must(worker_.OpenSparse(spec)).LearningRate()), 0.25);

  ASSERT_OK(worker_.OpenSparse({.name = "plain", .dim = 2}));
  EXPECT_THAT(Must(Import(worker_, "plain", path_)).notices,
              testing::ElementsAre(testing::HasSubstr("keeps no counts")));
}

TEST_P(RoundTrip, AServingCopyGivesItsWeightsWithoutCounts) {
  const TestCluster training(1, {"--checkpoint_dir", folder_.path()});
  Worker trainer = Must(Worker::Connect({.servers = training.servers()}));
  ASSERT_OK(Must(trainer.OpenSparse({.name = "a", .dim = 2, .admission = AdmitByCount{3}}))
                .Assign(std::vector<int64_t>{5}, std::vector{0.5F, -3.F}, {.counts = {.shows = std::vector{9.F}}}));
  ASSERT_OK(trainer.Save("copy", {.serving_copy = ValueType::kFloat16}));

  const TestCluster serving(1, {"--checkpoint_dir", folder_.path(), "--serve=copy"});
  Worker reader = Must(Worker::Connect({.servers = serving.servers(), .read_only = true}));
  ASSERT_OK(Export(Must(reader.OpenSparse("a")), path_));
  ASSERT_OK(Import(worker_, "b", path_));
  EXPECT_EQ(RowsOf("b"), (RowMap{{5, {0.5F, -3.F}}}));
}

TEST_P(RoundTrip, AnEmptyTableComesBackEmpty) {
  EXPECT_EQ(Must(Export(Must(worker_.OpenSparse({.name = "a", .dim = 3})), path_)), 0);
  EXPECT_EQ(Must(Import(worker_, "b", path_)).rows, 0);
  EXPECT_EQ(Must(worker_.OpenSparse("b")).dim(), 3);
}

TEST_P(RoundTrip, AFileCutAnywhereIsRefusedAndCreatesNothing) {
  ASSERT_OK(Export(RandomTable({.name = "a", .dim = 2}, 3), path_));
  const std::string whole = FileContent(path_);
  // Text without its last line ending is still whole.
  for (size_t size = 0; size + 1 < whole.size(); ++size) {
    folder_.Write(GetParam(), whole.substr(0, size));
    EXPECT_ERROR(Import(worker_, "b", path_), kInvalidArgument, GetParam()) << size;
  }
  EXPECT_ERROR(worker_.OpenSparse("b"), kNotFound, "b");
}

TEST_P(RoundTrip, ALateErrorOrAWrongDimensionLeavesTheTableAsItWas) {
  ASSERT_OK(Export(RandomTable({.name = "a", .dim = 301}, 4001), path_));
  RandomTable({.name = "narrow", .dim = 3}, 3);
  EXPECT_ERROR(Import(worker_, "narrow", path_), kInvalidArgument, "301 weights, but table \"narrow\" has dim 3");
  ASSERT_OK(worker_.OpenSparse({.name = "half", .dim = 301, .value_type = ValueType::kFloat16}));
  EXPECT_ERROR(Import(worker_, "half", path_), kInvalidArgument, "outside the range");

  RandomTable({.name = "b", .dim = 301}, 5);
  const RowMap before = RowsOf("b");
  std::string bytes = FileContent(path_);
  bytes.replace(bytes.size() - 40, 8, 8, '\xFF');
  folder_.Write(GetParam(), bytes);
  EXPECT_ERROR(Import(worker_, "b", path_), kInvalidArgument, GetParam());
  EXPECT_TRUE(SameBits(RowsOf("b"), before));
}

TEST_P(RoundTrip, AnExportThatEndsEarlyLeavesTheOldFileAndNothingElse) {
  const SparseTable table = RandomTable({.name = "a", .dim = 2}, 3);
  folder_.Write(GetParam(), "old");
  EXPECT_ERROR(Export(table, path_, {.on_progress = [](auto&) { return absl::CancelledError("enough"); }}), kCancelled,
               "enough");
  EXPECT_EQ(FileContent(path_), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
  EXPECT_ERROR(Export(table, folder_.path()), kInvalidArgument, "not a regular file");
  EXPECT_ERROR(Export(table, PathOf("absent/") + GetParam()), kInvalidArgument, "No such file");
}

INSTANTIATE_TEST_SUITE_P(Formats, RoundTrip, testing::Values("rows.txt", "rows.txt.gz", "rows.safetensors"));

}  // namespace
}  // namespace emberps
