#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/file_descriptor.h"
#include "tools/support/child_process.h"

namespace emberps {

// A real ps_server, run as a child: it is killed with this object or this process. One thread at a time may use it.
class ServerProcess {
 public:
  struct Options {
    std::vector<std::string> flags;
    EnvironmentChanges environment;
    // The server's standard error is appended here. If empty, it is kept in memory, only to explain a failure.
    std::filesystem::path log_file;
    std::filesystem::path program = ProgramBesideThisOne("ps_server");
  };

  // Starts a server and waits until it listens.
  static absl::StatusOr<std::unique_ptr<ServerProcess>> Start(const Options& options,
                                                              absl::Duration timeout = absl::Minutes(1));

  static absl::StatusOr<std::unique_ptr<ServerProcess>> StartWithoutWaiting(const Options& options);

  // After DeadlineExceeded the server is still starting, and this may be called again. Fails as CheckRunning does if
  // the server ends first.
  absl::Status WaitUntilListening(absl::Duration timeout);

  // Unavailable once the server has ended, saying how, with its own last words if it gave up by itself.
  absl::Status CheckRunning();

  // Sends SIGTERM and waits. Fails unless the server exits with 0; one that overruns `timeout` is killed.
  absl::Status Stop(absl::Duration timeout = absl::Minutes(1));

  // Sends SIGKILL and waits.
  void Kill() { process_->Kill(); }

  void Signal(int signal) { process_->Signal(signal); }

  pid_t pid() const { return process_->pid(); }

  // HOST:PORT, or empty until the server has been seen to listen.
  const std::string& address() const { return address_; }

 private:
  ServerProcess() = default;

  absl::Status Explain(const ProcessEnd& end) const;

  FileDescriptor log_;
  off_t log_start_ = 0;  // What comes before is from earlier runs.
  FileDescriptor output_;
  std::string unfinished_line_;
  std::string address_;
  std::unique_ptr<ChildProcess> process_;
};

}  // namespace emberps
