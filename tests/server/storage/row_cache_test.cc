#include "server/storage/cache/row_cache.h"

#include <map>
#include <random>
#include <set>
#include <thread>

#include "common/hashing.h"
#include "emberps_v1/status.pb.h"
#include "server/storage/cache/pinned_rows.h"
#include "server/storage/write_back.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace emberps::server {
namespace {

// The rows of tables 1 and 2 differ in size, so that evictions move the rows that stay.
RowKey CacheKey(uint32_t table, uint64_t id) { return {HashId(id), table, table == 1 ? 3U : 40U}; }

std::vector<RowKey> CacheKeys(uint32_t table, uint64_t first, size_t count) {
  std::vector<RowKey> keys(count);
  for (RowKey& key : keys) key = CacheKey(table, first++);
  return keys;
}

// Every float of a row has the same value here, and 0 stands for an absent row. No call waits.
class RowCacheTest : public testing::Test {
 protected:
  static constexpr size_t kCacheBytes = size_t{128} << 10;
  static constexpr Deadline kExpired{};

  RowCacheTest() { OpenCache(); }

  void OpenCache(size_t bytes = kCacheBytes) {
    cache_ = Must(RowCache::Create(bytes, {}, *store_, [this] { ++write_back_requests_; }));
    write_back_.emplace(*cache_, *store_);
    RequireOk(write_back_->Load().status());
  }

  // Adds `amount` to each row, or deletes it if that is 0.
  void Apply(PinnedRows& pinned, std::span<const RowKey> keys, float amount) {
    RequireOk(pinned.Load());
    pinned.TakeTurns();
    pinned.Apply(++sequence_, [&](auto positions, auto rows) {
      for (size_t i = 0; i < rows.size(); ++i) {
        Row& row = *rows[i];
        std::fill_n(row.floats(), keys[positions[i]].floats, (row.has_weights() ? row.floats()[0] : 0) + amount);
        row.kind = amount == 0 ? RowKind::kAbsent : RowKind::kWeights;
        row.sequence = sequence_;
      }
    });
  }

  absl::Status Change(std::span<const RowKey> keys, float amount) {
    PinnedRows pinned(*cache_, keys);
    EMBER_RETURN_IF_ERROR(pinned.Pin(kExpired));
    Apply(pinned, keys, amount);
    return absl::OkStatus();
  }

  // A row that the cache never shows comes back as -1.
  std::vector<float> Read(std::span<const RowKey> keys) {
    std::vector<float> values(keys.size(), -1);
    RequireOk(cache_->Read(keys, 1, [&](auto positions, auto rows) {
      for (size_t i = 0; i < rows.size(); ++i) {
        values[positions[i]] = rows[i] == nullptr ? 0 : rows[i]->floats()[keys[positions[i]].floats - 1];
      }
    }));
    return values;
  }

  // `meanwhile` runs when the rows have been copied out, and may make the round fail.
  absl::Status RunRound(const std::function<absl::Status()>& meanwhile = absl::OkStatus) {
    return write_back_->Run({.live_tables = [&] { return live_tables_; },
                             .purge = true,
                             .sync_journal = [&]() -> absl::StatusOr<uint64_t> {
                               EMBER_RETURN_IF_ERROR(meanwhile());
                               return sequence_;
                             }});
  }

  v1::CacheStatus Described() {
    v1::CacheStatus status;
    cache_->Describe(status);
    return status;
  }

