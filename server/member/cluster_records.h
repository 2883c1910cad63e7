#pragma once

#include <map>
#include <stop_token>

#include "common/shard.h"
#include "emberps_v1/cluster.pb.h"
#include "server/etcd/etcd_client.h"
#include "server/failover/member.h"

namespace emberps::server {

// All the records of a cluster, as they were read at about one time.
struct ClusterMap {
  // By count of shards, and then by index.
  using Key = std::pair<uint32_t, uint32_t>;

  Member::Surroundings SurroundingsOf(Shard shard) const;
  // Whether every shard of the current count has a primary.
  bool IsComplete() const;
  // Lists the members, with `own_record` in the place of `own` shard's.
  void Describe(Shard own, const v1::ShardRecord& own_record, v1::LocateReply& reply) const;

  uint32_t num_shards = 0;
  std::map<Key, v1::ShardRecord> shards;
};

// A cluster's keys in etcd, for a member of one shard. Errors are as EtcdClient's. Used by one thread at a time.
class ClusterRecords {
 public:
  ClusterRecords(const ClusterOptions& options, Shard shard);

  // These two are for the member's own shard, as Member::EtcdRequest describes them.
  absl::StatusOr<v1::ShardRecord> Read(const std::stop_token& stop);
  absl::StatusOr<v1::ShardRecord> Swap(const v1::ShardRecord& expected, const v1::ShardRecord& value,
                                       const std::stop_token& stop);

  // Reads every record. It makes the member's count of shards the current one if the cluster has none. A member that
  // `holds_data` does so too if the current set holds none, so that empty servers never hide it.
  absl::StatusOr<ClusterMap> ReadMap(bool holds_data, const std::stop_token& stop);

 private:
  EtcdClient etcd_;
  const Shard shard_;
  const std::string prefix_;
  const std::string own_key_;
};

}  // namespace emberps::server
