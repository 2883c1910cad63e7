#include "server/storage/store/merge_policy.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "common/hashing.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

using testing::ElementsAre;
constexpr int kBottom = kStoreLevels - 1;

// Part `part` of `parts` of table 1.
FileShape Part(uint64_t number, int level, uint64_t bytes, uint32_t part = 0, uint32_t parts = 1) {
  return {number, level, KeyOf(1, RangeFirst(part, parts) + 5), KeyOf(1, RangeLast(part, parts) - 5), bytes};
}

// One run on each level from the bottom up, with these sizes from the newest on. A file's number is its place.
std::vector<FileShape> StackOf(const std::vector<uint64_t>& sizes) {
  std::vector<FileShape> files;
  for (size_t i = 0; i < sizes.size(); ++i) {
    files.push_back(Part(i, kStoreLevels - static_cast<int>(sizes.size() - i), sizes[i]));
  }
  return files;
}

std::vector<FileShape> EvenFiles(uint32_t count, uint64_t bytes) {
  std::vector<FileShape> files;
  for (uint32_t part = 0; part < count; ++part) files.push_back(Part(part, kBottom, bytes, part, count));
  return files;
}

std::vector<StoreKey> Ends(const Slices& slices) {
  std::vector<StoreKey> ends = {slices.EndOf(0)};
  while (ends.back() != kEndOfKeys) ends.push_back(slices.EndOf(ends.back()));
  return ends;
}

TEST(SlicesTest, BoundsStayWhereTheyAreAsAStoreGrows) {
  EXPECT_EQ(Ends(Slices(EvenFiles(10, 10), 100)).size(), 1);
  const std::vector<StoreKey> small = Ends(Slices(EvenFiles(30, 10), 100));
  const std::vector<StoreKey> large = Ends(Slices(EvenFiles(1000, 10), 100));
  EXPECT_EQ(small.size(), 4);
  EXPECT_EQ(large.size(), 16);
  EXPECT_TRUE(std::ranges::includes(large, small));
  EXPECT_TRUE(Ends(Slices(EvenFiles(7777, 1000), 100)) == large);
}

TEST(SlicesTest, NewerRunsDoNotMoveThem) {
  std::vector<FileShape> files = EvenFiles(100, 10);
  const std::vector<StoreKey> before = Ends(Slices(files, 10));
  for (int level = 90; level < kBottom; ++level) files.insert(files.begin(), Part(100 + level, level, 8, 3, 16));
  EXPECT_TRUE(Ends(Slices(files, 10)) == before);
}

TEST(MergePolicyTest, ASliceIsMergedWholeLateOrWhenTidyingOrOnRequest) {
  EXPECT_FALSE(PickMerge(StackOf({30, 40, 100}), {}, {}));
  const Merge merge = PickMerge(StackOf({40, 40, 100}), {}, {}).value();
  EXPECT_TRUE(merge.whole);
  EXPECT_EQ(merge.output_level, kBottom);
  EXPECT_THAT(merge.inputs, ElementsAre(0, 1, 2));
  EXPECT_FALSE(PickMerge(StackOf({15, 100}), {}, {.tidy = true}));
  EXPECT_TRUE(PickMerge(StackOf({25, 100}), {}, {.tidy = true}));
  EXPECT_TRUE(PickMerge(StackOf({100}), {}, {.requested = {KeyOf(1, 0)}}));
}

TEST(MergePolicyTest, RunsAboveARunningMergeAreMergedWithoutIt) {
  std::vector<FileShape> files = StackOf(std::vector<uint64_t>(20, 1));
  for (size_t i = 16; i < 20; ++i) files[i].busy = true;
  EXPECT_FALSE(PickMerge(files, {}, {.tidy = true}));
  files[16].busy = false;
  const Merge merge = PickMerge(files, {}, {}).value();
  EXPECT_EQ(merge.inputs.size(), 17);
  EXPECT_EQ(merge.output_level, files[17].level - 1);
  EXPECT_FALSE(merge.whole);
}

TEST(MergePolicyTest, AFileWithoutAnIndexIsRewrittenAloneAndAsDeepAsItCanGo) {
  std::vector<FileShape> files = {Part(1, 5, 90, 0, 2), Part(2, 6, 50, 0, 2), Part(3, 6, 50, 1, 2)};
  for (FileShape& file : files) file.access = FileShape::Access::kNoIndex;
  for (const int level : {5, kBottom, kBottom}) {
    const Merge merge = PickMerge(files, {}, {}).value();
    ASSERT_EQ(merge.inputs.size(), 1);
    EXPECT_EQ(merge.output_level, level);
    *std::ranges::find(files, merge.inputs[0], &FileShape::number) =
        Part(9, level, 50, merge.inputs[0] == 3 ? 1 : 0, 2);
    std::ranges::stable_sort(files, {}, &FileShape::level);
  }
}

TEST(MergePolicyTest, FilesThatOverlapNoOtherDoNotPileUp) {
  EXPECT_FALSE(PickMerge(EvenFiles(100, 1000), {}, {}));
  EXPECT_TRUE(PickMerge(EvenFiles(200, 1000), {}, {}));
}

TEST(MergePolicyTest, ABacklogIsOfRunsOrOfBytes) {
  EXPECT_EQ(BacklogOf(StackOf(std::vector<uint64_t>(40, 1)), {}), Backlog::kNone);
  EXPECT_EQ(BacklogOf(StackOf(std::vector<uint64_t>(50, 1)), {}), Backlog::kRuns);
  std::vector<FileShape> files = EvenFiles(16, 100);
  const Slices slices(files, 100);
  for (const int level : {kBottom - 1, kBottom - 2}) {
    EXPECT_EQ(BacklogOf(files, slices), Backlog::kNone);
    for (uint32_t part = 0; part < 16; ++part)
      files.insert(files.begin(), Part(level * 16 + part, level, 60, part, 16));
  }
  EXPECT_EQ(BacklogOf(files, slices), Backlog::kBytes);
}

// A round brings one byte that replaces another. One more round arrives during each long merge.
TEST(MergePolicyTest, WritesAndRunsStayFewAndStacksNeverReachLevel0) {
  for (const auto& [rounds_in_table, most_writes] : std::map<uint64_t, double>{{20, 2.6}, {150, 3.6}, {1000, 5}}) {
    std::vector<FileShape> files = {Part(0, kBottom, rounds_in_table)};
    uint64_t rounds = 0;
    uint64_t written = 0;
    const auto ingest = [&] {
      files.insert(files.begin(), Part(++rounds, files.front().level - 1, 1));
      ++written;
      ASSERT_GT(files.front().level, kStoreLevels / 4);
      ASSERT_LE(files.size(), 18);
    };
    while (rounds < 10 * rounds_in_table && !HasFatalFailure()) {
      ingest();
      while (const std::optional<Merge> merge = PickMerge(files, {}, {})) {
        if (merge->inputs.size() > 4) ingest();
        uint64_t bytes = 0;
        std::erase_if(files, [&](const FileShape& file) {
          const bool input = std::ranges::count(merge->inputs, file.number) > 0;
          bytes += input ? file.bytes : 0;
          return input;
        });
        bytes = std::min(bytes, rounds_in_table);
        written += bytes;
        files.push_back(Part(merge->inputs[0], merge->output_level, bytes));
        std::ranges::sort(files, {}, &FileShape::level);
      }
    }
    EXPECT_LT(static_cast<double>(written) / static_cast<double>(rounds), most_writes) << rounds_in_table;
  }
}

}  // namespace
}  // namespace emberps::server
