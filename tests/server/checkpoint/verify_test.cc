// Checkpoints whose checksums are right, and whose content a restore would refuse.
#include <gmock/gmock.h>

#include "server/checkpoint/part_file.h"
#include "server/checkpoint/restore.h"
#include "tests/server/test_database.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

// Of one table, cut after change 5.
absl::Status VerifyRows(std::initializer_list<uint64_t> hashes, uint64_t sequence) {
  const TempDir root;
  const CheckpointFolder folder = *CheckpointFolder::In(root.path(), "saved");
  std::filesystem::create_directory(folder.path());
  v1::Manifest manifest;
  *manifest.add_tables()->mutable_spec() = Spec("name: 't' dim: 1 sgd {}");
  v1::SavedShard& shard = *manifest.add_shards();
  shard.add_tables()->set_rows(hashes.size());
  shard.add_parts()->set_cut_sequence(5);

  Row header{};
  header.sequence = sequence;
  header.kind = RowKind::kWeights;
  const std::string row =
      std::string(reinterpret_cast<const char*>(&header), sizeof header) + std::string(sizeof(float), 0);
  absl::StatusOr<PartWriter> writer = PartWriter::Create(folder.PartPath(0, 0));
  EXPECT_OK(writer.status());
  for (const uint64_t hash : hashes) EXPECT_OK(writer->Add(0, hash, row));
  EXPECT_OK(writer->Finish(*shard.mutable_parts(0)));
  Progress progress;
  return VerifyCheckpoint(folder, manifest, {}, progress);
}

TEST(VerifyTest, RefusesWhatARestoreWould) {
  EXPECT_OK(VerifyRows({0, 1}, 5));
  EXPECT_EQ(VerifyRows({0, 1}, 6), absl::DataLossError("a row is newer than its checkpoint"));
  EXPECT_EQ(VerifyRows({1, 0}, 5), absl::DataLossError("a table's rows are out of order"));
  EXPECT_EQ(VerifyRows({1, 1}, 5), absl::DataLossError("a table's rows are out of order"));
}

}  // namespace
}  // namespace emberps::server
