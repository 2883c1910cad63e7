#include "tests/server/test_database.h"

#include <google/protobuf/text_format.h>

#include "common/packed.h"
#include "common/random_id.h"
#include "server/table/row_reads.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {

v1::TableSpec Spec(const std::string& text) {
  v1::TableSpec spec;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &spec)) << text;
  return spec;
}

TestDatabase::TestDatabase(size_t cache_mb, Shard shard)
    : options{.shard = shard,
              .cache_bytes = cache_mb << 20,
              .durability = Durability::kJournal,
              .journal_bytes = size_t{4} << 20} {
  Reopen(/*clean=*/false);
}

void TestDatabase::Reopen(bool clean) {
  if (clean) RequireOk(database_->Close());
  database_.reset();
  absl::StatusOr<std::unique_ptr<Database>> opened = Database::Open(folder_.path(), options);
  RequireOk(opened.status());
  database_ = *std::move(opened);
  RequireOk(database_->BecomePrimary());
}

absl::Status TestDatabase::Write(v1::WriteRequest request) {
  v1::WriteReply reply;
  return database_->Write(std::move(request), reply, Clock::now() + std::chrono::minutes(2));
}

absl::Status TestDatabase::Create(const v1::TableSpec& spec) {
  v1::WriteRequest request;
  *request.mutable_create_table()->mutable_spec() = spec;
  request.mutable_create_table()->set_id(RandomId());
  return Write(request);
}

absl::Status TestDatabase::Drop(const std::string& table) {
  v1::WriteRequest request;
  request.mutable_drop_table()->set_name(table);
  return Write(request);
}

absl::Status TestDatabase::Change(v1::RowChange::Operation operation, const std::string& table,
                                  std::span<const uint64_t> ids, std::span<const float> values) {
  v1::WriteRequest request;
  request.mutable_rows()->set_operation(operation);
  v1::RowBlock& block = *request.mutable_rows()->add_blocks();
  block.mutable_table()->set_name(table);
  AppendPacked(*block.mutable_ids(), ids);
  AppendPacked(*block.mutable_values(), values);
  return Write(std::move(request));
}

absl::StatusOr<std::vector<float>> TestDatabase::Read(const std::string& table, std::span<const uint64_t> ids,
                                                      v1::ReadRequest::Missing missing) {
  v1::ReadRequest request;
  request.set_missing(missing);
  request.add_blocks()->mutable_table()->set_name(table);
  AppendPacked(*request.mutable_blocks(0)->mutable_ids(), ids);
  v1::ReadReply reply;
  EMBER_RETURN_IF_ERROR(ReadRows(database_->catalog(), options.shard, database_->cache(), request, reply));
  const std::span<const float> values = Unpacked<float>(reply.blocks(0).values());
  return std::vector<float>(values.begin(), values.end());
}

v1::TableInfo TestDatabase::Info(const std::string& table) {
  v1::TableRef ref;
  ref.set_name(table);
  const absl::StatusOr<std::shared_ptr<Table>> found = database_->catalog().Find(ref);
  RequireOk(found.status());
  return (*found)->Describe();
}

}  // namespace emberps::server
