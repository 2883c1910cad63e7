#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "config/communicator_settings.h"
#include "worker/health.h"
#include "worker/rpc/link.h"

namespace emberps {

// How hard a call tries.
struct Patience {
  // For an answer to one try, and for an unavailable server to come back.
  Milliseconds deadline;
  // Further tries after one that timed out or failed in transit. With none, `deadline` bounds the whole call.
  int64_t retries = 0;
  // Requests on their way to each server at once.
  size_t window = 4;
  // Each call is tried once, and one that fails is passed over without a reply.
  bool best_effort = false;
  // For the calls that repair a server's loss of data, which must get past the check for it.
  bool repairing = false;
};

// One client's view of the servers. Thread-safe once it is connected.
class Cluster {
 public:
  Cluster(const std::vector<std::string>& addresses, Connector connector, const CommunicatorSettings& settings,
          Health& health);

  // Whether the servers' data must stem from one and the same restore, or from none.
  enum class Origins { kSame, kAny };

  // Reaches every server, and checks that they are the shards 0 to N-1 in this order.
  absl::Status Reach(Origins origins = Origins::kSame) { return Reach(origins, patience_); }
  absl::Status Reach(Origins origins, const Patience& patience);
  // The restore or the served checkpoint that reads ask for, and how often that has changed.
  uint64_t origin() const { return origin_; }
  uint64_t origin_changes() const { return origin_changes_; }
  // Unless it is no longer `from`.
  void ChangeOrigin(uint64_t from, uint64_t to);

  // Tell one server or all that this client will send numbered requests, or will send no more.
  absl::Status Announce(std::optional<size_t> server, const Patience& patience);
  absl::Status Depart();

  // Lets calls go on with a server that has lost data, once `repair` has run for it. Set it before any call.
  void AllowDataLoss(std::function<absl::Status(size_t server)> repair) { repair_ = std::move(repair); }
  // What becomes of a call that found such a loss: OK if it may be sent again.
  absl::Status OnDataLoss(size_t server, const Link::View& sent_under, absl::string_view message);

  size_t size() const { return links_.size(); }
  // That server alone, or else all.
  std::vector<size_t> Servers(std::optional<size_t> only = std::nullopt) const;
  Link& link(size_t server) { return links_[server]; }
  const Connector& connector() const { return connector_; }
  // As they were given.
  const std::vector<std::string>& addresses() const { return addresses_; }
  uint64_t client() const { return client_; }
  const Patience& patience() const { return patience_; }
  Health& health() const { return health_; }
  // The smallest of the servers' ServerStatus.max_write_bytes.
  size_t max_write_bytes() const { return max_write_bytes_; }

 private:
  absl::Status ReachOnce(Origins origins, const Patience& patience);

  const std::vector<std::string> addresses_;
  const Connector connector_;
  const uint64_t client_;
  const Patience patience_;
  Health& health_;
  std::deque<Link> links_;
  std::atomic<size_t> max_write_bytes_ = SIZE_MAX;
  std::atomic<uint64_t> origin_ = 0;
  std::atomic<uint64_t> origin_changes_ = 0;
  std::function<absl::Status(size_t)> repair_;
};

}  // namespace emberps
