// Lookups for inference: what stands in for a missing row, padding, and pooling.
#include <cmath>
#include <random>

#include "tests/site/test_site.h"

namespace emberps {
namespace {

using testing::ElementsAre;

TEST(Lookups, TellWhatWasFoundSkipPaddingAndChangeNothing) {
  TestSite site(2);
  const SparseTable table = Must(site.worker.OpenSparse({.name = "t", .dim = 1}));
  ASSERT_OK(table.Assign(IdList{0, 5}, Floats{9, 50}));
  const IdList ids = {5, 0, 6, 5, 6};
  Floats rows(ids.size(), -1);
  std::vector<uint8_t> found(ids.size(), 7);
  const SparseLookup lookup{.table = table, .ids = ids, .rows = rows, .padding_id = 0, .found = found};
  const auto records = [&] {
    return StatusOfServer(site.cluster.servers()[0]).journal().sequence() +
           StatusOfServer(site.cluster.servers()[1]).journal().sequence();
  };
  const uint64_t before = records();
  ASSERT_OK(site.worker.Lookup({&lookup, 1}));
  EXPECT_THAT(rows, ElementsAre(50, 0, 0, 50, 0));
  EXPECT_THAT(found, ElementsAre(1, 0, 0, 1, 0));

  Floats initial(1);
  ASSERT_OK(site.worker.Trainers(1).front().Pull(table, IdList{6}, initial));
  ASSERT_NE(initial[0], 0);
  ASSERT_OK(site.worker.Lookup({&lookup, 1}, {.initial_values = true}));
  EXPECT_THAT(rows, ElementsAre(50, 0, initial[0], 50, initial[0]));
  EXPECT_THAT(found, ElementsAre(1, 0, 0, 1, 0));
  EXPECT_EQ(records(), before);
  EXPECT_EQ(Must(table.Size()), 2);
}

TEST(Lookups, PoolingMatchesPlainSumsThroughATinyCacheAndAcrossMessages) {
  constexpr size_t kDim = 13;
  constexpr uint64_t kPadding = 3;
  TestSite site(3, {"--cache_mb", "1"});
  const SparseTable table = Must(site.worker.OpenSparse(Counting(kDim)));
  const Floats stored = RandomFloats(60'000 * kDim, 1);
  ASSERT_OK(table.Assign(IdRange(0, 60'000), stored));
  std::mt19937 random(2);
  for (const size_t longest : {1, 8, 2000}) {
    IdList ids;
    IdList offsets(40);
    offsets.reserve(41);
    for (uint64_t& offset : offsets) {
      offset = ids.size();
      for (size_t i = random() % (longest + 1); i > 0; --i) ids.push_back(random() % (random() % 3 == 0 ? 6 : 70'000));
    }
    const Floats weights = RandomFloats(ids.size(), 3);
    Floats sums(offsets.size() * kDim, 9);
    Floats means = sums;
    std::vector<uint8_t> found(ids.size(), 7);
    const std::vector<SparseLookup> lookups = {{table, ids, sums, std::nullopt, {}, Pooling::kSum, offsets, weights},
                                               {table, ids, means, kPadding, found, Pooling::kMean, offsets}};
    ASSERT_OK(site.worker.Lookup(lookups));
    offsets.push_back(ids.size());
    for (size_t at = 0; at < sums.size(); ++at) {
      double weighted = 0;
      double plain = 0;
      int count = 0;
      for (size_t i = offsets[at / kDim]; i < offsets[at / kDim + 1]; ++i) {
        const double value = ids[i] < 60'000 ? stored[ids[i] * kDim + at % kDim] : 0;
        weighted += weights[i] * value;
        plain += ids[i] != kPadding ? value : 0;
        count += ids[i] != kPadding ? 1 : 0;
        ASSERT_EQ(found[i], ids[i] < 60'000 && ids[i] != kPadding);
      }
      ASSERT_NEAR(sums[at], weighted, 1e-3);
      ASSERT_NEAR(means[at], plain / std::max(count, 1), 1e-5);
    }
    offsets.pop_back();
    const Floats first = sums;
    ASSERT_OK(site.worker.Lookup(lookups));
    EXPECT_EQ(sums, first);
  }
}

TEST(Lookups, AllSlotsGoInOneRequestAndOnlyPooledRowsComeBack) {
  TestSite site(1);
  const SparseTable wide = Must(site.worker.OpenSparse(Counting(64)));
  const SparseTable other = Must(site.worker.OpenSparse({.name = "other", .dim = 64}));
  const IdList ids = IdRange(0, 500);
  const IdList one_bag = {0};
  Floats rows(size_t{3} * 64);
  std::vector<SparseLookup> lookups;
  for (const SparseTable* table : {&wide, &other, &wide}) {
    lookups.push_back({.table = *table,
                       .ids = ids,
                       .rows = std::span(rows).subspan(64 * lookups.size(), 64),
                       .pooling = Pooling::kSum,
                       .offsets = one_bag});
  }
  const v1::TrafficStatus before = StatusOfServer(site.cluster.servers()[0]).traffic();
  ASSERT_OK(site.worker.Lookup(lookups));
  const v1::TrafficStatus after = StatusOfServer(site.cluster.servers()[0]).traffic();
  EXPECT_EQ(after.reads() - before.reads(), 1);
  EXPECT_LT(after.bytes() - before.bytes(), 3 * ids.size() * sizeof(uint64_t) + 2000);
}

TEST(Lookups, BadBagsAreRefused) {
  TestSite site(1);
  const SparseTable table = Must(site.worker.OpenSparse(Counting()));
  const auto pool = [&](const IdList& offsets, size_t floats, const Floats& weights = {},
                        Pooling pooling = Pooling::kSum) {
    Floats rows(floats);
    const IdList ids = {1, 2, 3};
    const SparseLookup lookup{table, ids, rows, std::nullopt, {}, pooling, offsets, weights};
    return site.worker.Lookup({&lookup, 1});
  };
  EXPECT_OK(pool({0, 3}, 2));
  for (const IdList& offsets : {IdList{1, 2}, IdList{0, 4}, IdList{0, 2, 1}, IdList{}}) {
    EXPECT_ERROR(pool(offsets, offsets.size()), kInvalidArgument, "offsets must ascend from 0");
  }
  EXPECT_ERROR(pool({0}, 3), kInvalidArgument, "1 bags of dim 1 need 1 floats");
  EXPECT_ERROR(pool({0}, 1, {1, NAN, 1}), kInvalidArgument, "one finite number an id");
  EXPECT_ERROR(pool({0}, 3, {}, Pooling::kNone), kInvalidArgument, "need pooling");
}

}  // namespace
}  // namespace emberps
