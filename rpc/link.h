#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/mutex.h"
#include "common/shard.h"
#include "emberps_v1/rows.pb.h"
#include "rpc/connector.h"
#include "rpc/renewing_channel.h"

namespace emberps {

// The connection to one server, and what makes requests to it safe to repeat: their numbers, and the latest position
// that it has acknowledged. Thread-safe.
class Link {
 public:
  struct Replica {
    Replica(const std::string& to, const Connector& connector)
        : address(to), channel([to, connector] { return connector.Open(to); }) {}

    std::string address;
    RenewingChannel channel;
    // It has refused a stream, and gets single calls until then.
    mutable std::atomic<Deadline> no_streams_until{};
    // On a routed link: it has said after this time that it is the primary.
    std::atomic<Clock::time_point> confirmed_at{};
    // Its routed link has moved to another member. The link never comes back to this object.
    std::atomic<bool> replaced = false;
  };

  // A fixed link, to one server or to a reader's replicas.
  Link(std::vector<std::shared_ptr<Replica>> replicas, uint64_t client);
  // A routed link, which leads to the primary of a cluster's shard. It begins at `member`.
  Link(Shard shard, std::shared_ptr<Replica> member, uint64_t client);

  // Nothing for a fixed link.
  const std::optional<Shard>& routed_shard() const { return routed_shard_; }
  size_t num_replicas() const { return routed_shard_ ? 1 : replicas_.size(); }

  struct Target {
    size_t index = 0;
    std::shared_ptr<const Replica> replica;
  };
  // The replica or the member in use.
  Target target() const;
  std::string address() const { return target().replica->address; }
  // Moves a routed link to `address`, unless it is there. That member has said after `asked_at` that it is the primary.
  void PointAt(const std::string& address, Clock::time_point asked_at, const Connector& connector);
  // Moves to the next replica, unless that has happened since `failed` was in use.
  void FailOver(size_t failed);

  // A number for a request, which stays open until it is closed, however often the request is sent.
  uint64_t OpenNumber();
  void CloseNumber(uint64_t number);
  // Returns nothing while the number is too far ahead of the oldest open one.
  std::optional<v1::RequestId> IdOf(uint64_t number) const;

  // What the client knew of the server's history when it sent a request.
  struct View {
    v1::Position seen;
    uint64_t losses_accepted = 0;
  };
  View view() const;
  // Records the position in a reply, unless a loss has been accepted since its request was sent.
  void Acknowledged(const View& sent_under, const v1::Position& position);

  // Goes on with a server that has lost data, after `repair`. Of the requests that find one loss, only the first
  // repairs, and the others wait for it.
  absl::Status AcceptLoss(const View& sent_under, const std::function<absl::Status()>& repair);

 private:
  const uint64_t client_;
  const std::optional<Shard> routed_shard_;
  // Empty for a routed link.
  const std::vector<std::shared_ptr<Replica>> replicas_;
  std::atomic<size_t> replica_ = 0;

  // Held through a repair, which makes calls of its own.
  Mutex repair_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  // Null for a fixed link.
  std::shared_ptr<Replica> member_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_number_ ABSL_GUARDED_BY(mutex_) = 1;
  std::set<uint64_t> open_numbers_ ABSL_GUARDED_BY(mutex_);
  View view_ ABSL_GUARDED_BY(mutex_);
  // The latest position acknowledged during a repair, when other requests must still be refused for the old one.
  std::optional<v1::Position> repaired_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps
