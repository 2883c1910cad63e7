#include "tests/support/test_cluster.h"

#include <gtest/gtest.h>

#include <exception>
#include <iostream>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "tests/support/run_program.h"

namespace emberps {

TestCluster::TestCluster(int num_servers, std::vector<std::string> flags, EnvironmentChanges environment)
    : flags_(std::move(flags)), environment_(std::move(environment)), shards_(num_servers) {
  for (Shard& shard : shards_) {
    shard.port = Must(ReservedPort::Take());
    addresses_.push_back(shard.port.address());
  }
  for (int i = 0; i < num_servers; ++i) RequireOk(Start(i, flags_));
  for (int i = 0; i < num_servers; ++i) RequireOk(WaitUntilListening(i));
}

TestCluster::~TestCluster() {
  for (const Shard& shard : shards_) {
    if (shard.must_be_running) {
      EXPECT_EQ(shard.process->CheckRunning(), absl::OkStatus());
    }
  }
  if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  for (int i = 0; i < std::ssize(shards_); ++i) std::cerr << "--- log of server " << i << "\n" << log(i);
}

std::string TestCluster::server_list() const { return absl::StrJoin(addresses_, ","); }

std::filesystem::path TestCluster::data_dir(int i) const { return folder_.path() / absl::StrCat("server-", i); }

std::filesystem::path TestCluster::log_file(int i) const { return data_dir(i) += ".log"; }

std::string TestCluster::log(int i) const { return FileContent(log_file(i)); }

absl::Status TestCluster::Stop(int i) {
  shards_.at(i).must_be_running = false;
  return shards_.at(i).process->Stop();
}

void TestCluster::Kill(int i) {
  shards_.at(i).must_be_running = false;
  shards_.at(i).process->Kill();
}

void TestCluster::Signal(int i, int signal) {
  shards_.at(i).must_be_running = false;
  shards_.at(i).process->Signal(signal);
}

absl::Status TestCluster::Restart(int i, const std::optional<std::vector<std::string>>& flags) {
  EMBER_RETURN_IF_ERROR(RestartWithoutWaiting(i, flags));
  return WaitUntilListening(i);
}

absl::Status TestCluster::RestartWithoutWaiting(int i, const std::optional<std::vector<std::string>>& flags) {
  const Shard& shard = shards_.at(i);
  if (shard.must_be_running || shard.process->CheckRunning().ok()) EMBER_RETURN_IF_ERROR(Stop(i));
  return Start(i, flags.value_or(flags_));
}

absl::Status TestCluster::Start(int i, const std::vector<std::string>& flags) {
  ServerProcess::Options options{.flags = {"--data_dir", data_dir(i), "--listen", addresses_[i], "--shard",
                                           absl::StrCat(i, "/", shards_.size()), "--cache_mb", "32"},
                                 .environment = environment_,
                                 .log_file = log_file(i),
                                 .program = ProgramPath("ps_server")};
  options.flags.insert(options.flags.end(), flags.begin(), flags.end());
  EMBER_ASSIGN_OR_RETURN(shards_[i].process, ServerProcess::StartWithoutWaiting(options));
  return absl::OkStatus();
}

absl::Status TestCluster::WaitUntilListening(int i) {
  Shard& shard = shards_[i];
  EMBER_RETURN_IF_ERROR(shard.process->WaitUntilListening(absl::Minutes(1)));
  shard.must_be_running = true;
  // A restart leaves the list alone, so that other threads may go on reading it.
  if (addresses_[i] != shard.process->address()) addresses_[i] = shard.process->address();
  return absl::OkStatus();
}

}  // namespace emberps
