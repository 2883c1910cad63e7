// The release's checkpoint.h, and the calls of worker.h that save, restore and serve.
#include <chrono>

#include "api_fixture.h"

namespace emberps {
namespace {

TEST(Checkpoint, IsSavedListedAndRestored) {
  Worker worker = ConnectAlone();
  const SparseTable table = Must(worker.OpenSparse(PlainSpec(1)));
  Must(table.Assign(IdList{1}, Floats{10}));
  Must(worker.Save("full"));
  EXPECT_EQ(worker.Save("full").code(), StatusCode::kAlreadyExists);
  Must(worker.Save("full", {.extra = "epoch 1", .overwrite = true}));
  Must(table.Assign(IdList{2}, Floats{20}));
  Must(worker.Save("increment", SaveOptions{.incremental = true, .keep = 2}));
  EXPECT_EQ(Must(worker.LatestCheckpoint()), "increment");

  std::vector<Checkpoint> listed = Must(worker.Checkpoints());
  std::erase_if(listed, [](const Checkpoint& each) { return each.serving_copy.has_value(); });
  ASSERT_EQ(listed.size(), 2);
  EXPECT_EQ(listed[0].name, "full");
  EXPECT_FALSE(listed[0].incremental);
  EXPECT_TRUE(listed[1].incremental);
  EXPECT_EQ(listed[1].rows, listed[0].rows + 1);
  EXPECT_GT(listed[1].bytes, 0);
  EXPECT_LT(std::chrono::abs(std::chrono::system_clock::now() - listed[1].time), std::chrono::hours(1));

  EXPECT_EQ(Must(worker.ReadExtra("full")), "epoch 1");
  EXPECT_EQ(Must(worker.Restore("full")), "epoch 1");
  EXPECT_THAT(RowsOf(table, {1, 2}), ElementsAre(10, 0));
}

// SERVING_SERVERS run under --serve, on the training servers' --checkpoint_dir.
TEST(Checkpoint, ServingCopiesAreServed) {
  Worker worker = ConnectAlone();
  Must(Must(worker.OpenSparse(PlainSpec(2))).Assign(IdList{1}, Floats{127, 0.25}));
  Worker serving = Must(Worker::Connect({.servers = {RequiredVariable("SERVING_SERVERS")}, .read_only = true}));
  const auto served_row = [&](const std::string& name, ValueType type) {
    Must(worker.Save(name, {.extra = "of " + name, .serving_copy = type}));
    EXPECT_EQ(Must(worker.Checkpoints()).back().serving_copy, type);
    const uint64_t version = serving.model_version();
    Must(serving.Serve(name));
    Floats row = RowsOf(Must(serving.OpenSparse(TestName())), {1});
    EXPECT_GT(serving.model_version(), version);
    EXPECT_EQ(Must(serving.ReadExtra()), "of " + name);
    return row;
  };
  EXPECT_THAT(served_row("exact", ValueType::kFloat32), ElementsAre(127, 0.25));
  EXPECT_THAT(served_row("small", ValueType::kInt8), ElementsAre(FloatNear(127, 1e-3), 0));
}

}  // namespace
}  // namespace emberps
