#include "tests/faults/faulty_disk.h"

#include <sys/stat.h>

#include <fstream>
#include <sstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/support/run_program.h"

namespace emberps {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSector = 512;

ino_t NumberOf(const fs::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) RequireOk(absl::ErrnoToStatus(errno, path.string()));
  return info.st_ino;
}

// Always true without `random`, which stands for the worst case.
bool OneIn(uint64_t odds, std::mt19937_64* random) { return random == nullptr || (*random)() % odds == 0; }

}  // namespace

EnvironmentChanges FaultyDisk::environment() const {
  return {{"LD_PRELOAD", EMBERPS_FAULTS_PRELOAD}, {faults::kFolderVariable, notes_.path()}};
}

void FaultyDisk::Fail(Call call, int error, const std::string& part) {
  fault_ = absl::StrCat(static_cast<int>(call), " ", error, " ", part);
  fs::rename(notes_.Write("next_fault", fault_), notes_.path() / faults::kFaultNote);
}

void FaultyDisk::Heal() { Take(faults::kFaultNote); }

bool FaultyDisk::struck() const { return FileContent(notes_.path() / faults::kStruckNote) == fault_; }

std::string FaultyDisk::Take(const std::string& note) {
  std::string content = FileContent(notes_.path() / note);
  fs::remove(notes_.path() / note);
  return content;
}

void FaultyDisk::CutPower(const fs::path& folder, std::mt19937_64* random) {
  const std::string durable_names = Take(faults::DurableNamesNote(NumberOf(folder)));
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    const bool is_data = entry.extension() == ".log" || entry.extension() == ".sst";
    const bool listed = absl::StrContains(durable_names, "/" + entry.filename().string() + "/");
    if (fs::is_directory(entry)) {
      CutPower(entry, random);
    } else if (is_data && !durable_names.empty() && !listed && OneIn(2, random)) {
      fs::remove(entry);
    } else {
      Damage(entry, random);
    }
  }
}

void FaultyDisk::Damage(const fs::path& file, std::mt19937_64* random) {
  const std::string durable_size = Take(faults::DurableSizeNote(NumberOf(file)));
  const std::string old = Take(faults::OldContentNote(NumberOf(file)));
  std::istringstream given_up(Take(faults::GivenUpNote(NumberOf(file))));
  if (durable_size.empty()) return;
  std::string content = !old.empty() && OneIn(2, random) ? old : FileContent(file);
  const size_t durable = std::min<size_t>(std::stoull(durable_size), content.size());
  if (OneIn(2, random)) content.resize(durable + (random ? (*random)() % (content.size() - durable + 1) : 0));
  while (content.size() > durable && OneIn(2, random)) {
    const size_t sector = (durable + (*random)() % (content.size() - durable)) / kSector * kSector;
    for (size_t i = std::max(sector, durable); i < std::min(sector + kSector, content.size()); ++i) content[i] = 0;
  }
  size_t first = 0;
  size_t last = 0;
  for (given_up >> first >> last; first < std::min(last, content.size()); ++first) content[first] = 0;
  std::ofstream(file, std::ios::binary) << content;
}

}  // namespace emberps
