#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "config/server_options.h"

namespace emberps::server {

// The little that Ember asks of etcd: reads, and compare-and-swap. Used by one thread at a time.
//
// A call ends within a few seconds, or 16 if it must log in, or soon after `stop` is requested. UNAVAILABLE means that
// no endpoint could answer, and that trying again may help. Any other error is a wrong password, certificate or
// permission. Messages name the endpoint and the cause.
class EtcdClient {
 public:
  // Contacts nothing yet.
  explicit EtcdClient(EtcdOptions options);
  ~EtcdClient();

  // The value may be stale.
  absl::StatusOr<std::optional<std::string>> Get(const std::string& key, const std::stop_token& stop);
  // The values of all keys that begin with `prefix`, by key. They may be stale.
  absl::StatusOr<std::map<std::string, std::string>> List(const std::string& prefix, const std::stop_token& stop);

  // Sets `key` to `value` if it has the value `expected`, or does not exist and none is expected. Returns what the key
  // holds after that transaction, which is never stale. After an error the swap may have happened, or may still happen.
  absl::StatusOr<std::optional<std::string>> Swap(const std::string& key, const std::optional<std::string>& expected,
                                                  const std::string& value, const std::stop_token& stop);

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace emberps::server
