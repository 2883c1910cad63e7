// How long a server takes to start, after a crash and after a clean stop.
#include "common/deadline.h"
#include "common/status.h"
#include "tools/ps_bench/benchmarks.h"

namespace emberps {

absl::StatusOr<Figures> BenchRecovery(Testbed& testbed) {
  const Workload& workload = testbed.workload();
  EMBER_ASSIGN_OR_RETURN(const StepRates rates, RunSteps(testbed, workload.seconds));
  testbed.server().Kill();
  // Write-back may have come in between, so what is replayed is told from the journal's size.
  double journal_bytes = 0;
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator(testbed.folder() / "data/state/journal", error)) {
    journal_bytes += static_cast<double>(file.file_size(error));
  }
  if (error) return absl::UnavailableError("cannot measure the journal: " + error.message());
  const double replayed_rows = journal_bytes / static_cast<double>(sizeof(uint64_t) + workload.dim * sizeof(float));
  EMBER_ASSIGN_OR_RETURN(const double crash_start, testbed.Restart());
  EMBER_RETURN_IF_ERROR(testbed.server().Stop(absl::Minutes(10)));
  EMBER_ASSIGN_OR_RETURN(const double clean_start, testbed.Restart());
  return Figures{{"clean_start_s", clean_start},   {"push_rows_per_s", rates.push},
                 {"step_rows_per_s", rates.step},  {"replay_rows_per_s", replayed_rows / crash_start},
                 {"replayed_rows", replayed_rows}, {"crash_start_s", crash_start}};
}

}  // namespace emberps
