#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "config/environment.h"

namespace emberps {

enum class Mode { kSync, kHalfAsync, kAsync, kGeo };

std::string ModeName(Mode mode);

// What GEO divides a row's change by.
enum class GeoAverage { kWorkers, kWriters };

// The value of a limit that nobody has set.
inline constexpr int64_t kNoLimit = INT64_MAX;

// A worker's settings, validated. Each is declared, with its default, range and variable, in the table of the .cc file.
// Switches are 0 or 1, and times are milliseconds.
struct CommunicatorSettings {
  Mode mode;
  int64_t cpu_num;
  int64_t geo_steps;
  int64_t max_merge_var_num;
  int64_t send_queue_size;
  int64_t send_wait_times;
  int64_t thread_pool_size;
  int64_t independent_recv_thread;
  int64_t min_send_grad_num_before_recv;
  int64_t is_sgd_optimizer;
  int64_t max_staleness;
  int64_t geo_cache_mb;
  int64_t geo_average;  // The number of a GeoAverage.
  int64_t worker_lease;
  int64_t straggler_timeout;
  int64_t allow_data_loss;
  int64_t wire_type;  // The number of a v1::ValueType.
  int64_t rpc_deadline;
  int64_t rpc_retry_times;

  // One for each setting that applies to the mode, except for a limit that is not set.
  struct Line {
    std::string name;
    std::string value;
    std::string source;
  };
  std::vector<Line> lines;
  // About values that were overridden and variables that do nothing.
  std::vector<std::string> warnings;

  // `lines` as a table.
  std::string Describe() const;
};

using SettingValue = std::variant<bool, int64_t, double, std::string>;

// Whether code may set `key` to `value`.
absl::Status CheckSetting(const std::string& key, const SettingValue& value);

// A value from `code` beats the environment, which beats the default.
absl::StatusOr<CommunicatorSettings> ResolveSettings(const std::map<std::string, SettingValue>& code,
                                                     const Environment& environment, bool read_only = false);

}  // namespace emberps
