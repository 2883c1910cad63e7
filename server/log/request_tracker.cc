#include "server/log/request_tracker.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/limits.h"

namespace emberps::server {

RequestTracker::RequestTracker(const v1::RecoveryPoint& point) {
  for (const v1::StoredClient& stored : point.clients()) {
    clients_[stored.id()] = {
        stored.lowest_open(), {stored.applied().begin(), stored.applied().end()}, stored.last_sequence()};
  }
}

void RequestTracker::Save(v1::RecoveryPoint& point) const {
  for (const auto& [id, client] : clients_) {
    v1::StoredClient& stored = *point.add_clients();
    stored.set_id(id);
    stored.set_lowest_open(client.lowest_open);
    stored.mutable_applied()->Add(client.applied.begin(), client.applied.end());
    stored.set_last_sequence(client.last_sequence);
  }
}

absl::StatusOr<bool> RequestTracker::IsDuplicate(const v1::WriteRequest& request) const {
  const v1::RequestId& id = request.id();
  if (id.client() == 0) return request.has_connect() || request.has_disconnect();
  const auto found = clients_.find(id.client());
  if (request.has_connect()) return found != clients_.end();
  if (request.has_disconnect()) return found == clients_.end();
  if (found == clients_.end()) {
    return absl::FailedPreconditionError(
        "the server does not know this client, so it cannot tell a new request from a repeat: connect again");
  }
  if (id.number() < id.lowest_open() || id.number() - id.lowest_open() >= kMaxRequestWindow) {
    return absl::InvalidArgumentError(absl::StrCat("request ", id.number(), " is not among the ", kMaxRequestWindow,
                                                   " from the lowest open one, ", id.lowest_open()));
  }
  return id.number() < found->second.lowest_open || found->second.applied.contains(id.number());
}

void RequestTracker::Apply(uint64_t sequence, const v1::WriteRequest& request) {
  const v1::RequestId& id = request.id();
  if (id.client() == 0) return;
  if (request.has_disconnect()) {
    clients_.erase(id.client());
    return;
  }
  if (request.has_connect() && clients_.size() >= kMaxClients) {
    clients_.erase(
        std::ranges::min_element(clients_, {}, [](const auto& entry) { return entry.second.last_sequence; }));
  }
  Client& client = clients_[id.client()];
  client.last_sequence = sequence;
  if (request.has_connect()) return;
  client.lowest_open = std::max(client.lowest_open, id.lowest_open());
  client.applied.erase(client.applied.begin(), client.applied.lower_bound(client.lowest_open));
  client.applied.insert(id.number());
}

}  // namespace emberps::server
