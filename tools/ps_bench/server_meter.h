#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "common/background_task.h"
#include "tools/ps_bench/benchmarks.h"

namespace emberps {

// What a testbed's own server uses during a measurement: CPU, memory and disk.
class ServerMeter {
 public:
  explicit ServerMeter(Testbed& testbed) : testbed_(testbed) {}

  absl::Status Start();
  // Ends the measurement, in which the steps had so many `ids`.
  absl::Status AddFigures(double ids, Figures& figures);

 private:
  Testbed& testbed_;
  v1::ServerStatus before_;
  double cpu_before_ = 0;
  std::atomic<uint64_t> most_disk_bytes_ = 0;
  std::optional<BackgroundTask> watching_disk_;
};

}  // namespace emberps
