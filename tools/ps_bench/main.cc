#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <map>
#include <set>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/value_type_names.h"
#include "config/command_line.h"
#include "tools/ps_bench/benchmarks.h"
#include "tools/support/report.h"

ABSL_FLAG(int64_t, rows, 10'000'000, "Rows in the table.");
ABSL_FLAG(int64_t, dim, 16, "Weights in a row.");
ABSL_FLAG(int64_t, batch, 16'384, "Ids in a step.");
ABSL_FLAG(double, seconds, 3, "How long to measure.");
ABSL_FLAG(int, clients, 1, "Clients that run at once, each on a connection of its own.");
ABSL_FLAG(double, zipf, 0, "Draw ids by Zipf's law with this exponent, above 1. With 0 they are uniform.");
ABSL_FLAG(int64_t, cache_mb, 0, "The server's cache. With 0 it holds the whole table.");
ABSL_FLAG(std::string, durability, "journal", "The server's durability.");
ABSL_FLAG(std::vector<std::string>, servers, {}, "Use a table on these running servers, and drop it afterwards.");
ABSL_FLAG(int64_t, tables, 1, "Divide the rows, and each step's batch, among this many tables.");
ABSL_FLAG(int64_t, dense, 0, "Values of a dense table that each step pulls and pushes too.");
ABSL_FLAG(std::string, value_type, "fp32", "Of the stored weights: fp32, fp16 or bf16.");
ABSL_FLAG(bool, pull, true, "standby: whether a step pulls before it pushes.");
ABSL_FLAG(double, warmup_seconds, 0, "Take standard steps for so long before measuring.");
ABSL_FLAG(int, rounds, 0,
          "step, lookup and pooling: print \"ready\", then measure this often, once for each line of input, which may "
          "set --batch, --seconds and --zipf anew.");
ABSL_FLAG(bool, json, false, "Print one JSON object.");

namespace emberps {
namespace {

constexpr absl::string_view kUsage = R"(Usage: ps_bench BENCHMARK [flags]

Starts a ps_server in a temporary folder, fills an Adagrad table, and measures through the worker library.

  step        Pull a batch, push its gradients, and wait until they are applied.
  lookup      Look a batch up, one call after another.
  pooling     Sums of bags on the server, against fetching the rows and summing them here.
  insert      Pushes of new ids, against pushes of stored ones.
  growth      Steps whose ids are all new, until the table has --rows.
  recovery    The start of a server after a crash that follows those steps, and after a clean stop.
  checkpoint  Saves, full and incremental, idle and during those steps, and a restore.
  follow      How soon a follower shows an update, at a quarter of the peak rate of pushes.
  switch      Lookups and memory while a server under --serve goes from checkpoint to checkpoint.
  expiry      Rows and disk use while --rows pushes, mostly of new ids, arrive over --seconds.
  standby     CPU and speed of steps on a primary with a standby, in turns with a lone server. It needs etcd.
  failover    The slowest step of such a pair from a --fault until both members are in sync again.
  steadiness  False failovers of such a pair during --seconds of steps.
  rescale     From 2 shards to 3: idle against a save and a restore, and after --seconds of steps that go on.
  modes       Instead, whole ps_train jobs on two servers: each mode's speed, traffic and score.)";

struct Benchmark {
  absl::StatusOr<Figures> (*run)(Testbed&);
  // The flags that it honours besides kTestbedFlags. Only one that leaves the table and the server as they were can
  // take --rounds and --servers.
  absl::string_view flags;
  bool filled = true;
};

constexpr absl::string_view kTestbedFlags = "json rows dim batch value_type cache_mb durability";
constexpr absl::string_view kModesFlags = "json train_flags modes workers delay_ms runs";
constexpr std::array kOwnServerFlags = {"cache_mb", "durability", "drop_page_cache", "settle"};

bool IsChanged(const absl::CommandLineFlag& flag) { return flag.CurrentValue() != flag.DefaultValue(); }

// A flag that was ignored would put figures under a workload that they are not of.
absl::Status CheckFlagsApply(const std::string& benchmark, absl::string_view honoured) {
  const std::set<absl::string_view> names = absl::StrSplit(honoured, ' ');
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (IsChanged(*flag) && !names.contains(name))
      return absl::InvalidArgumentError(absl::StrCat(benchmark, " does not take --", name));
  }
  if (absl::GetFlag(FLAGS_servers).empty()) return absl::OkStatus();
  for (const char* name : kOwnServerFlags) {
    if (IsChanged(*absl::FindCommandLineFlag(name)))
      return absl::InvalidArgumentError(absl::StrCat("--", name, " is for ps_bench's own server, not for --servers"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Workload> WorkloadOfFlags(const std::string& name, const Benchmark& benchmark) {
  EMBER_RETURN_IF_ERROR(CheckFlagsApply(name, absl::StrCat(kTestbedFlags, " ", benchmark.flags)));
  const auto check = [](bool holds, absl::string_view rule) {
    return holds ? absl::OkStatus() : absl::InvalidArgumentError(rule);
  };
  const int64_t rows = absl::GetFlag(FLAGS_rows);
  const int64_t dim = absl::GetFlag(FLAGS_dim);
  const int64_t batch = absl::GetFlag(FLAGS_batch);
  Workload workload{.rows = static_cast<uint64_t>(rows),
                    .dim = static_cast<size_t>(dim),
                    .batch = static_cast<size_t>(batch),
                    .seconds = absl::GetFlag(FLAGS_seconds),
                    .clients = absl::GetFlag(FLAGS_clients),
                    .zipf = absl::GetFlag(FLAGS_zipf),
                    .cache_mb = absl::GetFlag(FLAGS_cache_mb),
                    .durability = absl::GetFlag(FLAGS_durability),
                    .servers = absl::StrJoin(absl::GetFlag(FLAGS_servers), ","),
                    .tables = static_cast<size_t>(absl::GetFlag(FLAGS_tables)),
                    .dense = static_cast<size_t>(absl::GetFlag(FLAGS_dense)),
                    .filled = benchmark.filled,
                    .pulls = absl::GetFlag(FLAGS_pull)};
  EMBER_RETURN_IF_ERROR(check(rows >= 1 && rows <= int64_t{1} << 40, "--rows must be from 1 to 2^40"));
  EMBER_RETURN_IF_ERROR(check(dim >= 1 && workload.dim <= kMaxDim, absl::StrCat("--dim must be from 1 to ", kMaxDim)));
  EMBER_RETURN_IF_ERROR(check(batch >= 1 && batch <= (1 << 28) / dim, "--batch must hold from 1 id to 2^28 floats"));
  EMBER_RETURN_IF_ERROR(
      check(workload.seconds > 0 && workload.seconds <= 86'400, "--seconds must be above 0 and at most a day"));
  EMBER_RETURN_IF_ERROR(check(workload.clients >= 1 && workload.clients <= 1024, "--clients must be from 1 to 1024"));
  EMBER_RETURN_IF_ERROR(
      check(workload.zipf == 0 || (workload.zipf > 1 && workload.zipf <= 10), "--zipf must be above 1 and at most 10"));
  EMBER_RETURN_IF_ERROR(check(workload.cache_mb >= 0, "--cache_mb must not be negative"));
  EMBER_RETURN_IF_ERROR(check(workload.tables >= 1 && workload.tables <= std::min<uint64_t>(rows, batch),
                              "--tables must be from 1 to --rows and --batch"));
  EMBER_RETURN_IF_ERROR(check(workload.tables < kMaxTables, absl::StrCat("--tables must be below ", kMaxTables)));
  EMBER_RETURN_IF_ERROR(
      check(workload.zipf == 0 || workload.rows / workload.tables > 1, "--zipf needs at least 2 rows a table"));
  EMBER_RETURN_IF_ERROR(check(workload.dense <= 1 << 28, "--dense must be from 0 to 2^28"));
  EMBER_RETURN_IF_ERROR(check(workload.clients * (workload.batch * workload.dim + workload.dense) <= 1 << 30,
                              "the steps of all --clients must together hold at most 2^30 floats"));
  const double warmup = absl::GetFlag(FLAGS_warmup_seconds);
  EMBER_RETURN_IF_ERROR(check(warmup >= 0 && warmup <= 86'400, "--warmup_seconds must be from 0 to a day"));
  EMBER_RETURN_IF_ERROR(check(absl::GetFlag(FLAGS_rounds) >= 0, "--rounds must not be negative"));
  EMBER_RETURN_IF_ERROR(check(workload.durability != "periodic" || (name != "follow" && name != "recovery"),
                              name + " needs a journal, which --durability periodic does not keep"));
  EMBER_RETURN_IF_ERROR(
      check(name != "expiry" || rows >= 4 * batch, "expiry needs --rows of at least 4 times --batch"));
  const auto type = FindValueType<ValueType>(absl::GetFlag(FLAGS_value_type), kFloatTypeNames);
  if (!type) return absl::InvalidArgumentError("--value_type must be fp32, fp16 or bf16");
  workload.value_type = *type;
  return workload;
}

absl::Status Show(const absl::StatusOr<Figures>& figures) {
  EMBER_RETURN_IF_ERROR(figures.status());
  std::vector<std::pair<std::string, std::string>> fields;
  std::vector<std::vector<std::string>> lines;
  for (const auto& [name, value] : *figures) {
    fields.emplace_back(name, JsonNumber(value >= 100 ? std::round(value) : std::round(value * 1e4) / 1e4));
    lines.push_back({name, fields.back().second});
  }
  std::cout << (absl::GetFlag(FLAGS_json) ? JsonObject(fields) + "\n" : AlignedTable(lines)) << std::flush;
  return absl::OkStatus();
}

absl::Status Run(int argc, char** argv) {
  const std::map<std::string, Benchmark> benchmarks = {
      {"step", {&BenchStep, "seconds warmup_seconds zipf tables dense rounds servers clients drop_page_cache settle"}},
      {"lookup", {&BenchLookup, "seconds warmup_seconds zipf tables dense rounds servers clients lookup_batch"}},
      {"pooling", {&BenchPooling, "seconds warmup_seconds zipf rounds servers bag"}},
      {"insert", {&BenchInsert, "", false}},
      {"growth", {&BenchGrowth, "from_row", false}},
      {"recovery", {&BenchRecovery, "seconds warmup_seconds zipf tables"}},
      {"checkpoint", {&BenchCheckpoint, "seconds warmup_seconds zipf"}},
      {"follow", {&BenchFollow, "seconds warmup_seconds zipf"}},
      {"switch", {&BenchSwitch, "warmup_seconds zipf switches"}},
      {"standby", {&BenchStandby, "zipf tables dense clients turns steps pull"}},
      {"failover", {&BenchFailover, "zipf tables dense clients turns fault"}},
      {"steadiness", {&BenchSteadiness, "seconds zipf tables dense clients"}},
      {"rescale", {&BenchRescale, "seconds zipf tables dense clients turns", false}},
      {"expiry", {&BenchExpiry, "seconds", false}}};
  const std::vector<std::string> words = ParseCommandLine(argc, argv, kUsage);
  if (words == std::vector<std::string>{"modes"}) {
    EMBER_RETURN_IF_ERROR(CheckFlagsApply("modes", kModesFlags));
    return Show(BenchModes());
  }
  if (words.size() != 1 || !benchmarks.contains(words.front()))
    return absl::InvalidArgumentError("name one benchmark; see --help");
  const Benchmark& benchmark = benchmarks.at(words.front());
  EMBER_ASSIGN_OR_RETURN(Workload workload, WorkloadOfFlags(words.front(), benchmark));
  const int rounds = absl::GetFlag(FLAGS_rounds);
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Testbed> testbed, Testbed::Create(workload));
  if (const double seconds = absl::GetFlag(FLAGS_warmup_seconds); seconds > 0)
    EMBER_RETURN_IF_ERROR(RunSteps(*testbed, seconds).status());
  if (rounds == 0) return Show(benchmark.run(*testbed));
  std::cout << "ready" << std::endl;
  std::string line;
  for (int round = 0; round < rounds && std::getline(std::cin, line); ++round) {
    const std::vector<std::string> flags = absl::StrSplit(line, ' ', absl::SkipEmpty());
    ParseCommandLine("ps_bench", flags,
                     {.flags = {"batch", "seconds", "zipf", "drop_page_cache", "settle", "lookup_batch"}});
    EMBER_ASSIGN_OR_RETURN(workload, WorkloadOfFlags(words.front(), benchmark));
    testbed->SetRound(workload.batch, workload.seconds, workload.zipf);
    EMBER_RETURN_IF_ERROR(Show(benchmark.run(*testbed)));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace emberps

int main(int argc, char** argv) { return emberps::ExitCode("ps_bench", emberps::Run(argc, argv)); }
