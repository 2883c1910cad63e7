#pragma once

#include <filesystem>
#include <random>
#include <string>

#include "tests/faults/notes.h"
#include "tests/support/temp_dir.h"
#include "tools/support/child_process.h"

namespace emberps {

// A disk that fails and loses power on demand, for the servers that are started with its environment. It sees RocksDB's
// files as well as Ember's own.
class FaultyDisk {
 public:
  using Call = faults::Call;

  EnvironmentChanges environment() const;

  // Until Heal, such calls fail with `error`, or wait, on every path that holds `part`, in which `*` stands for
  // anything. One fault applies at a time.
  void Fail(Call call, int error, const std::string& part);
  void Stall(Call call, const std::string& part) { Fail(call, 0, part); }
  void Heal();
  // Whether a call has met the latest fault, which must differ from the one before.
  bool struck() const;

  // Does to the folder of a killed server what power loss could: each file loses a random part of its unsynced bytes,
  // at its end and in holes, and a journal segment or table file whose name is unsynced may vanish. Without `random`,
  // every unsynced byte is lost. So is always what a failed sync left unwritten, as under Linux.
  void CutPower(const std::filesystem::path& folder, std::mt19937_64* random);

 private:
  void Damage(const std::filesystem::path& file, std::mt19937_64* random);
  // Reads a note and removes it.
  std::string Take(const std::string& note);

  TempDir notes_;
  std::string fault_;
};

}  // namespace emberps
