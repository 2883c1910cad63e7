// How a database answers its followers.
#include <numeric>

#include "common/packed.h"
#include "emberps_v1/follow.pb.h"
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
  EMBER_RETURN_IF_ERROR(database.Lead(request, reply, Clock::now()));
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

// Every record is in the journal a moment before it is numbered. A follower that had it then would come back from
// beyond the source's history, and be told to copy everything afresh.
TEST(Lead, KeepsBackARecordThatIsJournaledButNotNumberedYet) {
  TestDatabase database;
  const v1::Position start = database->ledger().position();
  ASSERT_OK(database.Create(Spec("name: 't' dim: 4 adam {}")));
  // The moment lasts when a database that follows has no time to make room for a record larger than its cache.
  const std::string record = Assignment("t", 100'000, 4);
  ASSERT_TRUE(Eventually([&]() -> bool {
    return FailsWith(database->Follow(record, Clock::now()), absl::StatusCode::kUnavailable, "the cache is full");
  }));

  v1::Position position = start;
  for (v1::FollowReply reply; (reply = Must(RecordsAfter(*database, position))).records_size() > 0;) {
    position.set_sequence(position.sequence() + reply.records_size());
    EXPECT_EQ(reply.sequence(), database->ledger().position().sequence());
  }
  EXPECT_EQ(position.sequence(), database->ledger().position().sequence());

  ASSERT_OK(database->Follow(record, Clock::now() + std::chrono::minutes(2)));
  const v1::FollowReply reply = Must(RecordsAfter(*database, position));
  ASSERT_EQ(reply.records_size(), 1);
  EXPECT_TRUE(reply.records(0) == record);
}

}  // namespace
}  // namespace emberps::server
