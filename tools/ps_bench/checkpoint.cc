// How fast checkpoints are written and read, and what a save costs training.
#include <future>

#include "common/deadline.h"
#include "common/status.h"
#include "tools/ps_bench/benchmarks.h"

namespace emberps {
namespace {

absl::Status ChangeOnePercent(Testbed& testbed) {
  Testbed::Client& client = testbed.clients().front();
  std::vector<uint64_t> ids;
  for (uint64_t row = 0; row < testbed.workload().rows; row += 100) ids.push_back(IdSource::IdOf(row));
  EMBER_RETURN_IF_ERROR(client.trainer.Push(client.table, ids, std::vector<float>(ids.size() * client.table.dim(), 1)));
  EMBER_RETURN_IF_ERROR(client.trainer.Step());
  return client.worker.Flush();
}

}  // namespace

absl::StatusOr<Figures> BenchCheckpoint(Testbed& testbed) {
  const Workload& workload = testbed.workload();
  // A job of its own, so that the clients train on during its saves.
  EMBER_ASSIGN_OR_RETURN(Worker saver, Worker::Connect({.servers = {testbed.servers()},
                                                        .rank = 0,
                                                        .world_size = 1,
                                                        .job_id = "saver",
                                                        .strategy = Strategy::Async()}));
  const auto rows = static_cast<double>(workload.rows);
  Clock::time_point start = Clock::now();
  EMBER_RETURN_IF_ERROR(saver.Save("full"));
  const double save_rate = rows / SecondsSince(start);

  EMBER_RETURN_IF_ERROR(ChangeOnePercent(testbed));
  EMBER_RETURN_IF_ERROR(saver.Save("increment", {.incremental = true}));
  EMBER_ASSIGN_OR_RETURN(const std::vector<Checkpoint> saved, saver.Checkpoints());

  EMBER_ASSIGN_OR_RETURN(const StepRates before, RunSteps(testbed, workload.seconds));
  start = Clock::now();
  auto saving = std::async(std::launch::async, [&] { return saver.Save("busy"); });
  EMBER_ASSIGN_OR_RETURN(const StepRates during, RunSteps(testbed, [&] {
                           return saving.wait_for(Milliseconds(0)) == std::future_status::timeout;
                         }));
  EMBER_RETURN_IF_ERROR(saving.get());
  const double busy_save_seconds = SecondsSince(start);
  EMBER_ASSIGN_OR_RETURN(const StepRates after, RunSteps(testbed, workload.seconds));

  EMBER_RETURN_IF_ERROR(testbed.AwaitQuiet());
  start = Clock::now();
  EMBER_RETURN_IF_ERROR(saver.Restore("full").status());
  const double restore_rate = rows / SecondsSince(start);
  EMBER_ASSIGN_OR_RETURN(const double peak, testbed.PeakRssMb());
  return Figures{
      {"save_rows_per_s", save_rate},
      {"restore_rows_per_s", restore_rate},
      {"increment_share", static_cast<double>(saved.back().bytes) / static_cast<double>(saved.front().bytes)},
      {"step_rows_per_s", (before.step + after.step) / 2},
      {"step_share_during_save", 2 * during.step / (before.step + after.step)},
      {"save_s_during_steps", busy_save_seconds},
      {"server_peak_rss_mb", peak}};
}

}  // namespace emberps
