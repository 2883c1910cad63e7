// The standard step, and pushes of new ids.
#include <fcntl.h>

#include <future>

#include "absl/flags/flag.h"
#include "absl/functional/function_ref.h"
#include "common/background_task.h"
#include "common/file_descriptor.h"
#include "common/status.h"
#include "tools/ps_bench/benchmarks.h"
#include "tools/ps_bench/server_meter.h"

ABSL_FLAG(bool, drop_page_cache, false, "step: ten times a second, drop RocksDB's files from the page cache.");
ABSL_FLAG(int64_t, from_row, 0, "growth: measure from this row on.");
ABSL_FLAG(bool, settle, false, "step: afterwards restart the server, and measure its files once they are at rest.");

namespace emberps {
namespace {

absl::StatusOr<StepRates> RunClient(Testbed::Client& client, const Workload& workload,
                                    absl::FunctionRef<void(std::span<uint64_t>)> draw,
                                    const std::function<bool()>& go_on) {
  const size_t count = workload.batch / workload.tables;
  std::vector<uint64_t> ids(count * workload.tables);
  std::vector<float> rows(ids.size() * workload.dim);
  const std::vector<float> gradients(count * workload.dim, 0.01F);
  std::vector<float> dense(workload.dense);
  const std::vector<float> dense_gradients(workload.dense, 0.01F);
  std::vector<SparseRead> reads;
  for (const SparseTable& table : client.tables) {
    reads.push_back({table, std::span(ids).subspan(reads.size() * count, count),
                     std::span(rows).subspan(reads.size() * gradients.size(), gradients.size())});
  }
  StepRates rates;
  double pulling = 0;
  double stepping = 0;
  do {
    draw(ids);
    const Clock::time_point start = Clock::now();
    if (workload.pulls) EMBER_RETURN_IF_ERROR(client.trainer.Pull(reads));
    if (client.dense) EMBER_RETURN_IF_ERROR(client.trainer.Pull(*client.dense, dense));
    pulling += SecondsSince(start);
    for (const SparseRead& read : reads) EMBER_RETURN_IF_ERROR(client.trainer.Push(read.table, read.ids, gradients));
    if (client.dense) EMBER_RETURN_IF_ERROR(client.trainer.Push(*client.dense, dense_gradients));
    EMBER_RETURN_IF_ERROR(client.trainer.Step());
    EMBER_RETURN_IF_ERROR(client.worker.Flush());
    const double seconds = SecondsSince(start);
    stepping += seconds;
    rates.slowest_step_s = std::max(rates.slowest_step_s, seconds);
    rates.rows += static_cast<double>(ids.size());
  } while (go_on());
  rates.step = rates.rows / stepping;
  rates.pull = rates.rows / pulling;
  rates.push = rates.rows / (stepping - pulling);
  return rates;
}

void DropFromPageCache(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, ignored)) {
    const FileDescriptor file(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
    if (file.valid()) posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

absl::StatusOr<double> SettledBytesPerRow(Testbed& testbed) {
  EMBER_RETURN_IF_ERROR(testbed.server().Stop(absl::Minutes(10)));
  EMBER_RETURN_IF_ERROR(testbed.Restart().status());
  // Longer than a server waits before it counts itself idle.
  EMBER_RETURN_IF_ERROR(testbed.AwaitQuiet(Milliseconds(8000)));
  EMBER_ASSIGN_OR_RETURN(const v1::ServerStatus settled, AskStatus(testbed.servers()));
  return static_cast<double>(settled.store_bytes()) / static_cast<double>(testbed.workload().rows);
}

}  // namespace

absl::StatusOr<StepRates> RunSteps(Testbed& testbed, const std::function<bool()>& go_on) {
  const Clock::time_point start = Clock::now();
  std::vector<std::future<absl::StatusOr<StepRates>>> running;
  for (Testbed::Client& client : testbed.clients()) {
    running.push_back(std::async(std::launch::async, [&] {
      return RunClient(client, testbed.workload(), [&](std::span<uint64_t> ids) { client.ids.Draw(ids); }, go_on);
    }));
  }
  StepRates total;
  for (auto& result : running) {
    EMBER_ASSIGN_OR_RETURN(const StepRates rates, result.get());
    total.step += rates.step;
    total.pull += rates.pull;
    total.push += rates.push;
    total.rows += rates.rows;
    total.slowest_step_s = std::max(total.slowest_step_s, rates.slowest_step_s);
  }
  // While one of several draws its ids, the others have the server to themselves, so that time cannot be left out.
  if (running.size() > 1) total.step = total.rows / SecondsSince(start);
  return total;
}

absl::StatusOr<StepRates> RunSteps(Testbed& testbed, double seconds) {
  return RunSteps(testbed, [seconds, start = Clock::now()] { return SecondsSince(start) < seconds; });
}

absl::StatusOr<Figures> BenchStep(Testbed& testbed) {
  std::optional<BackgroundTask> dropping;
  std::optional<ServerMeter> meter;
  if (testbed.owns_server()) EMBER_RETURN_IF_ERROR(meter.emplace(testbed).Start());
  if (testbed.owns_server() && absl::GetFlag(FLAGS_drop_page_cache)) {
    const auto drop = [rows = testbed.store_folder()] {
      DropFromPageCache(rows);
      return Milliseconds(100);
    };
    dropping.emplace(drop(), drop);
  }
  EMBER_ASSIGN_OR_RETURN(const StepRates rates, RunSteps(testbed, testbed.workload().seconds));
  dropping.reset();
  Figures figures = {{"step_rows_per_s", rates.step},
                     {"pull_rows_per_s", rates.pull},
                     {"push_rows_per_s", rates.push},
                     {"slowest_step_ms", rates.slowest_step_s * 1000}};
  if (meter) EMBER_RETURN_IF_ERROR(meter->AddFigures(rates.rows, figures));
  if (absl::GetFlag(FLAGS_settle)) {
    EMBER_ASSIGN_OR_RETURN(const double settled, SettledBytesPerRow(testbed));
    figures.emplace_back("disk_bytes_per_row", settled);
  }
  return figures;
}

absl::StatusOr<Figures> BenchGrowth(Testbed& testbed) {
  const Workload& workload = testbed.workload();
  const int64_t unmeasured = absl::GetFlag(FLAGS_from_row);
  if (unmeasured < 0 || static_cast<uint64_t>(unmeasured) + workload.batch >= workload.rows) {
    return absl::InvalidArgumentError("--from_row must be from 0 to a --batch below --rows");
  }
  Testbed::Client& client = testbed.clients().front();
  uint64_t row = 0;
  const auto grow_to = [&](uint64_t rows) {
    const auto new_ids = [&](std::span<uint64_t> ids) {
      for (uint64_t& id : ids) id = IdSource::IdOf(row++);
    };
    return RunClient(client, workload, new_ids, [&] { return row < rows; });
  };
  if (unmeasured > 0) EMBER_RETURN_IF_ERROR(grow_to(unmeasured).status());
  ServerMeter meter(testbed);
  EMBER_RETURN_IF_ERROR(meter.Start());
  EMBER_ASSIGN_OR_RETURN(const StepRates rates, grow_to(workload.rows));
  Figures figures = {{"step_rows_per_s", rates.step}, {"slowest_step_ms", rates.slowest_step_s * 1000}};
  EMBER_RETURN_IF_ERROR(meter.AddFigures(rates.rows, figures));
  return figures;
}

absl::StatusOr<Figures> BenchInsert(Testbed& testbed) {
  const Workload& workload = testbed.workload();
  Testbed::Client& client = testbed.clients().front();
  std::vector<uint64_t> ids(workload.batch);
  const std::vector<float> gradients(ids.size() * workload.dim, 0.01F);
  const auto push = [&](double& seconds) -> absl::Status {
    const Clock::time_point start = Clock::now();
    EMBER_RETURN_IF_ERROR(client.trainer.Push(client.table, ids, gradients));
    EMBER_RETURN_IF_ERROR(client.trainer.Step());
    EMBER_RETURN_IF_ERROR(client.worker.Flush());
    seconds += SecondsSince(start);
    return absl::OkStatus();
  };
  // The table grows from nothing, and batches of new and of stored ids take turns.
  double inserting = 0;
  double updating = 0;
  uint64_t rows = 0;
  while (rows < workload.rows) {
    for (uint64_t& id : ids) id = IdSource::IdOf(rows++);
    EMBER_RETURN_IF_ERROR(push(inserting));
    IdSource(rows, 0, rows).Draw(ids);
    EMBER_RETURN_IF_ERROR(push(updating));
  }
  return Figures{{"insert_rows_per_s", static_cast<double>(rows) / inserting},
                 {"update_rows_per_s", static_cast<double>(rows) / updating}};
}

}  // namespace emberps
