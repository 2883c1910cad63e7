#include "server/replication/sender.h"

#include <numeric>

#include "common/packed.h"
#include "common/refusal.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

absl::StatusOr<v1::FollowReply> RecordsAfter(Database& database, const v1::Position& position) {
  v1::FollowRequest request;
  *request.mutable_position() = position;
  request.mutable_records();
  v1::FollowReply reply;
  EMBER_RETURN_IF_ERROR(SendToFollower(database, request, reply, Clock::now()));
  return reply;
}

absl::StatusOr<v1::FollowReply> FirstPage(Database& database, const v1::Position& point, Deadline deadline) {
  v1::FollowRequest request;
  *request.mutable_position() = point;
  request.mutable_rows()->mutable_table()->set_name("t");
  request.mutable_rows()->set_as_of(point.sequence());
  v1::FollowReply reply;
  EMBER_RETURN_IF_ERROR(SendToFollower(database, request, reply, deadline));
  return reply;
}

std::string Assignment(const std::string& table, size_t rows, size_t dim) {
  v1::Record record;
  v1::RowChange& change = *record.mutable_request()->mutable_rows();
  change.set_operation(v1::RowChange::ASSIGN);
  v1::RowBlock& block = *change.add_blocks();
  block.mutable_table()->set_name(table);
  const std::span<uint64_t> ids = ResizePacked<uint64_t>(*block.mutable_ids(), rows);
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::fill(ResizePacked<float>(*block.mutable_values(), rows * dim), 1.0F);
  return record.SerializeAsString();
}

// A follower that had a record from beyond the source's history would be told to copy everything afresh.
TEST(Sender, SendsOnlyRecordsWhosePositionsItAcceptsWhileOneIsHalfApplied) {
  TestDatabase database;
  v1::Position position = database->ledger().position();
  ASSERT_OK(database.Create(Spec("name: 't' dim: 4 adam {}")));
  const uint64_t sequence = database->ledger().position().sequence() + 1;
  const std::string record = Assignment("t", 100'000, 4);
  {
    // Without write-back, a record larger than the cache cannot be finished.
    const MutexLock no_write_back(database->flusher().round_mutex);
    EXPECT_ERROR(database->replayer().Add(Must(ParseEntry(sequence, record)), Clock::now()), kUnavailable,
                 "the cache is full");
  }
  EXPECT_EQ(database->log().watermarks().applied, sequence - 1);

  std::string last;
  for (v1::FollowReply reply; (reply = Must(RecordsAfter(*database, position))).records_size() > 0;) {
    position.set_sequence(position.sequence() + reply.records_size());
    EXPECT_EQ(reply.sequence(), database->ledger().position().sequence());
    last = *reply.records().rbegin();
  }
  EXPECT_EQ(position.sequence(), database->ledger().position().sequence());
  EXPECT_TRUE(last == record);

  ASSERT_OK(database->replayer().Finish(Clock::now() + std::chrono::minutes(2)));
  EXPECT_EQ(database.Info("t").rows(), 100'000);
  EXPECT_EQ(Must(RecordsAfter(*database, position)).records_size(), 0);
}

TEST(Sender, GivesNoPageUntilItsStoreHasReachedTheCopysPoint) {
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 't' dim: 1 adam {}")));
  MutexLock no_write_back(database->flusher().round_mutex);
  ASSERT_OK(database.Change(v1::RowChange::ASSIGN, "t", std::vector<uint64_t>{7}, std::vector<float>{1}));
  const v1::Position point = database->ledger().position();
  EXPECT_ERROR(FirstPage(*database, point, Clock::now()), kUnavailable, "still writing back");
  no_write_back.Unlock();
  EXPECT_NE(Must(FirstPage(*database, point, Clock::now() + std::chrono::minutes(2))).rows(), "");
}

TEST(Sender, TellsACopyOfADropOnlyOnceItIsReplicated) {
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 't' dim: 1 adam {}")));
  ASSERT_OK(database->flusher().RunRound());
  const v1::Position point = database->ledger().position();
  database->log().LimitReplicated(point.sequence());
  ASSERT_OK(database.Drop("t"));
  EXPECT_ERROR(FirstPage(*database, point, Clock::now()), kUnavailable, "not replicated yet");
  database->log().LimitReplicated(UINT64_MAX);
  EXPECT_EQ(ReasonOf(FirstPage(*database, point, Clock::now() + std::chrono::minutes(2)).status()),
            v1::Refusal::NO_SUCH_TABLE);
}

}  // namespace
}  // namespace emberps::server
