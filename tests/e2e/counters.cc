#include "tests/e2e/counters.h"

#include <algorithm>
#include <numeric>

#include "common/random_id.h"
#include "common/status.h"
#include "tests/support/run_program.h"

namespace emberps {
namespace {

constexpr size_t kRowsPerPush = 1500;

Worker Connect(const std::vector<std::string>& servers, const Counters::Settings& settings) {
  Options options{.servers = servers, .job_id = absl::StrCat("job-", RandomId())};
  for (const auto& [key, value] : settings) RequireOk(options.strategy.Set(key, value));
  return Worker::Connect(options).value();
}

std::vector<uint64_t> Range(uint64_t first, size_t count) {
  std::vector<uint64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

uint64_t FirstRowOf(uint64_t push) { return push * 7919 % (PushSeries::kRows - kRowsPerPush); }

}  // namespace

Counters::Counters(const std::vector<std::string>& servers, const Settings& settings, size_t dim)
    : worker(Connect(servers, settings)),
      table(worker.OpenSparse({"counters", dim, SGD{.lr = 1}, Zeros{}}).value()),
      trainer(std::move(worker.Trainers(1).front())) {}

absl::Status Counters::Step(uint64_t first, size_t count) {
  EMBER_RETURN_IF_ERROR(trainer.Push(table, Range(first, count), std::vector<float>(count * table.dim(), -1)));
  return trainer.Step();
}

absl::Status Counters::Add(uint64_t first, size_t count) {
  EMBER_RETURN_IF_ERROR(Step(first, count));
  return worker.Flush();
}

absl::StatusOr<std::vector<float>> Counters::Read(uint64_t first, size_t count) const {
  const size_t dim = table.dim();
  std::vector<float> rows(count * dim);
  EMBER_RETURN_IF_ERROR(table.Lookup(Range(first, count), rows));
  std::vector<float> counts(count);
  for (size_t i = 0; i < count; ++i) {
    counts[i] = rows[i * dim];
    if (rows[i * dim + dim - 1] != counts[i]) return absl::InternalError(absl::StrCat("row ", first + i, " is torn"));
  }
  return counts;
}

PushSeries::PushSeries(const std::vector<std::string>& servers, uint64_t next)
    : counters_(servers), acknowledged_(next), thread_([this](const std::stop_token& stop) {
        while (!stop.stop_requested() && (outcome_ = counters_.Add(FirstRowOf(acknowledged_), kRowsPerPush)).ok()) {
          ++acknowledged_;
        }
      }) {}

bool PushSeries::AwaitMore(uint64_t pushes) const {
  return Eventually([this, goal = acknowledged_ + pushes] { return acknowledged_ >= goal; });
}

absl::Status PushSeries::Finish() {
  thread_ = {};
  return outcome_;
}

void PushSeries::Abandon() {
  counters_.worker.Abandon();
  thread_ = {};
}

absl::StatusOr<uint64_t> PushSeries::CountHeld(const std::vector<std::string>& servers) {
  const Counters counters(servers);
  EMBER_ASSIGN_OR_RETURN(const std::vector<float> held, counters.Read(0, kRows));
  const uint64_t pushes = static_cast<uint64_t>(std::accumulate(held.begin(), held.end(), 0.0)) / kRowsPerPush;
  std::vector<float> expected(kRows);
  for (uint64_t push = 0; push < pushes; ++push) {
    ++expected[FirstRowOf(push)];
    --expected[FirstRowOf(push) + kRowsPerPush];
  }
  std::partial_sum(expected.begin(), expected.end(), expected.begin());
  EMBER_ASSIGN_OR_RETURN(const uint64_t size, counters.table.Size());
  if (held == expected && size == kRows - std::ranges::count(expected, 0)) return pushes;
  return absl::InternalError(absl::StrCat("the ", size, " rows are not what the first ", pushes, " pushes leave"));
}

}  // namespace emberps
