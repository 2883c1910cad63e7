#include "server/service/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <sys/resource.h>

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/role_name.h"
#include "server/service/heap_trimmer.h"

namespace emberps::server {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

// Of each job, so that a large one does not make thousands of series.
constexpr int kMostRanksShown = 16;

class Page {
 public:
  ClientMetric& Add(MetricType type, const char* name, const char* help, Labels labels) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {.name = name, .help = help, .type = type});
    return family->metric.emplace_back(ClientMetric{.label = std::move(labels)});
  }

  template <class Number>
  void Gauge(const char* name, const char* help, const Number& value, Labels labels = {}) {
    Add(MetricType::Gauge, name, help, std::move(labels)).gauge.value = static_cast<double>(value);
  }

  template <class Number>
  void Counter(const char* name, const char* help, const Number& value, Labels labels = {}) {
    Add(MetricType::Counter, name, help, std::move(labels)).counter.value = static_cast<double>(value);
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void AddRpc(const RpcCounters& rpc, Page& page) {
  const Labels labels = {{"method", rpc.method}};
  for (size_t index = 0; index < RpcCounters::kCodes; ++index) {
    const auto code = static_cast<absl::StatusCode>(index);
    // A rate misses the first calls of a series that was not there before them.
    const bool expected = code == absl::StatusCode::kOk || code == absl::StatusCode::kUnavailable;
    if (rpc.by_code[index] == 0 && !expected) continue;
    page.Counter("emberps_requests_total", "Requests that have ended.", rpc.by_code[index],
                 {{"method", rpc.method}, {"code", absl::StatusCodeToString(code)}});
  }
  page.Counter("emberps_received_bytes_total", "Size of the requests.", rpc.received_bytes, labels);
  page.Counter("emberps_sent_bytes_total", "Size of the replies.", rpc.sent_bytes, labels);
  ClientMetric::Histogram& histogram =
      page.Add(MetricType::Histogram, "emberps_request_duration_seconds", "Time in the handler.", labels).histogram;
  histogram.sample_sum = static_cast<double>(rpc.nanoseconds) * 1e-9;
  for (size_t i = 0; i < rpc.by_bucket.size(); ++i) {
    histogram.sample_count += rpc.by_bucket[i];
    const double bound = i < RpcCounters::kBucketSeconds.size() ? RpcCounters::kBucketSeconds[i] : HUGE_VAL;
    histogram.bucket.push_back({.cumulative_count = histogram.sample_count, .upper_bound = bound});
  }
}

void AddLoad(const InFlight& in_flight, const Connections::Counts& connections, Page& page) {
  page.Gauge("emberps_requests_in_flight", "Requests being worked on, without waiters.",
             in_flight.requests.used() + in_flight.reads.used());
  page.Gauge("emberps_row_streams", "Open streams of reads, writes and shares.", in_flight.row_streams.used());
  page.Gauge("emberps_in_flight_bytes", "Memory set aside for requests and replies.",
             in_flight.waiting_memory.used() + in_flight.prompt_memory.used());
  page.Gauge("emberps_connections", "Open connections.", connections.open);
  page.Gauge("emberps_connections_limit", "Most connections.", connections.limit);
  for (const auto& [reason, count] : {std::pair{"silent", connections.evicted}, {"refused", connections.refused}}) {
    page.Counter("emberps_connections_dropped_total", "Connections closed at the limit.", count, {{"reason", reason}});
  }
}

void AddProcess(Page& page) {
  if (rusage usage{}; getrusage(RUSAGE_SELF, &usage) == 0) {
    const absl::Duration cpu = absl::DurationFromTimeval(usage.ru_utime) + absl::DurationFromTimeval(usage.ru_stime);
    page.Counter("process_cpu_seconds_total", "User and system time.", absl::ToDoubleSeconds(cpu));
  }
  page.Gauge("process_resident_memory_bytes", "Resident memory.", ResidentBytes());
}

void AddStorage(const v1::ServerStatus& status, Page& page) {
  const v1::CacheStatus& cache = status.cache();
  page.Gauge("emberps_cache_capacity_bytes", "The cache's budget.", cache.capacity_bytes());
  page.Gauge("emberps_cache_used_bytes", "Cached rows and their index.", cache.used_bytes());
  page.Gauge("emberps_cache_rows", "Cached rows.", cache.rows());
  page.Counter("emberps_cache_hits_total", "Rows asked for that needed no look at the disk.", cache.hits());
  page.Counter("emberps_cache_misses_total", "Rows asked for that needed a look at the disk.", cache.misses());
  page.Gauge("emberps_write_back_backlog_bytes", "Changed rows that RocksDB lacks.", cache.unwritten_bytes());
  page.Gauge("emberps_write_back_failing", "1 while rows cannot be written back.", !status.write_back_error().empty());
  page.Gauge("emberps_store_bytes", "RocksDB's files and their indexes.", status.store_bytes());
  const v1::StoreStatus& store = status.store();
  page.Gauge("emberps_store_index_bytes", "Memory of the files' indexes.", store.index_bytes());
  page.Gauge("emberps_store_wanted_index_bytes", "Memory that would hold every index.", store.wanted_index_bytes());
  page.Counter("emberps_store_written_rows_total", "Rows that were written back.", store.written_rows());
  page.Counter("emberps_store_written_bytes_total", "Files of write-back and compaction.", store.written_bytes());
  page.Gauge("emberps_store_damaged_files", "Table files that are known to be damaged.", store.damage_size());
  page.Gauge("emberps_journal_capacity_bytes", "The journal's budget.", status.journal().capacity_bytes());
  page.Gauge("emberps_journal_bytes", "The journal's size.", status.journal().bytes());
  page.Gauge("emberps_journal_sequence", "The number of the latest change.", status.journal().sequence());
  for (const v1::TableInfo& table : status.tables()) {
    const Labels labels = {{"table", table.spec().name()}};
    page.Gauge("emberps_table_rows", "Rows on this server.", table.rows(), labels);
    page.Gauge("emberps_table_waiting_rows", "Ids that wait for admission.", table.waiting_rows(), labels);
    page.Counter("emberps_table_overflows_total", "Refused updates and clamped new rows.", table.overflows(), labels);
    page.Gauge("emberps_table_expiry_backlog_seconds", "How far expiry is behind.", table.expiry_backlog_s(), labels);
  }
}

void AddJob(const v1::JobStatus& job, Page& page) {
  // Prometheus keeps the label "job" for itself.
  const Labels labels = {{"training_job", job.name()}};
  page.Gauge("emberps_job_world_size", "Workers that the job should have.", job.world_size(), labels);
  page.Gauge("emberps_job_live_workers", "Workers that hold a lease.", job.live_ranks_size(), labels);
  page.Gauge("emberps_job_step", "The last complete sync step.", job.step(), labels);
  for (int i = 0; i < std::min(job.waiting_for_size(), kMostRanksShown); ++i) {
    page.Gauge("emberps_job_waiting_for_rank", "1 for a rank whose share of the next sync step is missing.", 1,
               {labels.front(), {"rank", absl::StrCat(job.waiting_for(i))}});
  }
}

void AddMember(const v1::ServerStatus& status, Page& page) {
  const v1::MemberStatus& member = status.member();
  // Every member of a shard has these labels, so that a query can group by them.
  const Labels labels = {{"ember_cluster", member.cluster()},
                         {"shard", absl::StrCat(status.shard(), "/", status.num_shards())}};
  const bool primary = member.role() == v1::MemberStatus::PRIMARY;
  page.Counter("emberps_member_promotions_total", "Terms that it has taken.", member.promotions(), labels);
  page.Counter("emberps_member_copies_total", "Copies of the primary's whole state.", member.full_copies(), labels);
  page.Gauge("emberps_etcd_failing", "1 while etcd does not answer.", !member.etcd_error().empty(), labels);
  if (member.role() == v1::MemberStatus::SPARE) return;
  page.Gauge("emberps_member_primary", "1 for a primary that takes calls.", primary && member.active(), labels);
  page.Gauge("emberps_member_in_sync", "1 while it is recorded as in sync.", member.in_sync(), labels);
  page.Gauge("emberps_member_failing", "1 while its status has an error.", !member.error().empty(), labels);
  page.Gauge("emberps_member_lag_records", "Changes that the primary has and this lacks.", member.lag_records(),
             labels);
  page.Gauge("emberps_shard_term", "The shard's latest term.", member.term(), labels);
  if (!primary) return;
  page.Gauge("emberps_shard_copies", "Members in sync, the primary included.", member.copies(), labels);
  page.Gauge("emberps_shard_min_copies", "With fewer, changes wait.", member.min_copies(), labels);
}

void AddRole(const v1::ServerStatus& status, Page& page) {
  page.Gauge("emberps_server_info", "Always 1.", 1,
             {{"shard", absl::StrCat(status.shard(), "/", status.num_shards())},
              {"role", RoleName(status)},
              {"checkpoint", status.serving().checkpoint()}});
  if (status.has_member()) AddMember(status, page);
  if (!status.has_follower()) return;
  const v1::FollowerStatus& follower = status.follower();
  page.Gauge("emberps_follower_lag_records", "Changes that the source has and this lacks.", follower.lag_records());
  page.Gauge("emberps_follower_lag_seconds", "Since it last knew that it lacked none.", follower.lag_s());
  page.Gauge("emberps_follower_failing", "1 while it cannot follow.", !follower.error().empty());
  page.Counter("emberps_follower_copies_total", "Copies of the source's whole state.", follower.copies());
}

}  // namespace

std::string MetricsPage(bool ready, const v1::ServerStatus* status, const Gate& gate,
                        const Connections::Counts& connections) {
  Page page;
  page.Gauge("emberps_ready", "1 while the server answers requests.", ready);
  if (status != nullptr) {
    AddRole(*status, page);
    if (status->has_cache()) AddStorage(*status, page);
    for (const v1::JobStatus& job : status->jobs()) AddJob(job, page);
  }
  for (const RpcCounters& rpc : gate.counters()) AddRpc(rpc, page);
  AddLoad(gate.in_flight(), connections, page);
  AddProcess(page);
  return page.Text();
}

}  // namespace emberps::server
