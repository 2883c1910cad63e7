#include "common/output_file.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/random_id.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

absl::Status CannotWrite(absl::StatusCode code, const std::string& path, absl::string_view cause) {
  return {code, absl::StrCat("cannot write ", Quoted(path), ": ", cause)};
}

}  // namespace

std::string SuffixOf(const std::string& path) {
  const std::filesystem::path name = absl::AsciiStrToLower(path);
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

std::optional<std::string> FormatPromisedBy(const std::string& path) {
  constexpr std::array kSuffixes = {
      ".7z",       ".arrow",  ".avro", ".bz2", ".db",   ".faiss", ".feather",     ".h5",     ".hdf5",   ".joblib",
      ".json",     ".jsonl",  ".kv",   ".lz4", ".mat",  ".npy",   ".npz",         ".onnx",   ".orc",    ".parquet",
      ".pb",       ".pickle", ".pkl",  ".pq",  ".pt",   ".pth",   ".safetensors", ".snappy", ".sqlite", ".tar",
      ".tfrecord", ".tgz",    ".vec",  ".xls", ".xlsx", ".xml",   ".xz",          ".yaml",   ".zip",    ".zst"};
  const std::string suffix = SuffixOf(path);
  return std::ranges::count(kSuffixes, suffix) > 0 ? std::optional(suffix) : std::nullopt;
}

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path) {
  constexpr auto kRefused = absl::StatusCode::kInvalidArgument;
  std::error_code error;
  const std::filesystem::file_status found = std::filesystem::status(path, error);
  if (path.empty() || (exists(found) && !is_regular_file(found))) {
    return CannotWrite(kRefused, path, "it is not a regular file");
  }
  std::unique_ptr<OutputFile> file(new OutputFile);
  file->path_ = path;
  // A link stays, and what it points to is replaced.
  file->target_ = std::filesystem::weakly_canonical(path, error);
  if (error) return CannotWrite(kRefused, path, error.message());
  const std::string partial = absl::StrCat(file->target_, ".partial-", absl::Hex(RandomId()));
  file->descriptor_ = open(partial.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file->descriptor_ < 0) return CannotWrite(kRefused, path, std::generic_category().message(errno));
  file->partial_ = partial;
  // zlib closes the descriptor that it is given, and ours must last until the sync.
  file->stream_ =
      gzdopen(fcntl(file->descriptor_, F_DUPFD_CLOEXEC, 0), absl::EndsWithIgnoreCase(path, ".gz") ? "wb1" : "wbT");
  if (file->stream_ == nullptr) return file->Failure();
  return file;
}

OutputFile::~OutputFile() {
  if (stream_ != nullptr) gzclose(stream_);
  if (descriptor_ >= 0) close(descriptor_);
  if (!partial_.empty()) unlink(partial_.c_str());
}

absl::Status OutputFile::Append(absl::string_view bytes) {
  return gzfwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size() ? absl::OkStatus() : Failure();
}

absl::Status OutputFile::Append(OutputFile& other) {
  EMBER_RETURN_IF_ERROR(other.Flush());
  std::string block(size_t{1} << 20, '\0');
  for (off_t offset = 0;;) {
    const ssize_t count = pread(other.descriptor_, block.data(), block.size(), offset);
    if (count <= 0) return count == 0 ? absl::OkStatus() : Failure();
    EMBER_RETURN_IF_ERROR(Append({block.data(), static_cast<size_t>(count)}));
    offset += count;
  }
}

absl::Status OutputFile::Overwrite(uint64_t offset, absl::string_view bytes) {
  EMBER_RETURN_IF_ERROR(Flush());
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0) return Failure();
    bytes.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (gzclose(std::exchange(stream_, nullptr)) != Z_OK || fsync(descriptor_) != 0 ||
      rename(partial_.c_str(), target_.c_str()) != 0) {
    return Failure();
  }
  partial_.clear();
  return absl::OkStatus();
}

absl::Status OutputFile::Failure() const {
  return CannotWrite(absl::StatusCode::kUnavailable, path_, std::generic_category().message(errno));
}

absl::Status OutputFile::Flush() { return gzflush(stream_, Z_SYNC_FLUSH) == Z_OK ? absl::OkStatus() : Failure(); }

}  // namespace emberps
