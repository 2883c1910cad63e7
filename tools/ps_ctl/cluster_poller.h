#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "rpc/link.h"
#include "tools/ps_ctl/cluster_view.h"

namespace emberps {

// Finds the members of a cluster under etcd through any of its servers, and asks them all. It remembers them, so later
// rounds need no listed server. Not thread-safe.
class ClusterPoller {
 public:
  // A member that is silent for this long has been given up by its shard too.
  static constexpr Milliseconds kAnswerWait{2000};

  // OK if the view is the awaited one, UNAVAILABLE if it may yet come, and any other error if it will not.
  using Condition = std::function<absl::Status(const ClusterView&)>;

  // `listed` is as ResolveServers gives it. Unless `brief`, the statuses have tables and jobs.
  ClusterPoller(const std::vector<std::string>& listed, Connector connector, bool brief = true);

  // Asks every server once. Once `enough` is OK, it waits for no further answer. Returns nothing for a fixed list, and
  // a listed server's failure if none has ever answered.
  absl::StatusOr<std::optional<ClusterView>> Poll(const Condition& enough = nullptr,
                                                  Milliseconds timeout = kAnswerWait);

  // Polls a cluster that has answered before until `condition` is decided. At `deadline` it returns the last error.
  absl::StatusOr<ClusterView> Await(const Condition& condition, Deadline deadline);

  const Connector& connector() const { return connector_; }

 private:
  class Round;

  const std::vector<std::string> listed_;
  const Connector connector_;
  const bool brief_;
  std::map<std::string, std::shared_ptr<Link::Replica>> connections_;
  // The latest map that a member has given.
  std::optional<v1::LocateReply> map_;
};

}  // namespace emberps
