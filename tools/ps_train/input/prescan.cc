#include "tools/ps_train/input/prescan.h"

#include <algorithm>

#include "common/status.h"

namespace emberps::train {

absl::Status Prescan(std::span<const DataFile> files,
                     const std::function<absl::StatusOr<FileVisitor>(const std::string& path)>& visitor_of) {
  constexpr size_t kMostSpots = 64;
  constexpr uint64_t kBytesOfLargeInput = uint64_t{2} << 20;
  const bool small = IsSmall(files);
  const std::vector<Piece> pieces = small ? WholeFiles(files) : CutFiles(files);
  const size_t spots = small ? pieces.size() : std::min(pieces.size(), kMostSpots);
  // A small gzipped file may hold much text.
  const uint64_t spot_bytes = small ? 4 * kSmallInputBytes : kBytesOfLargeInput / spots;
  for (size_t spot = 0; spot < spots; ++spot) {
    const Piece& piece = pieces[spot * (pieces.size() - 1) / std::max<size_t>(spots - 1, 1)];
    EMBER_ASSIGN_OR_RETURN(const FileVisitor visitor, visitor_of(files[piece.file].path));
    EMBER_ASSIGN_OR_RETURN(RecordReader records, RecordReader::Open(visitor.file));
    EMBER_RETURN_IF_ERROR(records.Limit(piece.begin, UINT64_MAX, [](absl::string_view) { return true; }));
    for (absl::string_view record; records.offset() < piece.begin + spot_bytes;) {
      const absl::StatusOr<bool> more = records.Next(record);
      // A spot may begin inside a quoted cell, so its first lines and its quotes are not trusted.
      if (!more.ok() && piece.begin == 0) return more.status();
      if (!more.value_or(false)) break;
      if (piece.begin == 0 || records.offset() > piece.begin + spot_bytes / 4) visitor.visit(record);
    }
  }
  return absl::OkStatus();
}

absl::Status PrescanLines(std::span<const DataFile> files, const std::function<void(absl::string_view line)>& visit) {
  return Prescan(files, [&](const std::string& path) { return FileVisitor{{.path = path}, visit}; });
}

}  // namespace emberps::train
