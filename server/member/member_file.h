#pragma once

#include <filesystem>
#include <string>

#include "common/mutex.h"
#include "emberps_v1/failover.pb.h"
#include "server/storage/data_dir.h"

namespace emberps::server {

// The MEMBER file of a data directory. Thread-safe.
class MemberFile {
 public:
  // A member that `syncs` each record loses nothing to a power cut.
  MemberFile(const DataDir& data_dir, bool syncs) : path_(data_dir.member_file()), syncs_(syncs) {}

  struct Loaded {
    v1::MemberState state;
    // The journal may have lost its end since the last run.
    bool may_have_lost_data = false;
  };
  // Changes nothing. It refuses the directory of another cluster's member.
  absl::StatusOr<Loaded> Load(const std::string& cluster) const;
  // Writes nothing if the file says so already. A server that has `stopped` has synced all that it holds.
  absl::Status Store(v1::MemberState state, bool stopped = false);

  // For a server without --etcd: refuses the directory of a member, which may be behind the shard's others.
  static absl::Status CheckAbsent(const DataDir& data_dir);

 private:
  const std::filesystem::path path_;
  const bool syncs_;
  Mutex mutex_;
  std::string stored_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps::server
