// ps_train warms the next batch's rows while the servers' caches miss, and only then.
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/e2e/train_support.h"
#include "tests/site/test_site.h"

namespace emberps {
namespace {

// The model of these takes about 4 MB.
std::string RareIdRows() {
  std::mt19937 random(1);
  std::string text = "y,a,b,c,d,e,f,g,h\n";
  for (int i = 0; i < 10'000; ++i) {
    absl::StrAppend(&text, random() % 2);
    for (int column = 0; column < 8; ++column) absl::StrAppend(&text, ",k", random() % 5000);
    text += '\n';
  }
  return text;
}

// A sync step reads once and writes once, and scoring adds a few reads.
bool HasWarmed(const TestCluster& cluster) {
  const v1::TrafficStatus traffic = StatusOfServer(cluster.servers()[0]).traffic();
  return traffic.reads() > traffic.writes() * 5 / 4 + 10;
}

TEST(TrainWarming, HappensOnlyWhileTheCacheMissesAndChangesNoResult) {
  const TempDir folder;
  const std::string data = "--train=" + folder.Write("train.txt", RareIdRows());
  const auto flags = [&](int epochs) {
    return std::vector<std::string>{data, "--mode=sync", "--batch_size=32", absl::StrCat("--epochs=", epochs)};
  };
  const TestCluster roomy(1);
  const ProgramResult cached = Train(roomy, 1, flags(8));
  EXPECT_FALSE(HasWarmed(roomy));

  const TestCluster cramped(1, {"--cache_mb=1"});
  const ProgramResult evicted = Train(cramped, 1, flags(8));
  EXPECT_EQ(Figure(evicted, "auc"), Figure(cached, "auc"));
  EXPECT_EQ(Figure(evicted, "logloss"), Figure(cached, "logloss"));

  // A fast machine may finish a short job before it has looked at the cache twice.
  const TestCluster watched(1, {"--cache_mb=1"});
  const RunningProgram endless("ps_train", flags(1000), {{"EMBERPS_SERVERS", watched.server_list()}});
  EXPECT_TRUE(Eventually([&] { return HasWarmed(watched); }));
}

}  // namespace
}  // namespace emberps
