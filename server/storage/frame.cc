#include "server/storage/frame.h"

#include <cstddef>

#include "common/hashing.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps::server {
namespace {

uint64_t ChecksumOf(const FrameHeader& header) {
  return HashBytes({reinterpret_cast<const char*>(&header), offsetof(FrameHeader, header_checksum)});
}

absl::Status Damage(const File& file, uint64_t offset, absl::string_view what) {
  return absl::DataLossError(absl::StrCat(Quoted(file.path().string()), " is damaged at offset ", offset, ": ", what));
}

}  // namespace

FrameHeader FrameHeader::For(std::span<const absl::string_view> payload) {
  FrameHeader header{.version = kVersion, .payload_checksum = HashPieces(payload)};
  for (const absl::string_view piece : payload) header.payload_bytes += piece.size();
  return header;
}

absl::string_view FrameHeader::Seal(uint64_t frame_number) {
  number = frame_number;
  header_checksum = ChecksumOf(*this);
  return {reinterpret_cast<const char*>(this), sizeof *this};
}

absl::StatusOr<FrameHeader> ReadFrameHeader(const File& file, uint64_t file_bytes, uint64_t offset, uint64_t number) {
  const auto damage = [&](absl::string_view what) { return Damage(file, offset, what); };
  FrameHeader header{};
  if (offset + sizeof header > file_bytes) return damage("a record is cut short");
  EMBER_RETURN_IF_ERROR(file.ReadAt(offset, {reinterpret_cast<char*>(&header), sizeof header}));
  if (header.header_checksum != ChecksumOf(header)) return damage("a record's header fails its checksum");
  if (header.version != FrameHeader::kVersion) {
    return absl::FailedPreconditionError(absl::StrCat(Quoted(file.path().string()), " has format version ",
                                                      header.version, ", which this release cannot read"));
  }
  if (header.number != number) return damage(absl::StrCat("record ", header.number, " stands in place of ", number));
  if (offset + header.frame_bytes() > file_bytes) return damage("a record is cut short");
  return header;
}

absl::Status ReadFrame(const File& file, uint64_t file_bytes, uint64_t offset, uint64_t number, std::string& payload) {
  EMBER_ASSIGN_OR_RETURN(const FrameHeader header, ReadFrameHeader(file, file_bytes, offset, number));
  payload.resize(header.payload_bytes);
  EMBER_RETURN_IF_ERROR(file.ReadAt(offset + sizeof header, payload));
  if (header.payload_checksum != HashBytes(payload)) return Damage(file, offset, "a record fails its checksum");
  return absl::OkStatus();
}

}  // namespace emberps::server
