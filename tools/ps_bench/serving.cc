// How fresh a follower is, and what switching checkpoints does to lookups.
#include <future>
#include <thread>

#include "absl/flags/flag.h"
#include "common/deadline.h"
#include "common/status.h"
#include "tools/ps_bench/benchmarks.h"

ABSL_FLAG(int, switches, 50, "switch: how many.");

namespace emberps {
namespace {

// Pushes at a steady rate until `stop`, and returns the rate reached.
absl::StatusOr<double> PushSteadily(Testbed& testbed, double rows_per_s, const std::atomic<bool>& stop) {
  Testbed::Client& client = testbed.clients().front();
  std::vector<uint64_t> ids(testbed.workload().batch);
  const std::vector<float> gradients(ids.size() * client.table.dim(), 0.01F);
  const Clock::time_point start = Clock::now();
  double rows = 0;
  for (; !stop; rows += static_cast<double>(ids.size())) {
    client.ids.Draw(ids);
    std::this_thread::sleep_until(start + std::chrono::duration<double>(rows / rows_per_s));
    EMBER_RETURN_IF_ERROR(client.trainer.Push(client.table, ids, gradients));
    EMBER_RETURN_IF_ERROR(client.trainer.Step());
  }
  EMBER_RETURN_IF_ERROR(client.worker.Flush());
  return rows / SecondsSince(start);
}

// Assigns changing values to one row, and times each from before it is sent until the follower shows it.
absl::StatusOr<std::vector<double>> TimeUpdates(const SparseTable& source, const SparseTable& copy, double seconds) {
  const std::vector<uint64_t> id = {0};
  std::vector<float> row(source.dim());
  std::vector<double> delays;
  float value = 0;
  for (const Clock::time_point begin = Clock::now(); delays.empty() || SecondsSince(begin) < seconds;) {
    const Clock::time_point start = Clock::now();
    // bf16 holds whole numbers exactly only up to 256.
    value = value < 256 ? value + 1 : 1;
    EMBER_RETURN_IF_ERROR(source.Assign(id, std::vector<float>(row.size(), value)));
    for (row[0] = 0; row[0] != value; std::this_thread::sleep_for(Milliseconds(1))) {
      if (SecondsSince(start) > 600) return absl::DeadlineExceededError("the follower has not caught up in 10 minutes");
      EMBER_RETURN_IF_ERROR(copy.Lookup(id, row));
    }
    delays.push_back(SecondsSince(start));
    // So that slow moments have their share of the samples.
    for (double missed = delays.back() - 0.02; missed > 0; missed -= 0.02) delays.push_back(missed);
    std::this_thread::sleep_until(start + Milliseconds(20));
  }
  return delays;
}

}  // namespace

absl::StatusOr<Figures> BenchFollow(Testbed& testbed) {
  EMBER_ASSIGN_OR_RETURN(const StepRates peak, RunSteps(testbed, 2));
  const Clock::time_point start = Clock::now();
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<ServerProcess> follower,
                         testbed.StartBeside({"--follow", testbed.servers()}));
  const double copy_seconds = SecondsSince(start);
  const std::string& name = testbed.clients().front().table.name();
  EMBER_ASSIGN_OR_RETURN(
      Worker writer, Worker::Connect({.servers = {testbed.servers()}, .rank = 0, .world_size = 1, .job_id = "probe"}));
  EMBER_ASSIGN_OR_RETURN(Worker reader, Worker::Connect({.servers = {follower->address()}, .read_only = true}));
  EMBER_ASSIGN_OR_RETURN(const SparseTable source, writer.OpenSparse(name));
  EMBER_ASSIGN_OR_RETURN(const SparseTable copy, reader.OpenSparse(name));
  // Until it has filled its cache.
  for (uint64_t rows = UINT64_MAX;; std::this_thread::sleep_for(Milliseconds(500))) {
    EMBER_ASSIGN_OR_RETURN(const v1::ServerStatus status, AskStatus(follower->address()));
    if (std::exchange(rows, status.cache().rows()) == status.cache().rows()) break;
  }

  std::atomic<bool> stop = false;
  auto pushing = std::async(std::launch::async, PushSteadily, std::ref(testbed), peak.push / 4, std::cref(stop));
  const absl::StatusOr<std::vector<double>> delays = TimeUpdates(source, copy, testbed.workload().seconds);
  stop = true;
  EMBER_ASSIGN_OR_RETURN(const double rate, pushing.get());
  EMBER_RETURN_IF_ERROR(delays.status());
  return Figures{{"delay_p50_ms", Quantile(*delays, 0.5) * 1000},
                 {"delay_p99_ms", Quantile(*delays, 0.99) * 1000},
                 {"push_rows_per_s", rate},
                 {"peak_push_rows_per_s", peak.push},
                 {"copy_s", copy_seconds}};
}

absl::StatusOr<Figures> BenchSwitch(Testbed& testbed) {
  // One more than a server keeps, so that every switch loads.
  constexpr int kCheckpoints = 3;
  const int switches = absl::GetFlag(FLAGS_switches);
  if (switches < 2) return absl::InvalidArgumentError("--switches must be at least 2");
  Testbed::Client& client = testbed.clients().front();
  for (int i = 0; i < kCheckpoints; ++i) EMBER_RETURN_IF_ERROR(client.worker.Save(absl::StrCat(i)));
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<ServerProcess> server, testbed.StartBeside({"--serve", "0"}));
  EMBER_ASSIGN_OR_RETURN(Worker reader, Worker::Connect({.servers = {server->address()}, .read_only = true}));
  EMBER_ASSIGN_OR_RETURN(Worker switcher, Worker::Connect({.servers = {server->address()}, .read_only = true}));
  EMBER_ASSIGN_OR_RETURN(const SparseTable table, reader.OpenSparse(client.table.name()));
  std::vector<double> times;
  double failed = 0;
  std::jthread looking([&](const std::stop_token& stop) {
    std::vector<uint64_t> ids(testbed.workload().batch);
    std::vector<float> rows(ids.size() * table.dim());
    do {
      client.ids.Draw(ids);
      const Clock::time_point start = Clock::now();
      if (!table.Lookup(ids, rows).ok()) ++failed;
      times.push_back(SecondsSince(start));
    } while (!stop.stop_requested());
  });
  std::vector<double> memory;
  const Clock::time_point start = Clock::now();
  for (int i = 1; i <= switches; ++i) {
    EMBER_RETURN_IF_ERROR(switcher.Serve(absl::StrCat(i % kCheckpoints)));
    EMBER_ASSIGN_OR_RETURN(memory.emplace_back(), MemoryMb(server->pid(), "VmRSS:"));
  }
  looking = {};
  const auto middle = memory.begin() + switches / 2;
  return Figures{{"failed_lookups", failed},
                 {"lookups", static_cast<double>(times.size())},
                 {"p99_us", Quantile(times, 0.99) * 1e6},
                 {"switch_s", SecondsSince(start) / switches},
                 {"first_half_rss_mb", *std::max_element(memory.begin(), middle)},
                 {"second_half_rss_mb", *std::max_element(middle, memory.end())}};
}

}  // namespace emberps
