#include "server/checkpoint/part_writer.h"

#include <fcntl.h>

#include "common/status.h"
#include "server/storage/frame.h"
#include "server/storage/row.h"

namespace emberps::server {

absl::StatusOr<PartWriter> PartWriter::Create(const std::filesystem::path& path) {
  EMBER_ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  return PartWriter(std::move(file));
}

absl::Status PartWriter::Add(uint32_t key_prefix, uint64_t hash, absl::string_view row) {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  if (key_prefix != block_.key_prefix() || rows_.size() >= kBlockBytes) EMBER_RETURN_IF_ERROR(EndBlock());
  if (rows_.empty()) {
    block_.set_key_prefix(key_prefix);
    block_.set_first_hash(hash);
  }
  block_.set_last_hash(hash);
  AppendHashedRow(rows_, hash, row);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> PartWriter::WriteFrame(absl::string_view payload, uint64_t number) {
  FrameHeader header = FrameHeader::For(payload);
  EMBER_RETURN_IF_ERROR(file_.WriteAt(bytes_, {header.Seal(number), payload}));
  bytes_ += header.frame_bytes();
  return header.payload_checksum;
}

absl::Status PartWriter::EndBlock() {
  if (rows_.empty()) return absl::OkStatus();
  block_.set_offset(bytes_);
  EMBER_ASSIGN_OR_RETURN(const uint64_t checksum, WriteFrame(rows_, index_.blocks_size()));
  block_.set_checksum(checksum);
  *index_.add_blocks() = block_;
  rows_.clear();
  return absl::OkStatus();
}

absl::Status PartWriter::Finish(v1::Part& part) {
  EMBER_RETURN_IF_ERROR(EndBlock());
  part.set_index_offset(bytes_);
  part.set_num_blocks(index_.blocks_size());
  EMBER_ASSIGN_OR_RETURN(const uint64_t checksum, WriteFrame(index_.SerializeAsString(), index_.blocks_size()));
  part.set_index_checksum(checksum);
  part.set_bytes(bytes_);
  EMBER_RETURN_IF_ERROR(file_.Sync());
  return SyncDirectory(file_.path().parent_path());
}

}  // namespace emberps::server
