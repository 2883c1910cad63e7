#include "tests/support/run_program.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/file_descriptor.h"

namespace emberps {
namespace {

FileDescriptor Create(const std::filesystem::path& path) {
  return FileDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
}

}  // namespace

std::filesystem::path ProgramPath(const std::string& name) { return std::filesystem::path(EMBERPS_BIN_DIR) / name; }

std::string FileContent(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

uint64_t NumberFromEnvironment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

bool Eventually(const std::function<bool()>& condition, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!condition()) {
    if (absl::Now() >= deadline) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

std::ostream& operator<<(std::ostream& stream, const ProgramResult& result) {
  return stream << "exit code " << result.exit_code << "\n--- standard output\n"
                << result.out << "--- standard error\n"
                << result.err;
}

RunningProgram::RunningProgram(const std::string& name, const std::vector<std::string>& arguments,
                               const EnvironmentChanges& environment) {
  const FileDescriptor out = Create(folder_.path() / "out");
  const FileDescriptor err = Create(folder_.path() / "err");
  ChildProcess::Options options{.command = {ProgramPath(name)},
                                .environment = environment,
                                .stdout_fd = out.get(),
                                .stderr_fd = err.get(),
                                .process_group = 0};
  options.command.insert(options.command.end(), arguments.begin(), arguments.end());
  absl::StatusOr<std::unique_ptr<ChildProcess>> process = ChildProcess::Start(options);
  RequireOk(process.status());
  process_ = *std::move(process);
}

ProgramResult RunningProgram::Wait(absl::Duration timeout) {
  if (const auto end = process_->Wait(timeout)) return {.exit_code = end->exit_code, .out = out(), .err = err()};
  process_->Kill();
  ProgramResult result{.out = out(), .err = err()};
  ADD_FAILURE() << "the program still ran after " << timeout << ": " << result;
  return result;
}

ProgramResult RunProgram(const std::string& name, const std::vector<std::string>& arguments,
                         const EnvironmentChanges& environment) {
  return RunningProgram(name, arguments, environment).Wait();
}

int64_t ProcessFigure(pid_t pid, const std::string& name) {
  const std::string status = FileContent(absl::StrCat("/proc/", pid, "/status"));
  return std::stoll(status.substr(status.find("\n" + name + ":") + name.size() + 2));
}

void RequireOk(const absl::Status& status) {
  // GoogleTest reports an exception as a failure of the current test, and goes on to the next.
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace emberps
