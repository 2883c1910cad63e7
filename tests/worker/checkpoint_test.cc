// Checkpoints through the public API, against real servers.
#include <fstream>
#include <future>
#include <numeric>
#include <random>

#include "emberps/worker.h"
#include "server/checkpoint/manifest.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;
using IdList = std::vector<uint64_t>;
using testing::ElementsAre;

IdList Range(uint64_t first, size_t count) {
  IdList ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Floats Rows(const SparseTable& table, const IdList& ids) {
  Floats rows(ids.size() * table.dim());
  RequireOk(table.Lookup(ids, rows));
  return rows;
}

std::vector<std::string> Names(Worker& worker) {
  std::vector<std::string> names;
  for (const Checkpoint& checkpoint : Must(worker.Checkpoints())) names.push_back(checkpoint.name);
  return names;
}

class Checkpoints : public testing::Test {
 protected:
  // Servers that share the test's folder of checkpoints, with caches smaller than the tables, and a lone worker.
  struct Site {
    Site(int servers, const std::vector<std::string>& flags) : cluster(servers, flags) {}

    SparseTable Open(const Optimizer& optimizer = Adam{.lr = 0.1}) {
      return Must(worker.OpenSparse({.name = "t", .dim = 8, .optimizer = optimizer}));
    }

    // Gradients that depend only on `seed`.
    void Train(const SparseTable& table, const IdList& ids, int seed) {
      Floats gradients(ids.size() * table.dim());
      std::ranges::generate(gradients,
                            [random = std::minstd_rand(seed + 1)]() mutable { return random() % 200 - 99.5F; });
      Trainer trainer = std::move(worker.Trainers(1).front());
      RequireOk(trainer.Push(table, ids, gradients));
      RequireOk(trainer.Step());
      RequireOk(worker.Flush());
    }

    TestCluster cluster;
    Worker worker = Must(Worker::Connect({.servers = cluster.servers()}));
  };

  std::vector<std::string> Flags(std::vector<std::string> more = {}) const {
    more.insert(more.begin(), {"--cache_mb", "1", "--checkpoint_dir", root.path()});
    return more;
  }

  std::vector<fs::path> Parts(const std::string& name) const {
    std::vector<fs::path> parts;
    for (const auto& entry : fs::directory_iterator(root.path() / name)) {
      if (entry.path().filename() != "MANIFEST") parts.push_back(entry.path());
    }
    return parts;
  }

  TempDir root;
};

TEST_F(Checkpoints, FiftyAdamStepsAndFiftyMoreEqualAHundredFromTwoServersToThreeToOne) {
  const IdList ids = Range(0, 30'000);
  const auto batch = [](int step) { return Range(step * 290, 1290); };
  Site two(2, Flags());
  const SparseTable original = two.Open();
  const DenseTable dense = Must(two.worker.OpenDense({.name = "d", .shape = {3, 1000}}, Floats(3000, 7)));
  for (int step = 0; step < 50; ++step) two.Train(original, batch(step), step);
  ASSERT_OK(original.SetLearningRate(0.25));
  ASSERT_OK(two.worker.Save("half", {.extra = std::string("e\0poch", 6)}));
  for (int step = 50; step < 100; ++step) two.Train(original, batch(step), step);

  Site three(3, Flags());
  const SparseTable resumed = three.Open();
  const DenseTable other_dense = Must(three.worker.OpenDense({.name = "d", .shape = {3, 1000}}, Floats(3000)));
  const SparseTable unsaved = Must(three.worker.OpenSparse({.name = "unsaved", .dim = 1}));
  EXPECT_EQ(Must(three.worker.Restore("half")), std::string("e\0poch", 6));
  EXPECT_EQ(Must(resumed.LearningRate()), 0.25);
  EXPECT_ERROR(unsaved.Size(), kNotFound, "unsaved");
  Floats copy(3000);
  ASSERT_OK(three.worker.Trainers(1).front().Pull(other_dense, copy));
  EXPECT_TRUE(copy == Floats(3000, 7));
  for (int step = 50; step < 75; ++step) three.Train(resumed, batch(step), step);
  ASSERT_OK(three.worker.Save("later"));

  Site one(1, Flags({"--restore", "later"}));
  const SparseTable last = one.Open();
  for (int step = 75; step < 100; ++step) one.Train(last, batch(step), step);
  // The same command line starts it again, and what was pushed since the restore is still there.
  one.cluster.Kill(0);
  ASSERT_OK(one.cluster.Restart(0));
  EXPECT_EQ(Must(last.Size()), Must(original.Size()));
  EXPECT_TRUE(Rows(last, ids) == Rows(original, ids));
}

TEST_F(Checkpoints, ARestoreOnALargerCacheLeavesRequestsFitForTheSmallerOne) {
  Site site(1, Flags());
  const SparseTable table = site.Open();
  ASSERT_OK(site.worker.Save("empty"));
  ASSERT_OK(site.cluster.Restart(0, Flags({"--cache_mb", "64"})));
  ASSERT_OK(site.worker.Restore("empty"));
  ASSERT_OK(site.cluster.Restart(0));
  site.Train(table, Range(0, 20'000), 1);
  EXPECT_EQ(Must(table.Size()), 20'000);
}

TEST_F(Checkpoints, ABaseWithItsIncrementsEqualsAFullSave) {
  const IdList ids = Range(0, 40'000);
  std::mt19937 random(1);
  Site site(2, Flags());
  SparseTable table = site.Open();
  site.Train(table, ids, 0);
  ASSERT_OK(site.worker.Save("c0", {.incremental = true}));
  std::vector<Floats> expected = {Rows(table, ids)};
  std::vector<uint64_t> sizes = {ids.size()};
  for (int round = 1; round <= 6; ++round) {
    if (round == 5) {
      ASSERT_OK(site.worker.Drop("t"));
      table = site.Open();
    }
    ASSERT_OK(table.Remove(Range(random() % 30'000, 500)));
    site.Train(table, Range(random() % 30'000, 500), round);
    // So that some deletions reach the save from RocksDB, some from the journal, and some from the cache.
    if (round % 3 == 1) site.cluster.Kill(0);
    for (int server = 0; server < 2 && round % 3 != 0; ++server) ASSERT_OK(site.cluster.Restart(server));
    ASSERT_OK(site.worker.Save(absl::StrCat("c", round), {.incremental = true}));
    expected.push_back(Rows(table, ids));
    sizes.push_back(Must(table.Size()));
  }
  const std::vector<Checkpoint> saved = Must(site.worker.Checkpoints());
  ASSERT_EQ(saved.size(), 7);
  EXPECT_FALSE(saved[0].incremental);
  Site other(3, Flags());
  for (int round = 0; round <= 6; ++round) {
    SCOPED_TRACE(round);
    EXPECT_EQ(saved[round].rows, sizes[round]);
    EXPECT_EQ(saved[round].bytes * 30 < saved[0].bytes, round > 0);
    ASSERT_OK(other.worker.Restore(saved[round].name));
    EXPECT_EQ(Must(other.Open().Size()), sizes[round]);
    EXPECT_TRUE(Rows(other.Open(), ids) == expected[round]);
    fs::remove_all(root.path() / saved[round].name);
  }
}

TEST_F(Checkpoints, KeepingTheNewestBreaksNoneOfThem) {
  Site site(2, Flags());
  const SparseTable table = site.Open();
  root.Write("notes.txt", "not a checkpoint");
  for (int round = 0; round < 40; ++round) {
    site.Train(table, Range(round * 10, 20), round);
    ASSERT_OK(site.worker.Save(absl::StrCat("c", round), {.incremental = true, .keep = 2}));
  }
  EXPECT_THAT(Names(site.worker), ElementsAre("c38", "c39"));
  EXPECT_EQ(std::distance(fs::directory_iterator(root.path()), {}), 3);
  // The 33rd save was a full one.
  EXPECT_EQ(Parts("c39").size(), 2 * 8);
  const Floats rows = Rows(table, Range(0, 410));
  ASSERT_OK(site.worker.Restore("c38"));
  EXPECT_EQ(Must(table.Size()), 400);
  ASSERT_OK(site.worker.Restore(Must(site.worker.LatestCheckpoint()).value_or("none")));
  EXPECT_EQ(Rows(table, Range(0, 410)), rows);
}

TEST_F(Checkpoints, PruningSparesLinksAndSweepsWhatOldCrashesLeft) {
  Site site(1, Flags());
  site.Train(site.Open(), Range(0, 10), 0);
  ASSERT_OK(site.worker.Save("first"));
  ASSERT_OK(site.worker.Save("second"));
  fs::create_directory_symlink("second", root.path() / "best");
  for (const char* folder : {"crashed", "running"}) fs::create_directory(root.path() / folder);
  for (const char* file :
       {"crashed/1-0.emberpart", "crashed/MANIFEST.tmp", "running/2-0.emberpart", "second/3-0.emberpart"}) {
    root.Write(file, "rest");
  }
  for (const auto& entry : fs::recursive_directory_iterator(root.path())) {
    if (entry.path().parent_path().filename() == "running") continue;
    fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::hours(25));
  }
  ASSERT_OK(site.worker.Save("third", {.keep = 1}));
  EXPECT_THAT(Names(site.worker), ElementsAre("best", "second", "third"));
  EXPECT_FALSE(fs::exists(root.path() / "crashed"));
  EXPECT_EQ(Parts("running").size(), 1);
  EXPECT_EQ(Parts("second").size(), 1);
  EXPECT_OK(site.worker.Restore("best"));
}

TEST_F(Checkpoints, ServingCopiesNeitherPushOutNorStandInForWhatCanBeResumed) {
  Site site(1, Flags());
  site.Train(site.Open(), Range(0, 10), 0);
  ASSERT_OK(site.worker.Save("full-1"));
  for (const char* name : {"copy-1", "copy-2"}) {
    ASSERT_OK(site.worker.Save(name, {.keep = 1, .serving_copy = ValueType::kInt8}));
  }
  EXPECT_THAT(Names(site.worker), ElementsAre("full-1", "copy-2"));
  EXPECT_EQ(Must(site.worker.LatestCheckpoint()), "full-1");
  ASSERT_OK(site.worker.Save("full-2", {.keep = 1}));
  EXPECT_THAT(Names(site.worker), ElementsAre("copy-2", "full-2"));
}

TEST_F(Checkpoints, AServerThatLostDataDoesNotSaveOverTheLastGoodOne) {
  Site site(2, Flags({"--durability", "periodic"}));
  const SparseTable table = site.Open();
  ASSERT_OK(site.worker.Save("good"));
  site.Train(table, Range(0, 100), 0);
  site.cluster.Kill(1);
  fs::remove_all(site.cluster.data_dir(1));
  ASSERT_OK(site.cluster.Restart(1));
  EXPECT_ERROR(site.worker.Save("next", {.keep = 1}), kDataLoss, site.cluster.servers()[1]);
  Worker reader = Must(Worker::Connect({.servers = site.cluster.servers(), .read_only = true}));
  EXPECT_THAT(Names(reader), ElementsAre("good"));
}

TEST_F(Checkpoints, ANameIsReplacedOnlyOnRequestAndIsNeverAPath) {
  Site site(2, Flags());
  const SparseTable table = site.Open();
  EXPECT_EQ(Must(site.worker.LatestCheckpoint()), std::nullopt);
  ASSERT_OK(site.worker.Save("last", {.extra = "first"}));
  EXPECT_ERROR(site.worker.Save("last"), kAlreadyExists, "overwrite");
  for (const bool incremental : {true, false}) {
    site.Train(table, Range(incremental ? 0 : 10, 10), 0);
    ASSERT_OK(site.worker.Save("last", {.extra = "next", .overwrite = true, .incremental = incremental}));
    EXPECT_EQ(Parts("last").size(), incremental ? 4 : 2);
  }
  EXPECT_EQ(Must(site.worker.Restore("last")), "next");
  EXPECT_EQ(Must(table.Size()), 20);
  for (const std::string name : {"", "..", "../up", "/tmp/x", "a/b", ".hidden", "a\nb"}) {
    EXPECT_ERROR(site.worker.Save(name), kInvalidArgument, "name");
    EXPECT_ERROR(site.worker.Restore(name), kInvalidArgument, "name");
  }
  EXPECT_ERROR(site.worker.Restore("nothing"), kNotFound, "no checkpoint \"nothing\"");
  EXPECT_THAT(Names(site.worker), ElementsAre("last"));
}

TEST_F(Checkpoints, ServersThatDoNotShareTheFolderSaySoAtTheSave) {
  Site site(2, {});
  EXPECT_ERROR(site.worker.Save("c"), kFailedPrecondition, "must share one --checkpoint_dir");
  EXPECT_TRUE(Names(site.worker).empty());
  EXPECT_TRUE(fs::is_empty(site.cluster.data_dir(1) / "checkpoints"));
}

TEST_F(Checkpoints, ADamagedOneIsRefusedAndTheServersKeepWhatTheyHold) {
  Site site(2, Flags());
  const SparseTable table = site.Open();
  const IdList ids = Range(0, 5000);
  site.Train(table, ids, 0);
  ASSERT_OK(site.worker.Save("base"));
  for (const char* name : {"middle", "good"}) {
    site.Train(table, ids, 1);
    ASSERT_OK(site.worker.Save(name, {.incremental = true}));
  }
  site.Train(table, ids, 2);
  const Floats held = Rows(table, ids);

  const fs::path manifest = root.path() / "bad" / "MANIFEST";
  const auto flip = [](const fs::path& file) {
    std::string bytes = FileContent(file);
    bytes[bytes.size() / 2] ^= 1;
    std::ofstream(file, std::ios::binary) << bytes;
  };
  const auto edit = [&](const std::function<void(v1::Manifest&)>& change) {
    v1::Manifest edited = Must(server::ReadManifestFile(manifest));
    change(edited);
    RequireOk(server::WriteManifestFile(manifest, edited));
  };
  const std::vector<std::pair<std::string, std::function<void()>>> damages = {
      {"fails its checksum", [&] { flip(Parts("bad").back()); }},
      {"fails its checksum", [&] { flip(manifest); }},
      {"bytes instead of", [&] { fs::resize_file(Parts("bad").front(), 1000); }},
      {"is missing", [&] { fs::remove(Parts("bad").front()); }},
      {"has a gap", [&] { edit([](v1::Manifest& m) { m.mutable_shards(1)->mutable_parts()->DeleteSubrange(1, 1); }); }},
      {"format version 2", [&] { edit([](v1::Manifest& m) { m.set_format_version(2); }); }},
  };
  for (const auto& [cause, damage] : damages) {
    fs::remove_all(root.path() / "bad");
    fs::copy(root.path() / "good", root.path() / "bad");
    damage();
    EXPECT_ERROR(site.worker.Restore("bad"), kFailedPrecondition, cause);
    EXPECT_TRUE(Rows(table, ids) == held) << cause;
    const ProgramResult verified = RunProgram("ps_ctl", {"--servers", site.cluster.server_list(), "verify", "bad"});
    EXPECT_NE(verified.exit_code, 0);
    EXPECT_THAT(verified.err, testing::HasSubstr(cause));
  }
  EXPECT_FALSE(fs::exists(site.cluster.data_dir(0) / "incoming"));
  EXPECT_OK(site.worker.Restore("good"));
}

// A job whose every step adds 1 to each row of a sparse and a dense table, while another saves from outside.
class LiveCut : public Checkpoints, public testing::WithParamInterface<std::string> {};

TEST_P(LiveCut, HoldsWholeUpdatesAndInSyncModeOneStep) {
  const bool sync = GetParam() == "sync";
  Site site(2, Flags());
  const IdList ids = Range(0, 20'000);
  const SparseSpec spec = {.name = "t", .dim = 8, .optimizer = SGD{.lr = 1, .momentum = 0.5}, .initializer = Zeros{}};
  std::atomic<int> steps = 0;
  std::jthread training([&](const std::stop_token& stop) {
    Options options{.servers = site.cluster.servers(), .job_id = "training"};
    RequireOk(options.strategy.Set("mode", GetParam()));
    Worker worker = Must(Worker::Connect(options));
    const SparseTable table = Must(worker.OpenSparse(spec));
    Trainer trainer = std::move(worker.Trainers(1).front());
    for (const Floats gradients(ids.size() * 8, -1); !stop.stop_requested(); ++steps) {
      ASSERT_OK(trainer.Push(table, ids, gradients));
      ASSERT_OK(trainer.Step());
    }
  });
  for (int save = 0; save < 5; ++save) {
    ASSERT_TRUE(Eventually([&, before = steps.load()] { return steps > before; }));
    ASSERT_OK(site.worker.Save(absl::StrCat("c", save), {.incremental = save % 2 == 1}));
  }
  training = {};

  // The weight and the velocity after each number of updates.
  std::map<float, float> velocity_at = {{0, 0}};
  for (float weight = 0, velocity = 0; velocity_at.size() < steps + 2U; velocity_at[weight] = velocity) {
    velocity = 0.5F * velocity + 1;
    weight += velocity;
  }
  for (int save = 0; save < 5; ++save) {
    ASSERT_OK(site.worker.Restore(absl::StrCat("c", save)));
    const SparseTable table = Must(site.worker.OpenSparse(spec));
    const Floats before = Rows(table, ids);
    // A step with no gradient moves each weight by half its velocity, which shows the optimizer's state.
    Trainer trainer = std::move(site.worker.Trainers(1).front());
    ASSERT_OK(trainer.Push(table, ids, Floats(before.size())));
    ASSERT_OK(trainer.Step());
    ASSERT_OK(site.worker.Flush());
    const Floats after = Rows(table, ids);
    for (size_t i = 0; i < before.size(); ++i) {
      ASSERT_EQ(before[i], before[sync ? 0 : i / 8 * 8]) << "save " << save << ", row " << i / 8;
      ASSERT_TRUE(velocity_at.contains(before[i])) << before[i];
      ASSERT_EQ(after[i], before[i] + 0.5F * velocity_at[before[i]]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Modes, LiveCut, testing::Values("async", "sync"));

// Runs epochs `first` to `end` of a job of three workers with uneven data, saving after each. Returns the tables'
// values.
Floats RunEpochs(const TestCluster& cluster, const std::string& mode, const std::string& prefix, int first, int end) {
  const auto work = [&](int rank) {
    Options options{.servers = cluster.servers(), .rank = rank, .world_size = 3};
    RequireOk(options.strategy.Set("mode", mode));
    Worker worker = Must(Worker::Connect(options));
    const SparseTable sparse = Must(worker.OpenSparse({.name = "s", .dim = 2, .optimizer = Adam{.lr = 0.1}}));
    const DenseTable dense = Must(worker.OpenDense({.name = "d", .shape = {1500}}, Floats(1500, 1)));
    if (first > 0) {
      EXPECT_EQ(Must(worker.Restore(absl::StrCat(prefix, first - 1))), "rank 0");
    }
    Floats rows(200);
    Floats weights(1500);
    for (int epoch = first; epoch < end; ++epoch) {
      Trainer trainer = std::move(worker.Trainers(1).front());
      for (int step = 0; step < 4 + rank; ++step) {
        const IdList ids = Range(epoch * 7 + step * 13 + rank * 31, 100);
        RequireOk(trainer.Pull(sparse, ids, rows));
        RequireOk(trainer.Pull(dense, weights));
        for (size_t i = 0; i < rows.size(); ++i) weights[i * 7] = rows[i] = rows[i] * weights[i] + 0.1F * rank;
        RequireOk(trainer.Push(sparse, ids, rows));
        RequireOk(trainer.Push(dense, weights));
        RequireOk(trainer.Step());
      }
      RequireOk(worker.Save(absl::StrCat(prefix, epoch), {.extra = absl::StrCat("rank ", rank)}));
    }
    // An error is everyone's.
    EXPECT_ERROR(worker.Save(absl::StrCat(prefix, end - 1)), kAlreadyExists, "exists already");
    RequireOk(worker.Trainers(1).front().Pull(dense, weights));
    Floats values = Rows(sparse, Range(0, 300));
    if (mode != "geo" || first == end) values.insert(values.end(), weights.begin(), weights.end());
    return values;
  };
  auto second = std::async(std::launch::async, work, 1);
  auto third = std::async(std::launch::async, work, 2);
  Floats values = work(0);
  EXPECT_EQ(second.get(), values);
  EXPECT_EQ(third.get(), values);
  return values;
}

TEST_F(Checkpoints, ASyncJobThatMovesToOtherServersEndsWithTheSameBits) {
  const Floats straight = RunEpochs(TestCluster(2, Flags()), "sync", "straight-", 0, 4);
  EXPECT_NE(RunEpochs(TestCluster(2, Flags()), "sync", "moved-", 0, 2), straight);
  EXPECT_EQ(RunEpochs(TestCluster(5, Flags()), "sync", "moved-", 2, 4), straight);
}

TEST_F(Checkpoints, EveryOtherModeSavesAndRestoresTogether) {
  for (const std::string mode : {"async", "half_async", "geo"}) {
    SCOPED_TRACE(mode);
    const Floats saved = RunEpochs(TestCluster(2, Flags()), mode, mode, 0, 2);
    Floats restored = RunEpochs(TestCluster(3, Flags()), mode, mode, 2, 2);
    restored.resize(saved.size());
    EXPECT_EQ(restored, saved);
    EXPECT_NE(RunEpochs(TestCluster(1, Flags()), mode, mode, 2, 3), saved);
  }
}

TEST_F(Checkpoints, OthersNoticeARestoreAndRefuseAMixture) {
  Site site(2, Flags());
  const SparseTable table = site.Open();
  const IdList ids = Range(0, 100);
  site.Train(table, ids, 0);
  const Floats saved = Rows(table, ids);
  ASSERT_OK(site.worker.Save("c"));
  site.Train(table, ids, 1);
  Worker reader = Must(Worker::Connect({.servers = site.cluster.servers(), .read_only = true}));
  const SparseTable served = Must(reader.OpenSparse("t"));

  ASSERT_OK(site.cluster.Stop(1));
  fs::remove_all(site.cluster.data_dir(1));
  ASSERT_OK(site.cluster.Restart(1, Flags({"--restore", "c"})));
  Floats rows(saved.size());
  EXPECT_ERROR(served.Lookup(ids, rows), kFailedPrecondition, "restored different things");
  EXPECT_ERROR(Worker::Connect({.servers = site.cluster.servers()}), kFailedPrecondition, "restored different things");

  const ProgramResult restored = RunProgram("ps_ctl", {"--servers", site.cluster.server_list(), "restore", "c"});
  EXPECT_THAT(restored.out, testing::StartsWith("restored c: 100 rows")) << restored;
  EXPECT_EQ(Rows(served, ids), saved);
  EXPECT_ERROR(table.Remove(ids), kDataLoss, "it was restored");
  site.worker.Abandon();
}

TEST_F(Checkpoints, TheServersLogTheOtherJobsThatARestoreEnds) {
  Site site(1, Flags());
  ASSERT_OK(site.worker.Save("c"));
  Worker other = Must(Worker::Connect({.servers = site.cluster.servers(), .job_id = "other"}));
  ASSERT_OK(site.worker.Restore("c"));
  EXPECT_THAT(site.cluster.log(0), testing::HasSubstr(R"(restoring "c" ends job "other", which is running)"));
  EXPECT_THAT(site.cluster.log(0), testing::Not(testing::HasSubstr("ends the job without a name")));
  EXPECT_ERROR(other.Barrier(), kFailedPrecondition, "a restore has ended this job");
}

TEST_F(Checkpoints, MemoryLevelsOffOverFiftyRestores) {
  Site site(1, Flags({"--cache_mb", "16"}));
  const SparseTable table = site.Open();
  const IdList ids = Range(0, 50'000);
  site.Train(table, ids, 0);
  ASSERT_OK(site.worker.Save("c"));
  std::vector<int64_t> pages;
  for (int round = 0; round < 50; ++round) {
    ASSERT_OK(site.worker.Restore("c"));
    Rows(table, ids);
    int64_t size = 0;
    std::ifstream(absl::StrCat("/proc/", site.cluster.pid(0), "/statm")) >> size >> pages.emplace_back();
  }
  // Keeping even a sixth of each round's rows would go past this.
  const int64_t early = *std::max_element(pages.begin(), pages.begin() + 15);
  EXPECT_LT(*std::min_element(pages.end() - 5, pages.end()), early + (32 << 20) / 4096);
}

}  // namespace
}  // namespace emberps
