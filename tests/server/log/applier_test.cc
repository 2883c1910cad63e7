#include "server/log/applier.h"

#include "common/packed.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

class ApplierTest : public testing::Test {
 protected:
  static constexpr uint64_t kId = 5;

  ApplierTest() {
    RequireOk(database_.Create(Spec("name: 't' dim: 1 sgd { lr: 1 } zeros {}")));
    v1::Record start;
    start.mutable_job()->mutable_definition()->set_mode("sync");
    Commit(start);
  }

  // A whole step, which adds 1 to the row.
  static v1::Record Step(uint64_t step) {
    v1::Record record;
    record.mutable_job()->mutable_progress()->set_step(step);
    v1::RowBlock& block = *record.mutable_request()->mutable_rows()->add_blocks();
    block.mutable_table()->set_name("t");
    ResizePacked<uint64_t>(*block.mutable_ids(), 1)[0] = kId;
    ResizePacked<float>(*block.mutable_values(), 1)[0] = -1;
    return record;
  }

  uint64_t Commit(const v1::Record& record) {
    return Must(database_->applier().Commit(record, deadline_)).position().sequence();
  }
  float Weight() { return Must(database_.Read("t", {&kId, 1}))[0]; }

  const Deadline deadline_ = Clock::now() + std::chrono::hours(1);
  TestDatabase database_;
};

TEST_F(ApplierTest, ASyncStepThatIsCommittedAgainChangesItsRowsOnce) {
  const uint64_t sequence = Commit(Step(1));
  EXPECT_EQ(Commit(Step(1)), sequence);
  for (const bool clean : {false, true}) {
    database_.Reopen(clean);
    Commit(Step(1));
    EXPECT_EQ(Weight(), 1);
  }
  Commit(Step(2));
  Commit(Step(1));
  EXPECT_EQ(Weight(), 2);
}

TEST_F(ApplierTest, APartOfAStepThatIsCommittedAgainChangesItsRowsOnce) {
  v1::Record part = Step(0);
  part.mutable_job()->mutable_progress()->mutable_partial()->set_step(1);
  part.mutable_job()->mutable_progress()->mutable_partial()->set_id(kId);
  Commit(part);
  Commit(part);
  database_.Reopen(/*clean=*/false);
  Commit(part);
  EXPECT_EQ(Weight(), 1);
}

TEST_F(ApplierTest, ARecordThatBecomesADuplicateAfterItIsPreparedIsNotAppended) {
  Applier::Operation overtaken({.record = Step(1)});
  ASSERT_OK(database_->applier().Prepare(overtaken, deadline_));
  const uint64_t sequence = Commit(Step(1));
  ASSERT_OK(database_->applier().AppendAndApply(overtaken, deadline_));
  EXPECT_FALSE(overtaken.appended);
  EXPECT_EQ(database_->log().watermarks().appended, sequence);
  EXPECT_EQ(Weight(), 1);
}

using ApplierDeathTest = ApplierTest;

TEST_F(ApplierDeathTest, ARowStampedAheadOfANewRecordStopsTheServer) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const uint64_t next = Commit(Step(1)) + 1;
  const RowKey key = database_->catalog().tables()[0]->KeyOf(kId);
  PinnedRows pinned(database_->cache(), {&key, 1});
  ASSERT_OK(pinned.Pin(deadline_));
  ASSERT_OK(pinned.Load());
  pinned.TakeTurns();
  pinned.Apply(next, [&](std::span<const uint32_t>, std::span<Row* const> rows) { rows[0]->sequence = next; });
  const auto push = [&] {
    // A process that dies would leave its folder behind. The journal's file stays open.
    std::filesystem::remove_all(database_->folder());
    Commit(Step(2));
  };
  EXPECT_DEATH(push(), "stamp would make it skip record " + std::to_string(next));
}

}  // namespace
}  // namespace emberps::server