  TempDir folder_;
  const std::unique_ptr<RowStore> store_ = Must(RowStore::Open(folder_.path()));
  std::unique_ptr<RowCache> cache_;
  std::optional<WriteBack> write_back_;
  absl::flat_hash_set<uint32_t> live_tables_ = {1, 2};
  uint64_t sequence_ = 0;
  int write_back_requests_ = 0;
};

TEST_F(RowCacheTest, AgreesWithAMapThroughEvictionsWriteBackAndRestarts) {
  constexpr size_t kIds = 2000;
  std::mt19937 random(1);
  std::map<RowKey, float> model;
  const auto modelled = [&](const std::vector<RowKey>& keys) {
    std::vector<float> values(keys.size());
    std::ranges::transform(keys, values.begin(), [&](const RowKey& key) { return model[key]; });
    return values;
  };
  cache_->AddEmptyTable(1);
  cache_->AddEmptyTable(2);
  int refusals = 0;
  for (int i = 1; i <= 1000; ++i) {
    std::set<RowKey> distinct;
    for (size_t count = 1 + random() % 60; count > 0; --count) {
      const uint32_t table = 1 + random() % 2;
      distinct.insert(CacheKey(table, random() % (count % 4 == 0 ? 50 : kIds)));
    }
    std::vector<RowKey> keys(distinct.begin(), distinct.end());
    std::ranges::shuffle(keys, random);
    if (random() % 2 == 0) {
      ASSERT_EQ(Read(keys), modelled(keys)) << "operation " << i;
    } else {
      const auto amount = static_cast<float>(random() % 8);
      if (absl::Status changed = Change(keys, amount); !changed.ok()) {
        ASSERT_TRUE(absl::IsUnavailable(changed)) << changed;
        ++refusals;
        ASSERT_OK(RunRound());
        ASSERT_OK(Change(keys, amount));
      }
      for (const RowKey& key : keys) model[key] = amount == 0 ? 0 : model[key] + amount;
    }
    if (i % 130 == 0) {
      EXPECT_ERROR(RunRound([] { return absl::UnavailableError("disk"); }), kUnavailable, "disk");
    }
    if (i % 500 == 0) {
      ASSERT_OK(RunRound());
      OpenCache();
    }
  }
  EXPECT_GT(refusals, 2);
  for (const uint32_t table : {1, 2}) {
    const std::vector<float> expected = modelled(CacheKeys(table, 0, kIds));
    EXPECT_EQ(Read(CacheKeys(table, 0, kIds)), expected);
    EXPECT_EQ(write_back_->stored_rows().at(table).present, kIds - std::ranges::count(expected, 0));
  }
  EXPECT_EQ(write_back_->highest_sequence(), sequence_);
}

TEST_F(RowCacheTest, ARowThatChangesDuringARoundIsLeftForTheNext) {
  const std::vector<RowKey> keys = CacheKeys(1, 0, 1);
  ASSERT_OK(Change(keys, 1));
  ASSERT_OK(RunRound([&] { return Change(keys, 2); }));
  EXPECT_EQ(Described().unwritten_bytes(), Slot::BytesFor(keys[0].floats));
  ASSERT_OK(RunRound());
  EXPECT_EQ(Described().unwritten_bytes(), 0);
  OpenCache();
  EXPECT_THAT(Read(keys), testing::ElementsAre(3));
  EXPECT_EQ(write_back_->stored_rows().at(1).present, 1);
}

TEST_F(RowCacheTest, ARoundDiscardsTheChangedAndTheStoredRowsOfADroppedTable) {
  const std::vector<RowKey> keys = {CacheKey(1, 0), CacheKey(2, 0), CacheKey(2, 1)};
  ASSERT_OK(Change(std::span(keys).first(2), 1));
  ASSERT_OK(RunRound());
  ASSERT_OK(Change(std::span(keys).last(1), 1));
  live_tables_.erase(2);
  ASSERT_OK(RunRound());
  OpenCache();
  EXPECT_THAT(Read(keys), testing::ElementsAre(1, 0, 0));
  EXPECT_FALSE(write_back_->stored_rows().contains(2));
}

TEST_F(RowCacheTest, PinnedRowsStayWhileReadsEvictAllTheOthers) {
  const std::vector<RowKey> others = CacheKeys(1, 0, 50);
  const std::vector<RowKey> keys = CacheKeys(2, 0, 50);
  ASSERT_OK(Change(others, 1));
  ASSERT_OK(Change(keys, 1));
  ASSERT_OK(RunRound());
  PinnedRows pinned(*cache_, keys);
  ASSERT_OK(pinned.Pin(kExpired));
  for (uint64_t first = 50; first < 5000; first += 50) Read(CacheKeys(2, first, 50));

  const uint64_t misses = Described().misses();
  Read(keys);
  ASSERT_EQ(Described().misses(), misses);
  Read(others);
  EXPECT_EQ(Described().misses(), misses + others.size());
  Apply(pinned, keys, 2);
  EXPECT_THAT(Read(keys), testing::Each(3));
}

TEST_F(RowCacheTest, RowsThatCameBackOutlastTwoCachesOfOneTimeIds) {
  const std::vector<RowKey> hot = CacheKeys(1, 0, 200);
  const size_t cached_rows = kCacheBytes / (Slot::BytesFor(hot[0].floats) + 10);
  uint64_t next = hot.size();
  const auto train_one_time_ids = [&](size_t count) {
    for (const uint64_t end = next + count; next < end; next += 20) {
      Read(CacheKeys(1, next, 20));
      ASSERT_OK(Change(CacheKeys(1, next, 20), 1));
      if (next % 400 == 0) RequireOk(RunRound());
    }
  };
  for (int pass = 0; pass < 5; ++pass) {
    Read(hot);
    train_one_time_ids(100);
  }
  train_one_time_ids(cached_rows * 5 / 2);
  const uint64_t misses = Described().misses();
  Read(hot);
  EXPECT_EQ(Described().misses(), misses);
}

TEST_F(RowCacheTest, ChangesPassEveryStripeInTheOrderOfTheirTurns) {
  constexpr int kChanges = 8;
  // This is large enough for four stripes.
  OpenCache(size_t{64} << 20);
  const std::vector<RowKey> keys = CacheKeys(1, 0, 40);
  std::deque<PinnedRows> changes;
  for (int i = 0; i < kChanges; ++i) {
    ASSERT_OK(changes.emplace_front(*cache_, keys).Pin(kExpired));
    ASSERT_OK(changes.front().Load());
  }
  for (PinnedRows& change : changes) change.TakeTurns();

  std::vector<std::vector<int>> seen(keys.size());
  std::vector<std::jthread> threads;
  for (int i = kChanges - 1; i >= 0; --i) {
    threads.emplace_back([&, i] {
      changes[i].Apply(i + 1, [&](auto positions, auto) {
        for (const uint32_t position : positions) seen[position].push_back(i);
      });
    });
  }
  threads.clear();
  EXPECT_THAT(seen, testing::Each(testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7)));
}

