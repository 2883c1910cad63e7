// The release's transfer.h. The files are written to the current folder.
#include <cmath>
#include <fstream>

#include "api_fixture.h"

namespace emberps {
namespace {

TEST(Transfer, RowsComeBackFromEachFormat) {
  Worker worker = ConnectAlone();
  const SparseTable table = Must(worker.OpenSparse(PlainSpec(2)));
  Must(table.Assign(IdList{1, 2}, Floats{0.1, 2, 3, -4}));
  for (const FileFormat format : {FileFormat::kText, FileFormat::kSafetensors}) {
    std::vector<TransferProgress> reports;
    const OnTransfer record = [&](const TransferProgress& progress) {
      reports.push_back(progress);
      return absl::OkStatus();
    };
    EXPECT_EQ(Must(Export(table, "rows", {.format = format})), 2);
    EXPECT_EQ(std::ifstream("rows").get() == '#', format == FileFormat::kText);
    const Imported imported = Must(Import(worker, "imported", "rows", TransferOptions{format, record}));
    EXPECT_EQ(imported.rows, 2);
    EXPECT_THAT(imported.notices, ElementsAre());
    EXPECT_THAT(RowsOf(Must(worker.OpenSparse("imported")), {1, 2}), ElementsAre(0.1F, 2, 3, -4));
    ASSERT_FALSE(reports.empty());
    EXPECT_TRUE(reports.front().checking);
    EXPECT_FALSE(reports.back().checking);
    EXPECT_EQ(reports.back().done, 2);
    EXPECT_EQ(reports.back().total, 2);
    Must(worker.Drop("imported"));
  }
}

TEST(Transfer, TheNameChoosesTheFormat) {
  Worker worker = ConnectAlone();
  std::ofstream("by_hand.txt") << "7 3 4\n";
  EXPECT_EQ(Must(Import(worker, TestName(), "by_hand.txt")).rows, 1);
  EXPECT_EQ(Must(Export(Must(worker.OpenSparse(TestName())), "rows.safetensors")), 1);
  Must(Import(worker, "copy", "rows.safetensors", {.format = FileFormat::kSafetensors}));
  EXPECT_THAT(RowsOf(Must(worker.OpenSparse("copy")), {7}), ElementsAre(3, 4));
}

TEST(Transfer, APaddleTableTrainsOnUnderItsRules) {
  Worker worker = ConnectAlone();
  // After the id and five statistics come embed_w, then embedx_w and its sum of squares.
  std::ofstream("part-000") << "7 1 0 0 120 3 0.5 1 2 8\n";
  uint64_t done = 0;
  const PaddleOptions options{.embedx_dim = 2,
                              .rule = "naive",
                              .embedx_rule = "adagrad",
                              .lr = 0.25,
                              .initial_g2sum = 4,
                              .embedx_threshold = 6,
                              .on_progress = [&](const TransferProgress& progress) {
                                done = progress.done;
                                return absl::OkStatus();
                              }};
  EXPECT_EQ(Must(ImportPaddle(worker, "paddle", "part-000", options)).rows, 1);
  EXPECT_EQ(done, 1);
  const SparseTable embed = Must(worker.OpenSparse("paddle.embed_w"));
  const SparseTable embedx = Must(worker.OpenSparse("paddle.embedx_w"));
  EXPECT_EQ(std::get<AdmitByScore>(embedx.spec().admission).score, 6);
  PushAndStep(worker, embed, {7}, {1});
  PushAndStep(worker, embedx, {7}, {2, 2});
  EXPECT_THAT(RowsOf(embed, {7}), ElementsAre(0.25));
  const double change = 0.25 * 2 * std::sqrt(4.0 / (4 + 8 + 4));
  EXPECT_THAT(RowsOf(embedx, {7}), ElementsAre(FloatNear(1 - change, 1e-6), FloatNear(2 - change, 1e-6)));
}

}  // namespace
}  // namespace emberps
