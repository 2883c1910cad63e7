#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

using ::testing::ElementsAre;

TEST(DenseTest, TheRootsInitialValuesBecomeEveryonesHoweverLateItIs) {
  constexpr size_t kSize = 3000;
  TestJob job("async", 3, 2);
  std::vector<Member> members = job.JoinAll();
  DenseSpec spec = CountingDense("dense", kSize);
  spec.root_rank = 2;
  const auto open = [&](int rank) -> absl::Status {
    Worker& worker = members[rank].worker;
    EMBER_ASSIGN_OR_RETURN(const DenseTable dense, worker.OpenDense(spec, Floats(kSize, 10.0F + rank)));
    EXPECT_TRUE(Pulled(worker.Trainers(1)[0], dense) == Floats(kSize, 12));
    return absl::OkStatus();
  };
  const uint64_t records = job.records(1);
  auto others = InBackground([&] { return InParallel(2, open); });
  EXPECT_TRUE(Eventually([&] { return job.records(1) > records; }));
  EXPECT_FALSE(IsDone(others));
  EXPECT_OK(open(2));
  EXPECT_OK(others.get());
}

TEST(DenseTest, ARootThatNeverComesIsNamed) {
  TestJob job("async", 2, 1, {{"straggler_timeout", 1}, {"rpc_deadline", 2000}});
  EXPECT_ERROR(job.Join(1).worker.OpenDense(CountingDense(), Floats{1}), kDeadlineExceeded,
               "its initial values from rank 0");
}

TEST(DenseTest, StartingOrRestartingOverwritesNothingUnlessAsked) {
  TestJob job("half_async", 2, 1, {{"worker_lease", kShortLeaseMs}});
  const CapturedNotices notices;
  DenseSpec resetting = CountingDense();
  resetting.if_exists = IfExists::kReset;
  std::vector<Member> members = job.JoinAll();
  ASSERT_OK(Must(members[0].worker.OpenDense(resetting, Floats{1})).Assign(Floats{5}));
  EXPECT_THAT(Stored(Must(members[0].worker.OpenDense(resetting, Floats{2}))), ElementsAre(5));
  EXPECT_EQ(notices.Count("resuming"), 0);

  // The same command line starts the root again, within its job.
  members[0].worker.Abandon();
  members[0] = job.Join(0);
  EXPECT_THAT(Stored(Must(members[0].worker.OpenDense(resetting, Floats{3}))), ElementsAre(5));
  EXPECT_EQ(notices.Count("resuming table \"dense\" with its stored values"), 1);

  members.clear();
  members = job.JoinAll();
  EXPECT_THAT(Stored(Must(members[0].worker.OpenDense(CountingDense(), Floats{4}))), ElementsAre(5));
  EXPECT_EQ(notices.Count("resuming table \"dense\" with its stored values"), 2);
  EXPECT_THAT(Stored(Must(members[0].worker.OpenDense(resetting, Floats{6}))), ElementsAre(6));
}

class DenseModesTest : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Modes, DenseModesTest, testing::Values("sync", "half_async", "async", "geo"), ModeOf);

TEST_P(DenseModesTest, BroadcastOverwritesOnceHoweverOftenItIsAsked) {
  TestJob job(GetParam(), 2, 2);
  std::vector<Member> members = job.JoinAll();
  DenseSpec spec = CountingDense();
  spec.root_rank = 1;
  EXPECT_OK(InParallel(2, [&](int rank) -> absl::Status {
    Worker& worker = members[rank].worker;
    EMBER_ASSIGN_OR_RETURN(const DenseTable dense, worker.OpenDense(spec, Floats{0}));
    std::vector<Trainer> trainers = worker.Trainers(1);
    EMBER_RETURN_IF_ERROR(trainers[0].Push(dense, Floats{100}));
    EMBER_RETURN_IF_ERROR(trainers[0].Step());
    for (const float offer : {10.0F, 20.0F}) {
      Floats values = {offer + static_cast<float>(rank)};
      EMBER_RETURN_IF_ERROR(dense.Broadcast(values));
      EXPECT_THAT(values, ElementsAre(11));
      EMBER_RETURN_IF_ERROR(worker.Barrier());
      EXPECT_THAT(Pulled(trainers[0], dense), ElementsAre(11));
      EXPECT_THAT(Stored(dense), ElementsAre(11));
    }
    return absl::OkStatus();
  }));
}