TEST_F(RowCacheTest, AFullCacheAsksForWriteBackAndRefusesChangesButNotReads) {
  uint64_t first = 0;
  for (; Change(CacheKeys(2, first, 20), 1).ok(); first += 20) ASSERT_LT(first, 1000);
  EXPECT_GT(Described().unwritten_bytes(), kCacheBytes / 4 * 3);
  const std::vector<RowKey> keys = CacheKeys(2, first, 20);
  write_back_requests_ = 0;
  EXPECT_ERROR(Change(keys, 1), kUnavailable, "not written back yet");
  EXPECT_GT(write_back_requests_, 0);
  EXPECT_THAT(Read(keys), testing::Each(0));
  ASSERT_OK(RunRound());
  ASSERT_OK(Change(keys, 1));
  EXPECT_THAT(Read(CacheKeys(2, 0, first + 20)), testing::Each(1));
}

TEST_F(RowCacheTest, AnOversizedChangeIsRefusedAndLargeOnesWaitForEachOther) {
  const size_t most = cache_->max_change_bytes() / Slot::BytesFor(CacheKey(2, 0).floats);
  EXPECT_ERROR(Change(CacheKeys(2, 0, 3 * most), 1), kResourceExhausted, "send at most");
  {
    PinnedRows abandoned(*cache_, CacheKeys(2, 0, 2 * most));
    ASSERT_OK(abandoned.Pin(kExpired));
    EXPECT_ERROR(Change(CacheKeys(2, 0, most), 1), kUnavailable, "busy with other changes");
  }
  ASSERT_OK(Change(CacheKeys(2, 0, most), 1));
  EXPECT_THAT(Read(CacheKeys(2, 0, most)), testing::Each(1));
}

TEST(RowArenaTest, EvictsOnlyRowsThatAreNeitherPinnedNorUnwritten) {
  alignas(64) char memory[16 << 10];
  RowArena arena(memory);
  arena.SetWhole(1);
  arena.Insert(CacheKey(1, 0))->row.sequence = 1;
  arena.Insert(CacheKey(1, 1))->Pin();
  arena.SetUnwritten(*arena.Insert(CacheKey(1, 2)), /*dirty=*/true, /*writing=*/false);
  arena.SetUnwritten(*arena.Insert(CacheKey(1, 3)), /*dirty=*/false, /*writing=*/true);
  for (const RowKey& key : CacheKeys(2, 0, 1000)) ASSERT_NE(arena.Insert(key), nullptr);
  for (const uint64_t id : {0, 1, 2, 3}) EXPECT_EQ(arena.Find(CacheKey(1, id)) != nullptr, id != 0) << id;
  EXPECT_FALSE(arena.IsWhole(1));
  EXPECT_EQ(arena.rows() + arena.evictions(), 1004);
}

TEST(SlotDeathTest, APinCountThatWouldWrapStopsTheServer) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Slot slot{};
  EXPECT_DEATH(slot.Unpin(), "unpinned more often than pinned");
  for (int i = 0; i < 255; ++i) slot.Pin();
  EXPECT_DEATH(slot.Pin(), "too many pins");
}

}  // namespace
}  // namespace emberps::server
