#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "emberps_v1/checkpoint.pb.h"
#include "server/storage/file.h"

namespace emberps::server {

// Writes one part of a checkpoint: frames that each hold a block of one table's rows, then a frame with their index.
class PartWriter {
 public:
  static absl::StatusOr<PartWriter> Create(const std::filesystem::path& path);

  // A table's rows come in ascending order of their hashes. Tables may take turns.
  absl::Status Add(uint32_t key_prefix, uint64_t hash, absl::string_view row);

  // Makes the file durable, and fills in the fields of `part` that describe it.
  absl::Status Finish(v1::Part& part);

 private:
  explicit PartWriter(File file) : file_(std::move(file)) {}

  absl::Status EndBlock();
  absl::StatusOr<uint64_t> WriteFrame(absl::string_view payload, uint64_t number);

  File file_;
  uint64_t bytes_ = 0;
  v1::PartIndex index_;
  v1::PartIndex::Block block_;
  std::string rows_;
};

}  // namespace emberps::server
