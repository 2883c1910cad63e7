#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tests/support/temp_dir.h"
#include "tools/support/reserved_port.h"
#include "tools/support/server_process.h"

namespace emberps {

// Real ps_server processes on free loopback ports, with temporary data folders and a small cache. If the test fails,
// their logs are printed. A server that ends without being told to fails the test.
class TestCluster {
 public:
  // `flags` go to every server, and override the cluster's own. The test is left, failed, unless all servers start.
  explicit TestCluster(int num_servers = 1, std::vector<std::string> flags = {}, EnvironmentChanges environment = {});
  TestCluster(const TestCluster&) = delete;
  TestCluster& operator=(const TestCluster&) = delete;
  ~TestCluster();

  // The addresses in shard order, and the same as one value for EMBERPS_SERVERS or --servers.
  const std::vector<std::string>& servers() const { return addresses_; }
  std::string server_list() const;

  pid_t pid(int i) const { return shards_.at(i).process->pid(); }
  std::filesystem::path data_dir(int i) const;

  // The standard error of all runs of a server so far.
  std::string log(int i) const;

  // SIGTERM; fails unless the server exits cleanly.
  absl::Status Stop(int i);
  // SIGKILL.
  void Kill(int i);
  // Any other signal, such as SIGSTOP. The server may end from then on.
  void Signal(int i, int signal);

  // Starts a server again on its port and its data, after a Stop if it still runs, and waits until it listens. `flags`
  // replace the constructor's for this run. The error of a server that refuses to start holds the server's own message.
  absl::Status Restart(int i, const std::optional<std::vector<std::string>>& flags = std::nullopt);
  absl::Status RestartWithoutWaiting(int i, const std::optional<std::vector<std::string>>& flags = std::nullopt);

 private:
  struct Shard {
    // Keeps other tests off the port while the server is down.
    ReservedPort port;
    std::unique_ptr<ServerProcess> process;
    bool must_be_running = false;
  };

  std::filesystem::path log_file(int i) const;
  absl::Status Start(int i, const std::vector<std::string>& flags);
  absl::Status WaitUntilListening(int i);

  TempDir folder_;
  std::vector<std::string> flags_;
  EnvironmentChanges environment_;
  std::vector<std::string> addresses_;
  std::vector<Shard> shards_;
};

}  // namespace emberps