TEST_P(DenseModesTest, ManyTablesTravelInOneRequestAServerAndUnchangedOnesAreNotFetched) {
  constexpr size_t kSize = 1000;
  constexpr size_t kTables = 40;
  TestJob job(GetParam(), 1, 2, {{"independent_recv_thread", false}, {"geo_steps", 1}});
  Member member = job.Join(0);
  std::vector<DenseTable> tables;
  for (size_t i = 0; i < kTables; ++i) {
    tables.push_back(Must(member.worker.OpenDense(CountingDense(absl::StrCat("layer", i), kSize), Floats(kSize))));
  }
  std::vector<Trainer> trainers = member.worker.Trainers(1);
  // The bytes of a step that changes the first `changed` tables, with a check of its requests.
  const auto step = [&](size_t changed) {
    const std::vector<TestJob::Counts> before = {job.counts(0), job.counts(1)};
    for (size_t i = 0; i < changed; ++i) EXPECT_OK(trainers[0].Push(tables[i], Floats(kSize, 1)));
    EXPECT_OK(trainers[0].Step());
    uint64_t bytes = 0;
    for (const int server : {0, 1}) {
      EXPECT_TRUE(Eventually([&] { return job.counts(server).reads > before[server].reads; }));
      const TestJob::Counts after = job.counts(server);
      EXPECT_EQ(after.reads - before[server].reads, 1);
      EXPECT_LE(after.writes - before[server].writes, 1);
      bytes += after.bytes - before[server].bytes;
    }
    return bytes;
  };
  constexpr size_t kTableBytes = kSize * sizeof(float);
  EXPECT_GT(step(kTables), kTables * kTableBytes);
  ASSERT_OK(member.worker.Flush());
  // One table there and back, and the names of the rest.
  EXPECT_LT(step(1), 3 * kTableBytes);
  ASSERT_OK(member.worker.Flush());
  EXPECT_TRUE(Pulled(trainers[0], tables.front()) == Floats(kSize, -2));
  EXPECT_TRUE(Pulled(trainers[0], tables.back()) == Floats(kSize, -1));
}

TEST_P(DenseModesTest, EachGroupTrainsItsOwnCopy) {
  TestJob job(GetParam(), 6, 2);
  std::vector<Member> members = job.JoinAll();
  // Sync averages over the group, and GEO sends each worker's share of it.
  const float weight = GetParam() == "sync" || GetParam() == "geo" ? 0.5F : 1;
  EXPECT_OK(InParallel(6, [&](int rank) -> absl::Status {
    Worker& worker = members[rank].worker;
    const auto open = [&](const std::string& name, Sharing sharing, int root) {
      DenseSpec spec = CountingDense(name);
      spec.sharing = sharing;
      spec.group_size = 2;
      spec.root_rank = root;
      return worker.OpenDense(spec, Floats{100.0F * static_cast<float>(rank)});
    };
    EMBER_ASSIGN_OR_RETURN(const DenseTable near, open("near", Sharing::kConsecutive, 0));
    EMBER_ASSIGN_OR_RETURN(const DenseTable apart, open("apart", Sharing::kOrthogonal, 1));
    EMBER_RETURN_IF_ERROR(worker.Barrier());
    std::vector<Trainer> trainers = worker.Trainers(1);
    for (const DenseTable& table : {near, apart}) {
      EMBER_RETURN_IF_ERROR(trainers[0].Push(table, Floats{static_cast<float>(1 << rank)}));
    }
    EMBER_RETURN_IF_ERROR(trainers[0].Step());
    EMBER_RETURN_IF_ERROR(worker.Barrier());

    const std::vector<Floats> pairs = {{0 - 3 * weight}, {200 - 12 * weight}, {400 - 48 * weight}};
    const std::vector<Floats> strides = {{300 - 9 * weight}, {400 - 18 * weight}, {500 - 36 * weight}};
    EXPECT_EQ(near.name(), "near");
    EXPECT_EQ(Stored(near), pairs[rank / 2]);
    EXPECT_EQ(Stored(apart), strides[rank % 3]);
    EMBER_ASSIGN_OR_RETURN(const auto groups, near.LookupGroups());
    EXPECT_EQ(groups, pairs);
    EMBER_ASSIGN_OR_RETURN(const auto workers, apart.LookupWorkers());
    EXPECT_THAT(workers, ElementsAre(strides[0], strides[1], strides[2], strides[0], strides[1], strides[2]));
    return absl::OkStatus();
  }));
}

TEST(DenseTest, GroupsThatDoNotFitAreRefused) {
  TestJob job("async", 4);
  Member member = job.Join(0);
  const auto open = [&](Sharing sharing, int group_size, int root) {
    return member.worker.OpenDense(
        {.name = "dense", .shape = {1}, .root_rank = root, .sharing = sharing, .group_size = group_size}, Floats{0});
  };
  EXPECT_ERROR(open(Sharing::kConsecutive, 3, 0), kInvalidArgument, "group_size 3 does not divide 4 workers");
  EXPECT_ERROR(open(Sharing::kOrthogonal, 0, 0), kInvalidArgument, "group_size 0");
  EXPECT_ERROR(open(Sharing::kAll, 2, 0), kInvalidArgument, "group_size needs sharing in groups");
  EXPECT_ERROR(open(Sharing::kOrthogonal, 2, 2), kInvalidArgument, "root_rank must be from 0 to 1, but is 2");
  ASSERT_OK(open(Sharing::kAll, 0, 0));
  EXPECT_ERROR(open(Sharing::kAll, 0, 1), kInvalidArgument, "is open with root_rank 0, not 1");
}

}  // namespace
}  // namespace emberps
