#include <poll.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <map>

#include "absl/flags/flag.h"
#include "common/deadline.h"
#include "common/limits.h"
#include "common/status.h"
#include "config/command_line.h"
#include "tools/ps_peers/measure.h"
#include "tools/ps_peers/stop_signals.h"
#include "tools/support/report.h"

ABSL_FLAG(int64_t, rows, 10'000'000, "Rows in the table.");
ABSL_FLAG(int64_t, dim, 16, "Weights in a row.");
ABSL_FLAG(int64_t, batch, 16'384, "Ids in a step or a lookup.");
ABSL_FLAG(double, seconds, 3, "How long to measure.");
ABSL_FLAG(double, warmup_seconds, 0, "How long to work, once, before measuring.");
ABSL_FLAG(double, zipf, 0, "Draw ids by Zipf's law with this exponent, above 1. With 0 they are uniform.");
ABSL_FLAG(int64_t, cache_mb, 0, "Needed by rocksdb, whose whole memory is 400 MB more. The others ignore it.");
ABSL_FLAG(int, rounds, 0, "Print `ready`, then measure this many times, each after a line on standard input.");

namespace emberps::peers {
namespace {

constexpr absl::string_view kUsage = R"(Usage: ps_peers BASELINE [flags]

Does the work of `ps_bench step` without Ember, and prints one JSON object per measurement.

  floor        A bare socket and a prefetched hash table, with one thread at each end.
  grpc         gRPC calls that carry a step's bytes and do nothing with them.
  grpc_lookup  The latency of such a call with a lookup's bytes.
  redis        A redis-server of its own, with the optimizer in the client.
  rocksdb      RocksDB in this process, in a temporary folder.)";

struct Baseline {
  decltype(&StartFloor) start;
  decltype(&MeasureSteps) measure;
};

absl::StatusOr<Workload> WorkloadOfFlags() {
  const int64_t rows = absl::GetFlag(FLAGS_rows);
  const int64_t dim = absl::GetFlag(FLAGS_dim);
  const int64_t batch = absl::GetFlag(FLAGS_batch);
  const int64_t cache_mb = absl::GetFlag(FLAGS_cache_mb);
  const double seconds = absl::GetFlag(FLAGS_seconds);
  const double warmup = absl::GetFlag(FLAGS_warmup_seconds);
  const double zipf = absl::GetFlag(FLAGS_zipf);
  const std::vector<std::pair<bool, std::string>> rules = {
      {rows >= 1 && rows <= int64_t{1} << 40, "--rows must be from 1 to 2^40"},
      {dim >= 1 && dim <= int64_t{kMaxDim}, absl::StrCat("--dim must be from 1 to ", kMaxDim)},
      {batch >= 1 && batch <= (1 << 28) / std::max<int64_t>(dim, 1), "--batch must hold from 1 id to 2^28 floats"},
      {seconds > 0 && seconds <= 86'400, "--seconds must be above 0 and at most a day"},
      {warmup >= 0 && warmup <= 86'400, "--warmup_seconds must be from 0 to a day"},
      {zipf == 0 || (zipf > 1 && zipf <= 10), "--zipf must be above 1 and at most 10"},
      {cache_mb >= 0 && cache_mb <= 1 << 24, "--cache_mb must be from 0 to 2^24"},
      {absl::GetFlag(FLAGS_rounds) >= 0, "--rounds must not be negative"}};
  for (const auto& [holds, rule] : rules) {
    if (!holds) return absl::InvalidArgumentError(rule);
  }
  return Workload{.rows = static_cast<uint64_t>(rows),
                  .dim = static_cast<size_t>(dim),
                  .batch = static_cast<size_t>(batch),
                  .zipf = zipf,
                  .cache_mb = static_cast<uint64_t>(cache_mb)};
}

// False at the end of the input.
absl::StatusOr<bool> AwaitLine() {
  for (const Deadline deadline = Clock::now() + std::chrono::hours(1); Clock::now() < deadline;) {
    EMBER_RETURN_IF_ERROR(CheckNotStopped());
    if (pollfd input = {.fd = STDIN_FILENO, .events = POLLIN}; poll(&input, 1, /*timeout=*/250) <= 0) continue;
    char byte = 0;
    if (read(STDIN_FILENO, &byte, 1) != 1) return false;
    if (byte == '\n') return true;
  }
  return absl::DeadlineExceededError("no round was asked for in an hour");
}

absl::Status PrintLine(const std::string& line) {
  return std::cout << line << std::endl ? absl::OkStatus() : absl::CancelledError("cannot write to standard output");
}

std::string AsJson(const Figures& figures) {
  std::vector<std::pair<std::string, std::string>> fields;
  for (const auto& [name, value] : figures) {
    fields.emplace_back(name, JsonNumber(value >= 1000 ? std::round(value) : std::round(value * 10) / 10));
  }
  return JsonObject(fields);
}

absl::Status RunRounds(const Baseline& baseline, const Workload& workload) {
  HoldStopSignals();
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Peer> peer, baseline.start(workload));
  IdSource source(workload.rows, workload.zipf, /*seed=*/0);
  if (const double warmup = absl::GetFlag(FLAGS_warmup_seconds); warmup > 0) {
    EMBER_RETURN_IF_ERROR(baseline.measure(*peer, workload, source, warmup).status());
  }
  const double seconds = absl::GetFlag(FLAGS_seconds);
  const int rounds = absl::GetFlag(FLAGS_rounds);
  if (rounds == 0) {
    EMBER_ASSIGN_OR_RETURN(const Figures figures, baseline.measure(*peer, workload, source, seconds));
    return PrintLine(AsJson(figures));
  }
  EMBER_RETURN_IF_ERROR(peer->Settle());
  EMBER_RETURN_IF_ERROR(PrintLine("ready"));
  for (int round = 0; round < rounds; ++round) {
    EMBER_ASSIGN_OR_RETURN(const bool asked, AwaitLine());
    if (!asked) break;
    EMBER_ASSIGN_OR_RETURN(const Figures figures, baseline.measure(*peer, workload, source, seconds));
    EMBER_RETURN_IF_ERROR(peer->Settle());
    EMBER_RETURN_IF_ERROR(PrintLine(AsJson(figures)));
  }
  return absl::OkStatus();
}

absl::Status Run(int argc, char** argv) {
  const std::map<std::string, Baseline> baselines = {{"floor", {&StartFloor, &MeasureSteps}},
                                                     {"grpc", {&StartGrpc, &MeasureSteps}},
                                                     {"grpc_lookup", {&StartGrpc, &MeasureLookups}},
                                                     {"redis", {&StartRedis, &MeasureSteps}},
                                                     {"rocksdb", {&StartRocksDb, &MeasureStepsAndMemory}}};
  const std::vector<std::string> words = ParseCommandLine(argc, argv, kUsage);
  EMBER_ASSIGN_OR_RETURN(const Workload workload, WorkloadOfFlags());
  const std::string command = words.size() == 1 ? words.front() : "";
  if (command == kGrpcServerCommand) return ServeGrpc(workload.dim);
  if (!baselines.contains(command)) return absl::InvalidArgumentError("name one baseline; see --help");
  return RunRounds(baselines.at(command), workload);
}

}  // namespace
}  // namespace emberps::peers

int main(int argc, char** argv) { return emberps::ExitCode("ps_peers", emberps::peers::Run(argc, argv)); }
