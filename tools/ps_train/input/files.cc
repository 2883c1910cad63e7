#include "tools/ps_train/input/files.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/line_reader.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps::train {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> Glob(const std::string& pattern) {
  glob_t found = {};
  glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

class FileList {
 public:
  absl::Status AddName(const std::string& name) {
    std::error_code absent;
    const bool literal = fs::exists(name, absent);
    if (const std::vector<std::string> matches = literal ? std::vector{name} : Glob(name); !matches.empty()) {
      const size_t before = found_;
      EMBER_RETURN_IF_ERROR(literal ? Add(name) : AddUnlessHidden(matches));
      // An empty part is usual, but an empty folder among others is a day's data gone missing.
      const bool empty = found_ == before && !(literal && fs::is_regular_file(name, absent));
      return empty ? absl::InvalidArgumentError(absl::StrCat(Quoted(name), " holds no samples")) : absl::OkStatus();
    }
    if (!absl::StrContains(name, ',')) return LineReader::Open(name).status();
    for (const absl::string_view part : absl::StrSplit(name, ',', absl::SkipEmpty())) {
      EMBER_RETURN_IF_ERROR(AddName(std::string(absl::StripAsciiWhitespace(part))));
    }
    return absl::OkStatus();
  }

  std::vector<DataFile> files;

 private:
  absl::Status AddUnlessHidden(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      if (fs::path(path).filename().string().find_first_of("_.") != 0) EMBER_RETURN_IF_ERROR(Add(path));
    }
    return absl::OkStatus();
  }

  absl::Status Add(const std::string& path) {
    std::error_code error;
    // This also ends a loop of links.
    if (const fs::path real = fs::canonical(path, error); !error && !seen_.insert(real).second) {
      ++found_;
      return absl::OkStatus();
    }
    if (!fs::is_directory(path, error)) {
      const uint64_t bytes = fs::file_size(path, error);
      if (error) return LineReader::Open(path).status();
      if (bytes == 0) return absl::OkStatus();
      files.push_back({path, bytes});
      ++found_;
      return absl::OkStatus();
    }
    std::vector<std::string> inside;
    for (fs::directory_iterator at(path, error); at != fs::end(at); at.increment(error)) inside.push_back(at->path());
    if (error) return absl::InvalidArgumentError(absl::StrCat("cannot list ", Quoted(path), ": ", error.message()));
    std::ranges::sort(inside);
    return AddUnlessHidden(inside);
  }

  std::set<fs::path> seen_;
  // The files with content, and what was met again.
  size_t found_ = 0;
};

bool IsGzipped(const std::string& path) { return std::ifstream(path).get() == 0x1F; }

template <class Items>
uint64_t TotalBytes(const Items& items) {
  uint64_t total = 0;
  for (const auto& item : items) total += item.bytes;
  return total;
}

}  // namespace

absl::StatusOr<std::vector<DataFile>> ListFiles(std::span<const std::string> names) {
  FileList list;
  for (const std::string& name : names) EMBER_RETURN_IF_ERROR(list.AddName(name));
  if (list.files.empty()) return absl::InvalidArgumentError(absl::StrCat(Quoted(names[0]), " holds no samples"));
  return std::move(list.files);
}

bool IsSmall(std::span<const DataFile> files) { return TotalBytes(files) <= kSmallInputBytes; }

std::vector<Piece> WholeFiles(std::span<const DataFile> files) {
  std::vector<Piece> pieces;
  for (const DataFile& file : files) pieces.push_back({.file = pieces.size(), .bytes = file.bytes});
  return pieces;
}

std::vector<Piece> CutFiles(std::span<const DataFile> files) {
  constexpr uint64_t kMostCuts = 1 << 16;
  const uint64_t size = std::max(uint64_t{1} << 20, TotalBytes(files) / kMostCuts);
  std::vector<Piece> pieces;
  for (Piece rest : WholeFiles(files)) {
    const bool cuts = rest.bytes >= 2 * size && !IsGzipped(files[rest.file].path);
    for (; cuts && rest.bytes >= 2 * size; rest.begin += size, rest.bytes -= size) {
      pieces.push_back({rest.file, size, rest.begin, rest.begin + size});
    }
    pieces.push_back(rest);
  }
  return pieces;
}

// The pieces are laid end to end in a fixed random order. Each worker takes a stretch, which its threads divide.
std::vector<Piece> PiecesOf(std::vector<Piece> all, Share share) {
  const uint64_t workers = share.count / share.threads;
  const auto bound = [&, total = static_cast<double>(TotalBytes(all))](uint64_t thread) {
    const double worker =
        static_cast<double>(share.index % workers) + static_cast<double>(thread) / static_cast<double>(share.threads);
    return worker / static_cast<double>(workers) * total;
  };
  std::ranges::sort(all, {}, [](const Piece& piece) { return FeatureId(piece.file, piece.begin); });
  std::vector<Piece> own;
  double start = 0;
  for (Piece& piece : all) {
    const auto bytes = static_cast<double>(piece.bytes);
    piece.from = std::max((bound(share.index / workers) - start) / bytes, 0.0);
    piece.to = std::min((bound(share.index / workers + 1) - start) / bytes, 1.0);
    if (piece.from < piece.to) own.push_back(piece);
    start += bytes;
  }
  std::ranges::sort(own, {}, [](const Piece& piece) { return std::tuple(piece.file, piece.begin); });
  return own;
}

}  // namespace emberps::train
