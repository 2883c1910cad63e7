// How a worker connects. Whatever is not set here comes from the environment.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace emberps {

// A training mode and its settings.
class Strategy {
 public:
  using Value = std::variant<bool, int64_t, double, std::string>;

  // Takes its mode from EMBERPS_MODE, or else is async.
  Strategy() = default;

  static Strategy Sync();
  static Strategy HalfAsync();
  static Strategy Async();
  // Exchanges deltas every `geo_steps` steps: by default EMBERPS_GEO_STEPS, or else 100.
  static Strategy Geo(std::optional<int> geo_steps = std::nullopt);

  // Sets "mode", or a flag by its name without the prefix, such as "send_queue_size" or "rpc_deadline". An unknown key,
  // a wrong type and a value out of range are errors, and change nothing.
  absl::Status Set(const std::string& key, const Value& value);

  // The table of the settings that connecting now would use, with the source of each.
  absl::StatusOr<std::string> Describe() const;

 private:
  friend class Session;

  explicit Strategy(std::map<std::string, Value> values) : values_(std::move(values)) {}

  // What has been set in code.
  std::map<std::string, Value> values_;
};

struct Options {
  // "host:port" of every server, in shard order, or of any servers of a cluster under etcd. An element may hold
  // several, with commas between them. A reader may give a shard's replicas as "a|b", and moves to the next when one
  // does not answer.
  std::vector<std::string> servers;
  std::optional<int> rank;
  std::optional<int> world_size;
  std::optional<std::string> job_id;
  Strategy strategy;
  // A reader joins no job, changes nothing, and by default gives up on a server after 10 seconds.
  bool read_only = false;
  // Asked about ten times a second by every thread that waits, the library's own included. If it answers true, that
  // thread's call ends as CANCELLED. The worker goes on, and an async step still counts, unless the call was
  // a barrier or was sending gradients itself: a sync or half_async step, or a step or flush in GEO.
  std::function<bool()> interrupted;
};

}  // namespace emberps
