#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "emberps_v1/status.pb.h"
#include "tests/support/run_program.h"
#include "tests/support/test_cluster.h"
#include "tools/support/etcd_process.h"

namespace emberps {

// A real etcd, and real servers that are members of a cluster under it. They share a checkpoint folder, and are counted
// from 0 in the order of their addition. A failure of its own fails the test and leaves it.
class ReplicatedCluster {
 public:
  struct Options {
    int shards = 1;
    // Of each shard. Member `shard * members` starts first, and is its primary.
    int members = 2;
    size_t etcd_members = 1;
    // For every server.
    std::vector<std::string> flags;
    EnvironmentChanges environment;
  };
  // Returns when every member is in sync.
  explicit ReplicatedCluster(Options options);

  EtcdProcess& etcd() { return *etcd_; }
  int size() const { return static_cast<int>(members_.size()); }
  // The address of every member that is not destroyed, and the same as one value for EMBERPS_SERVERS or --servers.
  std::vector<std::string> servers() const;
  std::string server_list() const;
  // The flags of a shard's members, followed by `more`.
  std::vector<std::string> FlagsOf(int shard, const std::vector<std::string>& more = {}) const;

  // Starts a further member, and returns its number once it listens. `flags` follow the cluster's.
  int Add(int shard, const std::vector<std::string>& flags = {}, EnvironmentChanges environment = {});
  // Starts the spares of a rescale to `shards`, with that many `members` each, and returns their numbers.
  std::vector<int> AddSet(int shards, int members, const std::vector<std::string>& flags = {});
  // As Add, for a server without --etcd. Restart makes it a member.
  int AddLone(int shard);

  std::string address(int i) const { return at(i).servers().front(); }
  std::filesystem::path data_dir(int i) const { return at(i).data_dir(0); }
  std::string log(int i) const { return at(i).log(0); }
  pid_t pid(int i) const { return at(i).pid(0); }
  int shard_of(int i) const { return members_.at(i).shard; }

  // As in TestCluster.
  absl::Status Stop(int i) { return at(i).Stop(0); }
  void Kill(int i) { at(i).Kill(0); }
  void Signal(int i, int signal) { at(i).Signal(0, signal); }
  absl::Status Restart(int i, const std::vector<std::string>& flags = {});
  // Kills it, and removes its data directory.
  void Destroy(int i);

  // Starts ps_ctl with these arguments and the cluster's servers.
  std::unique_ptr<RunningProgram> StartCtl(std::vector<std::string> arguments) const;
  ProgramResult Ctl(std::vector<std::string> arguments) const { return StartCtl(std::move(arguments))->Wait(); }

  // Asks once, and waits a second at most.
  absl::StatusOr<v1::ServerStatus> Status(int i) const;
  // Waits for a member of the shard that takes calls as its primary.
  int AwaitPrimary(int shard = 0) const;
  // Waits until these members, or all, are in sync and active in their primary's term.
  void AwaitInSync(const std::vector<int>& members = {}) const;
  // Waits until the member's status has an error that holds `text`.
  void AwaitError(int i, const std::string& text) const;

 private:
  struct Member {
    Member(int of_shard, const std::vector<std::string>& flags, const EnvironmentChanges& environment)
        : shard(of_shard), server(1, flags, environment) {}

    int shard;
    bool destroyed = false;
    // A restart keeps these, which make it a member of a later set.
    std::vector<std::string> set_flags;
    TestCluster server;
  };

  TestCluster& at(int i) { return members_.at(i).server; }
  const TestCluster& at(int i) const { return members_.at(i).server; }
  std::vector<std::string> LoneFlagsOf(int shard) const;

  const Options options_;
  TempDir folder_;
  std::unique_ptr<EtcdProcess> etcd_;
  std::deque<Member> members_;
};

}  // namespace emberps
