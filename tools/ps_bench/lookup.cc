// Lookups for inference, plain and pooled.
#include <future>
#include <numeric>

#include "absl/flags/flag.h"
#include "common/deadline.h"
#include "common/math/vector_ops.h"
#include "common/status.h"
#include "tools/ps_bench/benchmarks.h"

ABSL_FLAG(int64_t, lookup_batch, 0, "lookup: look up this many ids at a time, while the clients take standard steps.");
ABSL_FLAG(int64_t, bag, 50, "pooling: ids in a bag.");

namespace emberps {
namespace {

// The seconds that each call takes.
absl::StatusOr<std::vector<double>> TimeLookups(const Testbed& testbed, const std::string& name, size_t batch,
                                                int seed) {
  const Workload& workload = testbed.workload();
  EMBER_ASSIGN_OR_RETURN(Worker reader, Worker::Connect({.servers = {testbed.servers()}, .read_only = true}));
  EMBER_ASSIGN_OR_RETURN(const SparseTable table, reader.OpenSparse(name));
  IdSource source(workload.rows / workload.tables, workload.zipf, std::random_device()() + seed);
  std::vector<uint64_t> ids(batch);
  std::vector<float> rows(batch * workload.dim);
  std::vector<double> times;
  for (const Clock::time_point begin = Clock::now(); times.empty() || SecondsSince(begin) < workload.seconds;) {
    source.Draw(ids);
    const Clock::time_point start = Clock::now();
    EMBER_RETURN_IF_ERROR(table.Lookup(ids, rows));
    times.push_back(SecondsSince(start));
  }
  return times;
}

}  // namespace

absl::StatusOr<Figures> BenchLookup(Testbed& testbed) {
  const int64_t under_load = absl::GetFlag(FLAGS_lookup_batch);
  if (under_load < 0 || under_load > 1 << 20 || under_load * testbed.workload().dim > 1 << 28)
    return absl::InvalidArgumentError("--lookup_batch must be from 0 to 2^20, and hold at most 2^28 floats");
  const size_t batch = under_load > 0 ? under_load : testbed.workload().batch;
  std::vector<std::future<absl::StatusOr<std::vector<double>>>> readers(under_load > 0 ? 1
                                                                                       : testbed.workload().clients);
  for (size_t i = 0; i < readers.size(); ++i) {
    readers[i] = std::async(std::launch::async, TimeLookups, std::cref(testbed), testbed.clients().front().table.name(),
                            batch, i);
  }
  Figures figures;
  if (under_load > 0) {
    EMBER_ASSIGN_OR_RETURN(const StepRates rates, RunSteps(testbed, testbed.workload().seconds));
    figures.emplace_back("step_rows_per_s", rates.step);
  }
  double rate = 0;
  std::vector<double> all;
  for (auto& reader : readers) {
    EMBER_ASSIGN_OR_RETURN(const std::vector<double> times, reader.get());
    rate += static_cast<double>(batch * times.size()) / std::reduce(times.begin(), times.end());
    all.insert(all.end(), times.begin(), times.end());
  }
  figures.insert(figures.begin(),
                 {{"rows_per_s", rate}, {"p50_us", Quantile(all, 0.5) * 1e6}, {"p99_us", Quantile(all, 0.99) * 1e6}});
  return figures;
}

absl::StatusOr<Figures> BenchPooling(Testbed& testbed) {
  const Workload& workload = testbed.workload();
  const auto bag = static_cast<size_t>(absl::GetFlag(FLAGS_bag));
  if (bag < 1 || bag > workload.batch) return absl::InvalidArgumentError("--bag must be from 1 to --batch");
  Testbed::Client& client = testbed.clients().front();
  std::vector<uint64_t> offsets(workload.batch / bag);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * bag;
  std::vector<uint64_t> ids(offsets.size() * bag);
  std::vector<float> rows(ids.size() * workload.dim);
  std::vector<float> sums(offsets.size() * workload.dim);
  const SparseLookup pooled{
      .table = client.table, .ids = ids, .rows = sums, .pooling = Pooling::kSum, .offsets = offsets};
  double on_server = 0;
  double in_client = 0;
  double count = 0;
  for (; on_server + in_client < workload.seconds; count += static_cast<double>(ids.size())) {
    client.ids.Draw(ids);
    Clock::time_point start = Clock::now();
    EMBER_RETURN_IF_ERROR(client.worker.Lookup({&pooled, 1}));
    on_server += SecondsSince(start);

    client.ids.Draw(ids);
    start = Clock::now();
    EMBER_RETURN_IF_ERROR(client.table.Lookup(ids, rows));
    std::ranges::fill(sums, 0);
    for (size_t i = 0; i < offsets.size(); ++i) {
      AddRows({&sums[i * workload.dim], workload.dim}, {&rows[offsets[i] * workload.dim], bag * workload.dim});
    }
    in_client += SecondsSince(start);
  }
  return Figures{{"pooled_ids_per_s", count / on_server}, {"fetched_ids_per_s", count / in_client}};
}

}  // namespace emberps
