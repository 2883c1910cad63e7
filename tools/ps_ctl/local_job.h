#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/ps_ctl/supervisor.h"
#include "tools/support/child_process.h"

namespace emberps {

inline constexpr int kMaxStandbys = 7;

struct JobPlan {
  int num_servers = 1;
  // Further members per shard. With any, the servers run under an etcd of their own.
  int standbys = 0;
  int num_workers = 1;
  std::vector<std::string> server_flags;
  std::vector<std::string> command;
  // Variables that let the workers in.
  EnvironmentChanges credentials;
  // Exists, and gets a data folder and a log for each server and for etcd.
  std::filesystem::path folder;
  // Whether the servers must be given time to write their tables back.
  bool keep_data = false;
};

// Runs servers and workers until the workers are done, a worker fails, a shard is lost or the supervisor is asked to
// end; then stops them all. A failure is reported as a line on standard error. Returns the exit code, which is a
// failing worker's own.
int RunLocalJob(const JobPlan& plan, Supervisor& supervisor);

}  // namespace emberps
