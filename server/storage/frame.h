#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/storage/file.h"

namespace emberps::server {

// The header before each checksummed piece of a file.
struct FrameHeader {
  static constexpr uint32_t kVersion = 1;

  uint32_t version;
  uint32_t payload_bytes;
  uint64_t number;
  uint64_t payload_checksum;
  uint64_t header_checksum;  // Of the fields above.

  // The costly half of making a header, which needs no number yet.
  static FrameHeader For(std::span<const absl::string_view> payload);
  static FrameHeader For(absl::string_view payload) { return For(std::span(&payload, 1)); }
  // Completes the header, and returns its bytes.
  absl::string_view Seal(uint64_t frame_number);

  uint64_t frame_bytes() const { return sizeof(FrameHeader) + payload_bytes; }
};
static_assert(sizeof(FrameHeader) == 32);

// Reads the header alone, and fails as ReadFrame does.
absl::StatusOr<FrameHeader> ReadFrameHeader(const File& file, uint64_t file_bytes, uint64_t offset, uint64_t number);

// Reads the frame at `offset` of a file of `file_bytes`. DATA_LOSS if it is incomplete, damaged or not of that number.
absl::Status ReadFrame(const File& file, uint64_t file_bytes, uint64_t offset, uint64_t number, std::string& payload);

}  // namespace emberps::server
