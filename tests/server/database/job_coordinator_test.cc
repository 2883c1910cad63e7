#include <numeric>

#include "common/packed.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

TEST(JobCoordinatorTest, AStepManyTimesTheCacheIsWaitingWhileItAdvancesAndUnavailableWhileItCannot) {
  constexpr size_t kRows = 200'000;
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 't' dim: 1 sgd { lr: 1 } zeros {}")));
  v1::JoinRequest join;
  join.mutable_member()->set_client(1);
  join.set_mode("sync");
  join.set_world_size(1);
  join.set_lease_ms(300'000);
  v1::JoinReply joined;
  ASSERT_OK(database->jobs().Join(join, joined, Clock::now() + std::chrono::minutes(1)));

  std::vector<uint64_t> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  v1::ShareRequest share;
  *share.mutable_member() = join.member();
  share.mutable_member()->set_run(joined.run());
  share.set_step(1);
  share.set_num_parts(1);
  v1::RowBlock& block = *share.add_blocks()->mutable_rows();
  block.mutable_table()->set_name("t");
  AppendPacked<uint64_t>(*block.mutable_ids(), ids);
  AppendPacked<float>(*block.mutable_values(), std::vector(kRows, -1.0F));
  v1::ShareReply reply;
  {
    const MutexLock no_write_back(database->flusher().round_mutex);
    ASSERT_OK(database->jobs().Share(share, reply, Clock::now()));
    EXPECT_EQ(reply.state(), v1::ShareReply::WAITING);
    EXPECT_ERROR(database->jobs().Share(share, reply, Clock::now()), kUnavailable, "not written back");
  }
  ASSERT_TRUE(Eventually([&] {
    return database->jobs().Share(share, reply, Clock::now() + std::chrono::seconds(2)).ok() &&
           reply.state() == v1::ShareReply::APPLIED;
  }));
  EXPECT_TRUE(Must(database.Read("t", ids)) == std::vector(kRows, 1.0F));
}

}  // namespace
}  // namespace emberps::server
