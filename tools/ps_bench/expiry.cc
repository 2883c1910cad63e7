// Whether a table levels off under an endless stream of new ids.
#include <thread>

#include "common/deadline.h"
#include "common/status.h"
#include "tools/ps_bench/benchmarks.h"

namespace emberps {

absl::StatusOr<Figures> BenchExpiry(Testbed& testbed) {
  constexpr int kQuarters = 4;
  const Workload& workload = testbed.workload();
  Testbed::Client& client = testbed.clients().front();
  SparseSpec spec = client.table.spec();
  spec.name += "-expiring";
  spec.expire_after = std::chrono::seconds(std::max(1, static_cast<int>(workload.seconds / 12)));
  EMBER_ASSIGN_OR_RETURN(const SparseTable table, client.worker.OpenSparse(spec));
  std::vector<uint64_t> ids(workload.batch);
  const std::vector<float> gradients(ids.size() * workload.dim, 0.01F);
  Figures figures;
  uint64_t pushed = 0;
  const Clock::time_point start = Clock::now();
  for (int quarter = 1; quarter <= kQuarters; ++quarter) {
    double most_rows = 0;
    double most_bytes = 0;
    while (pushed < workload.rows * quarter / kQuarters) {
      // One id in ten is of a small set that stays in use.
      for (size_t i = 0; i < ids.size(); ++i, ++pushed) ids[i] = IdSource::IdOf(i % 10 == 0 ? i : ids.size() + pushed);
      EMBER_RETURN_IF_ERROR(client.trainer.Push(table, ids, gradients));
      EMBER_RETURN_IF_ERROR(client.trainer.Step());
      EMBER_ASSIGN_OR_RETURN(const v1::ServerStatus status, AskStatus(testbed.servers()));
      EMBER_ASSIGN_OR_RETURN(const uint64_t rows, table.Size());
      most_rows = std::max(most_rows, static_cast<double>(rows));
      most_bytes = std::max(most_bytes, static_cast<double>(status.store_bytes() + status.journal().bytes()));
      std::this_thread::sleep_until(start + std::chrono::duration<double>(workload.seconds) * pushed / workload.rows);
    }
    figures.emplace_back(absl::StrCat("most_rows_in_quarter_", quarter), most_rows);
    figures.emplace_back(absl::StrCat("most_disk_mb_in_quarter_", quarter), most_bytes / (1 << 20));
  }
  return figures;
}

}  // namespace emberps
