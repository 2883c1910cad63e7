#include "server/storage/cache/index_budget.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "common/hashing.h"
#include "server/storage/row_store.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace emberps::server {
namespace {

class IndexBudgetTest : public testing::Test {
 protected:
  static constexpr size_t kStripeBytes = size_t{40} << 20;
  static constexpr uint32_t kFloats = 250;

  IndexBudgetTest() {
    stripes_.emplace_back(std::span(memory_, kStripeBytes));
    RowStore::Batch batch(*store_);
    for (uint64_t hash = 0; hash < 1000; ++hash) {
      const RowKey key{hash, 1, 0};
      RequireOk(batch.Put(key, StoredBytes({1, RowKind::kWeights}, key)));
    }
    RequireOk(batch.Commit({}));
  }
  ~IndexBudgetTest() override { munmap(memory_, kStripeBytes); }

  // Each row has its id in its last float. Every hundredth stays pinned.
  void Insert(size_t bytes) {
    const MutexLock lock(stripes_[0].mutex);
    for (size_t done = 0; done < bytes; done += Slot::BytesFor(kFloats), ++rows_) {
      Slot* slot = stripes_[0].arena.Insert({HashId(rows_), 2, kFloats});
      ASSERT_NE(slot, nullptr);
      slot->row.floats()[kFloats - 1] = static_cast<float>(rows_);
      if (rows_ % 100 == 0 && rows_ < kPinnedUpTo) slot->Pin();
    }
  }

  size_t ResidentBytes() const {
    std::vector<unsigned char> pages(kStripeBytes / getpagesize());
    EXPECT_EQ(mincore(memory_, kStripeBytes, pages.data()), 0);
    return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; }) * getpagesize();
  }

  bool IndexLoaded() const { return store_->files().layout()->runs[0][0].file->index->loaded(); }

  static constexpr uint64_t kPinnedUpTo = 45'000;
  TempDir folder_;
  const std::unique_ptr<RowStore> store_ = Must(RowStore::Open(folder_.path()));
  char* const memory_ =
      static_cast<char*>(mmap(nullptr, kStripeBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::deque<Stripe> stripes_;
  uint64_t rows_ = 0;
};

TEST_F(IndexBudgetTest, IndexesGetOnlyTheMemoryThatRowsHaveLeft) {
  Insert(kStripeBytes / 8 * 7);
  ASSERT_TRUE(Eventually([&] { return IndexLoaded(); }));
  const IndexBudget budget(stripes_, kStripeBytes, store_->files(), /*own_bytes=*/0);
  // Nothing has been evicted, so nothing is lent.
  ASSERT_TRUE(Eventually([&] { return !IndexLoaded(); }));

  ASSERT_TRUE(Eventually([&] {
    Insert(kStripeBytes / 16);
    return IndexLoaded();
  }));
  Insert(2 * kStripeBytes);
  EXPECT_LE(ResidentBytes() + store_->files().wanted_bytes(), kStripeBytes);
  const MutexLock lock(stripes_[0].mutex);
  EXPECT_GE(stripes_[0].arena.used_bytes(), kStripeBytes / 10 * 7);
  for (uint64_t id = 0; id < kPinnedUpTo; id += 100) {
    const Slot* slot = stripes_[0].arena.Find({HashId(id), 2, kFloats});
    ASSERT_NE(slot, nullptr);
    EXPECT_EQ(slot->row.floats()[kFloats - 1], id);
  }
}

}  // namespace
}  // namespace emberps::server
