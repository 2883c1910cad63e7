#include "server/database/replica.h"

#include "server/storage/store_builder.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

class ReplicaTest : public testing::Test {
 protected:
  Replica& Start() {
    replica_.reset();
    const ServerOptions options{.cache_bytes = size_t{1} << 20,
                                .durability = Durability::kJournal,
                                .journal_bytes = size_t{1} << 20,
                                .follow = "source:1",
                                .tables = {Spec("name: 'declared' dim: 1 sgd {}")}};
    return replica_.emplace(options, Must(DataDir::Open(folder_.path(), {})));
  }

  Replica& StartAs(Role role) {
    Replica& replica = Start();
    RequireOk(replica.Recover());
    RequireOk(replica.Become(role));
    return replica;
  }

  // Builds an empty state of that origin, for Replace.
  static void BuildIncoming(const Replica& replica, uint64_t origin) {
    v1::RecoveryPoint point;
    point.set_origin(origin);
    RequireOk(Must(StoreBuilder::ForNewState(replica.data_dir().incoming()))->Seal(point));
  }

  TempDir folder_;
  std::optional<Replica> replica_;
};

TEST_F(ReplicaTest, OnlyBecomingPrimaryAddsToTheHistory) {
  EXPECT_OK(Start().Recover());
  EXPECT_EQ(replica_->role(), Role::kRecovered);
  EXPECT_EQ(replica_->Use().status().code(), absl::StatusCode::kUnavailable);
  EXPECT_EQ(Must(StartAs(Role::kFollower).Use())->ledger().position().sequence(), 0);

  // An epoch, the declared table, and an identity.
  const v1::Position position = Must(StartAs(Role::kPrimary).UseAsPrimary())->ledger().position();
  EXPECT_EQ(position.sequence(), 3);
  EXPECT_NE(position.epoch(), 0);
  EXPECT_EQ(Must(StartAs(Role::kFollower).Use())->ledger().position().DebugString(), position.DebugString());
}

TEST_F(ReplicaTest, AStoredTableWithTheOptimizerOfANewerReleaseIsRefused) {
  v1::RecoveryPoint point;
  v1::TableSpec& spec = *point.add_tables()->mutable_spec();
  spec = Spec("name: 't' dim: 1");
  v1::TableSpec::GetReflection()->MutableUnknownFields(&spec)->AddLengthDelimited(/*number=*/19, "");
  ASSERT_OK(Must(StoreBuilder::ForNewState(folder_.path()))->Seal(point));
  EXPECT_ERROR(Database::Open(folder_.path(), {.cache_bytes = size_t{1} << 20, .journal_bytes = size_t{1} << 20}),
               kInvalidArgument, "table \"t\": it has settings that this release does not know");
}

TEST_F(ReplicaTest, ReadOnlyRolesRefuseChangesAndSayWhy) {
  EXPECT_ERROR(StartAs(Role::kFollower).UseAsPrimary(), kFailedPrecondition, "follows source:1");
  ASSERT_OK(Start().Become(Role::kServing));
  EXPECT_ERROR(replica_->UseAsPrimary(), kFailedPrecondition, "serves a checkpoint");
}

TEST_F(ReplicaTest, AReplacementReturnsToTheRoleThatItLeft) {
  for (const Role role : {Role::kPrimary, Role::kFollower}) {
    Replica& replica = StartAs(role);
    const uint64_t origin = Must(replica.Use())->ledger().origin();
    EXPECT_ERROR(replica.Replace([](const Ledger&) { return absl::InternalError("no seal"); }), kInternal, "no seal");
    EXPECT_EQ(replica.role(), role);
    EXPECT_EQ(Must(replica.Use())->ledger().origin(), origin);

    BuildIncoming(replica, origin + 1);
    ASSERT_OK(replica.Replace([&](const Ledger&) {
      EXPECT_ERROR(replica.Use(), kUnavailable, "being replaced");
      return absl::OkStatus();
    }));
    EXPECT_EQ(replica.role(), role);
    EXPECT_EQ(Must(replica.Use())->ledger().origin(), origin + 1);
  }
}

TEST_F(ReplicaTest, AReplacementThatCannotBeOpenedAsksForARestart) {
  Replica& replica = StartAs(Role::kPrimary);
  BuildIncoming(replica, 1);
  ASSERT_OK(ReplaceFile(replica.data_dir().incoming() / DataDir::kJournalFolder, "not a folder"));
  EXPECT_FALSE(replica.Replace([](const Ledger&) { return absl::OkStatus(); }).ok());
  EXPECT_TRUE(replica.NeedsRestart());
  EXPECT_ERROR(replica.Use(), kUnavailable, "must be restarted");
  EXPECT_ERROR(replica.Close(), kUnavailable, "must be restarted");
}

TEST_F(ReplicaTest, ATransitionThatDoesNotExistStopsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(Start().Become(Role::kPrimary).IgnoreError(), "cannot become");
  EXPECT_DEATH(StartAs(Role::kPrimary).Become(Role::kFollower).IgnoreError(), "cannot become");
  EXPECT_DEATH(StartAs(Role::kFollower).Recover().IgnoreError(), "cannot become");
}

}  // namespace
}  // namespace emberps::server
