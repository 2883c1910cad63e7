#include "server/storage/store/store_env.h"

#include <sys/resource.h>

#include <csignal>

#include "server/storage/store/rocksdb_releases.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace emberps::server {
namespace {

TEST(StoreEnvTest, AFlushThatTheDiskFailsReturnsAndCanBeRepeated) {
  const TempDir folder;
  rocksdb::Options options;
  options.create_if_missing = true;
  options.disable_auto_compactions = true;
  const StoreEnv env(options);
  std::unique_ptr<rocksdb::DB> db;
  ASSERT_TRUE(OpenDb(db, [&](auto* out) { return rocksdb::DB::Open(options, folder.path(), out); }).ok());

  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tiny{.rlim_cur = 100, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tiny), 0);
  const std::array failed = {FlushDeletion(*db, "key"), FlushDeletion(*db, "key")};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  std::signal(SIGXFSZ, handler);
  for (const absl::Status& status : failed) EXPECT_ERROR(status, kUnavailable, "RocksDB");

  EXPECT_TRUE(Eventually([&] { return FlushDeletion(*db, "key").ok(); }));
  std::string files;
  ASSERT_TRUE(db->GetProperty("rocksdb.num-files-at-level0", &files));
  EXPECT_NE(files, "0");
}

}  // namespace
}  // namespace emberps::server
