#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/deadline.h"
#include "config/connector.h"
#include "emberps_v1/rows.pb.h"

namespace emberps {

// The connection to one server, and what makes requests to it safe to repeat: their numbers, and the latest position
// that it has acknowledged. Thread-safe.
class Link {
 public:
  // `shard` is one address, or a reader's replicas as "a|b".
  Link(const std::string& shard, uint64_t client, const Connector& connector);

  struct Replica {
    std::string address;
    std::shared_ptr<grpc::Channel> channel;
  };
  const std::vector<Replica>& replicas() const { return replicas_; }
  // The number of the one in use.
  size_t replica() const { return replica_; }
  const std::string& address() const { return replicas_[replica_].address; }
  // Moves to the next replica, unless that has happened since `failed` was in use.
  void MoveOn(size_t failed);

  // A number for a request, which stays open until it is closed, however often the request is sent.
  uint64_t OpenNumber();
  void CloseNumber(uint64_t number);
  // Nothing while the number is too far ahead of the oldest open one.
  std::optional<v1::RequestId> IdOf(uint64_t number) const;

  // What a request is sent under.
  struct View {
    v1::Position seen;
    uint64_t losses_accepted = 0;
  };
  View view() const;
  void Acknowledged(const View& sent_under, const v1::Position& position);

  // Goes on with a server that has lost data, after `repair`. Of the requests that find one loss, only the first
  // repairs, and the others wait for it.
  absl::Status AcceptLoss(const View& sent_under, const std::function<absl::Status()>& repair);

  // Tells the user, unless this link has just done so.
  void ReportWaiting(absl::string_view cause);

 private:
  const uint64_t client_;
  std::vector<Replica> replicas_;
  std::atomic<size_t> replica_ = 0;

  // Taken before `mutex_`.
  std::mutex repair_mutex_;
  mutable std::mutex mutex_;
  uint64_t next_number_ = 1;
  std::set<uint64_t> open_numbers_;
  View view_;
  // The latest position acknowledged during a repair, when others must still be turned away by the old one.
  std::optional<v1::Position> repaired_;
  Deadline next_report_;
};

}  // namespace emberps
