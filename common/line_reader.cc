#include "common/line_reader.h"

#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

// Small, since a reader of a header or of a file's part wants little beyond it.
constexpr size_t kBlockBytes = size_t{32} << 10;

absl::Status CannotRead(const std::string& path, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat("cannot read ", Quoted(path), ": ", cause));
}

absl::Status CheckIsText(const std::string& path, absl::string_view start) {
  if (absl::StartsWith(start, "\xFF\xFE") || absl::StartsWith(start, "\xFE\xFF")) {
    return CannotRead(path, "it is UTF-16 or UTF-32 text; save it as UTF-8");
  }
  constexpr std::pair<const char*, const char*> kSignatures[] = {{"PK\x03\x04", "a zip archive or a spreadsheet"},
                                                                 {"BZh91AY", "compressed with bzip2"},
                                                                 {"\3757zXZ", "compressed with xz"},
                                                                 {"\x28\xB5\x2F\xFD", "compressed with zstd"},
                                                                 {"PAR1\x15", "a Parquet file"}};
  for (const auto& [signature, kind] : kSignatures) {
    if (absl::StartsWith(start, signature)) {
      return CannotRead(path, absl::StrCat("it is ", kind, "; give plain or gzipped text"));
    }
  }
  return absl::OkStatus();
}

char TerminatorOf(absl::string_view start) {
  return std::count(start.begin(), start.end(), '\r') > 4 * std::count(start.begin(), start.end(), '\n') ? '\r' : '\n';
}

}  // namespace

absl::Status AtLine(const absl::Status& status, const std::string& path, uint64_t line) {
  return WithContext(status, absl::StrCat(Quoted(path), ", line ", line));
}

absl::Status AtOffset(const absl::Status& status, const std::string& path, uint64_t offset) {
  EMBER_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(path));
  absl::string_view line;
  for (bool more = true; more && lines.offset() <= offset;) {
    EMBER_ASSIGN_OR_RETURN(more, lines.Next(line));
  }
  return AtLine(status, path, lines.line_number());
}

void LineReader::Closer::operator()(gzFile_s* file) const { gzclose(file); }

absl::StatusOr<LineReader> LineReader::Open(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return CannotRead(path, std::generic_category().message(errno));
  if (S_ISDIR(info.st_mode)) return CannotRead(path, "it is a folder");
  if (!S_ISREG(info.st_mode)) return CannotRead(path, "it must be a regular file, since it is read more than once");

  LineReader reader;
  reader.path_ = path;
  reader.file_bytes_ = info.st_size;
  reader.file_.reset(gzopen(path.c_str(), "rbe"));
  if (reader.file_ == nullptr) return CannotRead(path, std::generic_category().message(errno));
  // zlib reads straight into our buffer when asked for at least twice its own.
  gzbuffer(reader.file_.get(), kBlockBytes / 2);
  while (!reader.drained_ && reader.unread().find_first_of("\r\n") == absl::string_view::npos) {
    EMBER_RETURN_IF_ERROR(reader.Refill());
  }
  reader.terminator_ = TerminatorOf(reader.unread());
  return reader;
}

absl::Status LineReader::Refill() {
  const bool first = buffer_.empty();
  end_ -= begin_;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_);
  begin_ = 0;
  if (end_ > kMaxLineBytes) {
    const auto status =
        absl::InvalidArgumentError(absl::StrCat("the line is longer than ", kMaxLineBytes >> 20, " MiB"));
    return sought_ ? AtOffset(status, path_, offset()) : AtLine(status, path_, line_number_ + 1);
  }
  // Each refill searches a long line again, so they grow with it.
  const size_t wanted = std::max(kBlockBytes, std::min(end_, kMaxLineBytes + 1 - end_));
  buffer_.resize(std::max(buffer_.size(), end_ + wanted));

  const int count = gzread(file_.get(), buffer_.data() + end_, wanted);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) return CannotRead(path_, std::generic_category().message(errno));
  if (error == Z_BUF_ERROR) return CannotRead(path_, "the gzip data ends early, so the file is truncated");
  if (error != Z_OK || count < 0) return CannotRead(path_, "the gzip data is damaged");
  end_ += count;
  read_ += count;
  drained_ = count == 0;

  if (first) EMBER_RETURN_IF_ERROR(CheckIsText(path_, unread()));
  if (absl::StrContains(unread(), '\0')) {
    return CannotRead(path_, "it holds zero bytes, so it is binary, damaged or UTF-16; give UTF-8 text");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LineReader::Next(absl::string_view& line) {
  size_t length = unread().find(terminator_);
  while (length == absl::string_view::npos && !drained_) {
    EMBER_RETURN_IF_ERROR(Refill());
    length = unread().find(terminator_);
  }
  if (begin_ == end_) return false;

  line = unread().substr(0, length);
  begin_ = std::min(begin_ + line.size() + 1, end_);
  ++line_number_;
  // Files that were joined have a byte-order mark in the middle, and DOS ends a file with Ctrl-Z.
  absl::ConsumePrefix(&line, "\xEF\xBB\xBF");
  while (!line.empty() && (line.back() == '\r' || line.back() == '\x1A')) line.remove_suffix(1);
  return true;
}

absl::Status LineReader::Seek(uint64_t offset) {
  read_ = offset - 1;
  if (gzseek(file_.get(), static_cast<z_off_t>(read_), SEEK_SET) < 0) return CannotRead(path_, "seeking failed");
  begin_ = end_ = 0;
  drained_ = false;
  sought_ = true;
  absl::string_view partial;
  return Next(partial).status();
}

double LineReader::FractionRead() const {
  const auto text_bytes = static_cast<double>(gztell(file_.get()));
  if (text_bytes <= 0) return 1;
  const double of_text = 1 - static_cast<double>(unread().size()) / text_bytes;
  const z_off_t consumed = gzdirect(file_.get()) != 0 ? gztell(file_.get()) : gzoffset(file_.get());
  return of_text * static_cast<double>(consumed) / static_cast<double>(file_bytes_);
}

}  // namespace emberps
