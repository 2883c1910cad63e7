#include "tools/ps_bench/turns.h"

#include <algorithm>
#include <thread>

#include "absl/flags/flag.h"
#include "common/status.h"

ABSL_FLAG(int, turns, 5, "standby, failover and rescale: how often each thing is measured.");

namespace emberps {

absl::StatusOr<int> Turns() {
  const int turns = absl::GetFlag(FLAGS_turns);
  if (turns >= 1) return turns;
  return absl::InvalidArgumentError("--turns must be at least 1");
}

absl::StatusOr<std::vector<double>> CpuSecondsOfEach(const std::vector<pid_t>& processes) {
  std::vector<double> seconds;
  for (const pid_t process : processes) {
    EMBER_ASSIGN_OR_RETURN(seconds.emplace_back(), CpuSecondsOf(process));
  }
  return seconds;
}

absl::StatusOr<std::vector<double>> AwaitRest(const std::vector<pid_t>& processes, Milliseconds quiet) {
  const double seconds = std::chrono::duration<double>(quiet).count();
  EMBER_ASSIGN_OR_RETURN(std::vector<double> before, CpuSecondsOfEach(processes));
  for (const Deadline deadline = Clock::now() + std::chrono::minutes(10); Clock::now() < deadline;) {
    std::this_thread::sleep_for(quiet);
    EMBER_ASSIGN_OR_RETURN(std::vector<double> now, CpuSecondsOfEach(processes));
    if (std::ranges::equal(before, now, [&](double from, double to) { return to - from < 0.05 * seconds; })) return now;
    before = now;
  }
  return absl::DeadlineExceededError("the servers do not come to rest");
}

Figures MediansAndRanges(const std::map<std::string, std::vector<double>>& samples) {
  Figures figures;
  for (const auto& [name, values] : samples) {
    figures.insert(figures.end(), {{name, Quantile(values, 0.5)},
                                   {name + "_least", std::ranges::min(values)},
                                   {name + "_most", std::ranges::max(values)}});
  }
  return figures;
}

}  // namespace emberps
