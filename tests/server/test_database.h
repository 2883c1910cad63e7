#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/database/database.h"
#include "tests/support/temp_dir.h"

namespace emberps::server {

// A spec from its text format.
v1::TableSpec Spec(const std::string& text);

// A Database in a temporary folder, with the smallest cache and journal, and its requests as plain calls.
class TestDatabase {
 public:
  explicit TestDatabase(size_t cache_mb = 1, Shard shard = {});

  Database& operator*() { return *database_; }
  Database* operator->() { return database_.get(); }

  // After a clean stop, or else as after a crash.
  void Reopen(bool clean);

  absl::Status Write(v1::WriteRequest request);
  absl::Status Create(const v1::TableSpec& spec);
  absl::Status Drop(const std::string& table);
  absl::Status Change(v1::RowChange::Operation operation, const std::string& table, std::span<const uint64_t> ids,
                      std::span<const float> values);
  absl::StatusOr<std::vector<float>> Read(const std::string& table, std::span<const uint64_t> ids,
                                          v1::ReadRequest::Missing missing = v1::ReadRequest::ZEROS);
  v1::TableInfo Info(const std::string& table);

  ServerOptions options;

 private:
  TempDir folder_;
  std::unique_ptr<Database> database_;
};

}  // namespace emberps::server
