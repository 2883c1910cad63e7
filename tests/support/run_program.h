#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "tests/support/temp_dir.h"
#include "tools/support/child_process.h"

namespace emberps {

// The path of a program in build/bin. An absolute path stays as it is.
std::filesystem::path ProgramPath(const std::string& name);

// A whole file, or nothing if it cannot be read.
std::string FileContent(const std::filesystem::path& path);
// A figure of /proc/PID/status, such as VmHWM in KB.
int64_t ProcessFigure(pid_t pid, const std::string& name);

// The value of a variable that makes a test longer or seeds it otherwise.
uint64_t NumberFromEnvironment(const char* name, uint64_t fallback);

// Whether `condition` comes true within `timeout`.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition, absl::Duration timeout = absl::Minutes(1));

struct ProgramResult {
  int exit_code = -1;  // 128 + the number of the signal, if one ended it.
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& stream, const ProgramResult& result);

// A program of build/bin in the background, in a process group of its own. The test fails if it cannot be started.
class RunningProgram {
 public:
  RunningProgram(const std::string& name, const std::vector<std::string>& arguments,
                 const EnvironmentChanges& environment = {});

  pid_t pid() const { return process_->pid(); }
  void Signal(int signal) { process_->Signal(signal); }

  // What it has written so far.
  std::string out() const { return FileContent(folder_.path() / "out"); }
  std::string err() const { return FileContent(folder_.path() / "err"); }

  // Waits for its end. If it overruns, it is killed and the test fails. The default is just inside ctest's own limit.
  ProgramResult Wait(absl::Duration timeout = absl::Seconds(280));

 private:
  TempDir folder_;
  std::unique_ptr<ChildProcess> process_;
};

// Runs a program of build/bin to its end.
ProgramResult RunProgram(const std::string& name, const std::vector<std::string>& arguments,
                         const EnvironmentChanges& environment = {});

// For set-up that a test cannot go on without, in places where ASSERT cannot return: fails the test and leaves it.
void RequireOk(const absl::Status& status);

template <class T>
T Must(absl::StatusOr<T> result) {
  RequireOk(result.status());
  return *std::move(result);
}

}  // namespace emberps
