#include "tools/ps_bench/server_meter.h"

#include <algorithm>
#include <filesystem>

#include "common/status.h"

namespace emberps {
namespace {

// Unlike the server's own figure, this has the files that are still being written.
uint64_t FolderBytes(const std::filesystem::path& folder) {
  uint64_t total = 0;
  std::error_code gone;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, gone)) {
    if (const uint64_t bytes = entry.file_size(gone); !gone) total += bytes;
  }
  return total;
}

}  // namespace

absl::Status ServerMeter::Start() {
  EMBER_ASSIGN_OR_RETURN(before_, AskStatus(testbed_.servers()));
  EMBER_ASSIGN_OR_RETURN(cpu_before_, testbed_.CpuSeconds());
  watching_disk_.emplace(Milliseconds(0), [this] {
    most_disk_bytes_ = std::max<uint64_t>(most_disk_bytes_, FolderBytes(testbed_.store_folder()));
    return Milliseconds(200);
  });
  return absl::OkStatus();
}

absl::Status ServerMeter::AddFigures(double ids, Figures& figures) {
  watching_disk_.reset();
  EMBER_ASSIGN_OR_RETURN(const double cpu, testbed_.CpuSeconds());
  EMBER_ASSIGN_OR_RETURN(const double peak, testbed_.PeakRssMb());
  EMBER_ASSIGN_OR_RETURN(const v1::ServerStatus status, AskStatus(testbed_.servers()));
  const v1::CacheStatus& cache = status.cache();
  const auto number = [](uint64_t value) { return static_cast<double>(value); };
  const double misses = number(cache.misses() - before_.cache().misses());
  figures.insert(figures.end(),
                 {{"ids", ids},
                  {"server_cpu_us_per_id", (cpu - cpu_before_) / ids * 1e6},
                  {"server_peak_rss_mb", peak},
                  {"cache_mb", number(cache.capacity_bytes() >> 20)},
                  {"cached_bytes_per_row", number(cache.used_bytes()) / number(cache.rows())},
                  {"miss_share", misses / (misses + number(cache.hits() - before_.cache().hits()))},
                  {"misses_per_id", misses / ids},
                  {"index_mb", number(status.store().index_bytes() >> 20)},
                  {"wanted_index_mb", number(status.store().wanted_index_bytes() >> 20)},
                  {"written_rows", number(status.store().written_rows() - before_.store().written_rows())},
                  {"written_bytes", number(status.store().written_bytes() - before_.store().written_bytes())},
                  {"peak_disk_bytes_per_row", number(most_disk_bytes_) / number(testbed_.workload().rows)}});
  return absl::OkStatus();
}

}  // namespace emberps
