#include "tools/ps_peers/measure.h"

#include <algorithm>
#include <fstream>

#include "common/deadline.h"
#include "common/status.h"
#include "tools/ps_peers/stop_signals.h"

namespace emberps::peers {

absl::StatusOr<Figures> MeasureSteps(Peer& peer, const Workload& workload, IdSource& source, double seconds) {
  std::vector<uint64_t> ids(workload.batch);
  std::vector<float> weights(workload.batch * workload.dim);
  const std::vector<float> gradients(weights.size(), 0.01F);
  double rows = 0;
  double stepping = 0;
  const Clock::time_point begin = Clock::now();
  do {
    EMBER_RETURN_IF_ERROR(CheckNotStopped());
    source.Draw(ids);
    const Clock::time_point start = Clock::now();
    EMBER_RETURN_IF_ERROR(peer.Pull(ids, weights));
    EMBER_RETURN_IF_ERROR(peer.Push(ids, gradients));
    stepping += SecondsSince(start);
    rows += static_cast<double>(ids.size());
  } while (SecondsSince(begin) < seconds);
  return Figures{{"step_rows_per_s", rows / stepping}};
}

absl::StatusOr<Figures> MeasureLookups(Peer& peer, const Workload& workload, IdSource& source, double seconds) {
  std::vector<uint64_t> ids(workload.batch);
  std::vector<float> weights(workload.batch * workload.dim);
  std::vector<double> micros;
  const Clock::time_point begin = Clock::now();
  do {
    EMBER_RETURN_IF_ERROR(CheckNotStopped());
    source.Draw(ids);
    const Clock::time_point start = Clock::now();
    EMBER_RETURN_IF_ERROR(peer.Pull(ids, weights));
    micros.push_back(SecondsSince(start) * 1e6);
  } while (SecondsSince(begin) < seconds);
  std::ranges::sort(micros);
  return Figures{{"p50_us", micros[micros.size() / 2]}, {"p99_us", micros[micros.size() * 99 / 100]}};
}

absl::StatusOr<Figures> MeasureStepsAndMemory(Peer& peer, const Workload& workload, IdSource& source, double seconds) {
  EMBER_ASSIGN_OR_RETURN(Figures figures, MeasureSteps(peer, workload, source, seconds));
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kilobytes = 0; word == "VmHWM:" && status >> kilobytes) {
      figures.emplace_back("peak_rss_mb", kilobytes / 1024);
      return figures;
    }
  }
  return absl::NotFoundError("the peak resident memory cannot be read");
}

}  // namespace emberps::peers
