#include "server/storage/sync_mark.h"

#include <fcntl.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "server/storage/frame.h"

namespace emberps::server {
namespace {

// A copy is one frame, numbered 0, that holds a sequence number.
constexpr uint64_t kMarkBytes = sizeof(FrameHeader) + sizeof(uint64_t);

std::string EncodeMark(uint64_t sequence) {
  const absl::string_view payload(reinterpret_cast<const char*>(&sequence), sizeof sequence);
  return absl::StrCat(FrameHeader::For(payload).Seal(0), payload);
}

}  // namespace

absl::Status SyncMark::Create(const std::filesystem::path& path) {
  return ReplaceFile(path, EncodeMark(0) + EncodeMark(0));
}

absl::StatusOr<SyncMark> SyncMark::Open(const std::filesystem::path& path) {
  EMBER_ASSIGN_OR_RETURN(File file, File::Open(path, O_RDWR));
  EMBER_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  std::string payload;
  const absl::Status first = ReadFrame(file, size, 0, 0, payload);
  const bool second =
      absl::IsDataLoss(first) && size > kMarkBytes && ReadFrame(file, size, kMarkBytes, 0, payload).ok();
  if (!second) EMBER_RETURN_IF_ERROR(first);
  uint64_t sequence = 0;
  payload.copy(reinterpret_cast<char*>(&sequence), sizeof sequence);
  return SyncMark(std::move(file), sequence, second ? 1 : 0);
}

absl::Status SyncMark::Write(uint64_t sequence) {
  const std::string copy = EncodeMark(sequence);
  for (int written = 0; written < 2; ++written) {
    EMBER_RETURN_IF_ERROR(file_.WriteAt((1 - sound_copy_) * kMarkBytes, {copy}));
    sound_copy_ = 1 - sound_copy_;
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
