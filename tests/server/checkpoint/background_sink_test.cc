#include "server/checkpoint/background_sink.h"

#include <random>
#include <tuple>

#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

TEST(BackgroundSinkTest, TheSinkGetsEveryRowOnceAndInOrder) {
  using Rows = std::vector<std::tuple<uint32_t, uint64_t, std::string>>;
  std::mt19937_64 random(1);
  for (const size_t bytes : {size_t{0}, size_t{1}, 3 * BackgroundSink::kChunkBytes}) {
    Rows given;
    Rows taken;
    const auto take = [&](uint32_t table, uint64_t hash, absl::string_view row) {
      taken.emplace_back(table, hash, row);
      return absl::OkStatus();
    };
    BackgroundSink sink(take);
    for (size_t added = 0; added < bytes;) {
      const auto& [table, hash, row] =
          given.emplace_back(random() % 4, random(), std::string(random() % 4096, static_cast<char>(random())));
      ASSERT_OK(sink.Add(table, hash, row));
      added += row.size();
    }
    ASSERT_OK(sink.Flush());
    EXPECT_TRUE(taken == given) << bytes;
  }
}

TEST(BackgroundSinkTest, AnErrorOfTheSinkComesBackWhicheverRowMeetsIt) {
  constexpr uint64_t kRows = 7;
  const std::string half_a_chunk(BackgroundSink::kChunkBytes / 2, 'x');
  for (uint64_t failing = 0; failing < kRows; ++failing) {
    uint64_t calls = 0;
    const auto take = [&](uint32_t, uint64_t hash, absl::string_view) {
      ++calls;
      return hash == failing ? absl::ResourceExhaustedError("the disk is full") : absl::OkStatus();
    };
    absl::Status status;
    {
      BackgroundSink sink(take);
      for (uint64_t hash = 0; hash < kRows && status.ok(); ++hash) status = sink.Add(0, hash, half_a_chunk);
      if (status.ok()) status = sink.Flush();
    }
    EXPECT_EQ(status, absl::ResourceExhaustedError("the disk is full"));
    EXPECT_EQ(calls, failing + 1);
  }
}

TEST(BackgroundSinkTest, TheDestructorWaitsForTheChunkInTheSinkAndDropsTheRest) {
  const std::string row(1024, 'x');
  uint64_t added = 0;
  uint64_t intact = 0;
  const auto take = [&](uint32_t, uint64_t, absl::string_view taken) {
    intact += taken == row ? 1 : 0;
    return absl::OkStatus();
  };
  {
    BackgroundSink sink(take);
    for (; added * row.size() < BackgroundSink::kChunkBytes; ++added) ASSERT_OK(sink.Add(0, added, row));
  }
  // A chunk's bytes include its entries, so the last few rows began another.
  EXPECT_GT(intact, added * 9 / 10);
  EXPECT_LT(intact, added);
}

}  // namespace
}  // namespace emberps::server
