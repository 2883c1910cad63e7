#include "server/database/closed_state.h"

#include "common/packed.h"
#include "server/table/row_reads.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

// A primary under etcd whose standbys acknowledge only what the test says. Record 3 is its first push.
class UnreplicatedTail : public testing::Test {
 protected:
  UnreplicatedTail() {
    Open();
    RequireOk(database_->BecomePrimary());
  }

  void Open() {
    database_.reset();
    database_ = Must(Database::Open(folder_.path(), {.cache_bytes = size_t{1} << 20,
                                                     .durability = Durability::kJournal,
                                                     // Every few records begin a segment.
                                                     .journal_bytes = size_t{4} << 10,
                                                     .tables = {Spec("name: 't' dim: 1 sgd { lr: 1 } zeros {}")},
                                                     .cluster = ClusterOptions()}));
  }

  void Push(int times) {
    v1::WriteRequest request;
    v1::RowBlock& block = *request.mutable_rows()->add_blocks();
    block.mutable_table()->set_name("t");
    AppendPacked(*block.mutable_ids(), std::span<const uint64_t>(&kId, 1));
    AppendPacked(*block.mutable_values(), std::span<const float>(&kGradient, 1));
    for (v1::WriteReply reply; times-- > 0;) RequireOk(database_->Write(request, reply, Deadline::max()));
  }

  float Weight() {
    v1::ReadRequest request;
    request.add_blocks()->mutable_table()->set_name("t");
    AppendPacked(*request.mutable_blocks(0)->mutable_ids(), std::span<const uint64_t>(&kId, 1));
    v1::ReadReply reply;
    RequireOk(ReadRows(database_->catalog(), {}, database_->cache(), request, reply));
    return Unpacked<float>(reply.blocks(0).values()).front();
  }

  static constexpr uint64_t kId = 7;
  static constexpr float kGradient = -1;
  TempDir folder_;
  std::unique_ptr<Database> database_;
};

TEST_F(UnreplicatedTail, CanBeCutAtAnyRecordAndTheRowThenTakesNewPushes) {
  Push(12);
  for (uint64_t last = 14; last >= 2; --last) {
    ASSERT_OK(database_->Close());
    database_.reset();
    ASSERT_TRUE(Must(CutStateAfter(folder_.path(), last)));
    EXPECT_EQ(Must(ReadFinalLedger(folder_.path()))->position().sequence(), last);
    Open();
    EXPECT_EQ(Weight(), static_cast<float>(last - 2));
    Push(1);
    EXPECT_EQ(Weight(), static_cast<float>(last - 1));
  }
}

TEST_F(UnreplicatedTail, ReachesTheStoreOnlyOnceItIsReplicatedAndThenCannotBeCut) {
  Push(3);
  database_->log().LimitReplicated(4);
  EXPECT_ERROR(database_->flusher().RunRound(), kUnavailable, "not replicated");
  EXPECT_EQ(database_->log().watermarks().stored, 0);
  database_->log().LimitReplicated(5);
  ASSERT_OK(database_->flusher().RunRound());
  database_.reset();
  EXPECT_FALSE(Must(CutStateAfter(folder_.path(), 4)));
  Open();
  EXPECT_EQ(Weight(), 3);
}

TEST_F(UnreplicatedTail, StaysInMemoryForTheStandbys) {
  Push(3);
  const RecentRecords& recent = database_->log().recent();
  EXPECT_EQ(recent.Read(/*after=*/2, SIZE_MAX).size(), 3);
  EXPECT_EQ(recent.Read(/*after=*/2, /*bytes=*/1).size(), 1);
  database_->log().LimitReplicated(4);
  EXPECT_TRUE(recent.Read(/*after=*/3, SIZE_MAX).empty());
  EXPECT_EQ(recent.Read(/*after=*/4, SIZE_MAX).size(), 1);
}

}  // namespace
}  // namespace emberps::server
