// The optimizer runs on a local copy of the rows, which trades deltas with the servers in the background.
#include <atomic>
#include <map>
#include <numeric>

#include "common/background_task.h"
#include "common/mutex.h"
#include "worker/communicator/changed_rows.h"
#include "worker/communicator/communicator.h"
#include "worker/communicator/local_table.h"

namespace emberps {
namespace {

class Geo final : public Communicator {
 public:
  explicit Geo(const Context& context)
      : settings_(context.settings), cluster_(context.cluster), exchanger_(std::nullopt, [this] {
          ExchangeIfDue();
          return std::nullopt;
        }) {}

  absl::Status Track(const std::shared_ptr<RemoteTable>& dense) override {
    std::vector<float> values(dense->dense_size);
    return PullDense(*dense, values);
  }

  absl::Status Overwritten(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids) override {
    {
      const TimedMutexLock exchanging(exchange_mutex_);
      CopyOf(*table)->Erase(ids);
    }
    return table->dense() ? Track(table) : absl::OkStatus();
  }

  void Forget(const RemoteTable& table) override {
    const TimedMutexLock exchanging(exchange_mutex_);
    const MutexLock lock(mutex_);
    copies_.erase(&table);
  }

  void OmitHeld(const RemoteTable& table, std::vector<uint64_t>& ids) override {
    for (const std::shared_ptr<LocalTable>& copy : Copies()) {
      if (&copy->table() == &table) copy->OmitHeld(ids);
    }
  }

  absl::Status Pull(std::span<const RowRead> reads, RoundTrips* round_trips) override {
    std::vector<Use> uses;
    uses.reserve(reads.size());
    for (const RowRead& read : reads) uses.push_back({.copy = CopyOf(*read.table), .ids = read.ids, .out = read.rows});
    return Perform(std::move(uses), round_trips);
  }

  absl::Status PullDense(RemoteTable& table, std::span<float> values) override {
    const RowRead read{&table, table.dense_ids, values};
    return Pull({&read, 1}, /*round_trips=*/nullptr);
  }

  absl::Status Step(uint64_t /*trainer*/, Batch batch) override {
    std::vector<Use> uses;
    for (const Batch::Entry& entry : batch.entries()) {
      const RowSums& sums = entry.sums.front();
      uses.push_back(
          {.copy = CopyOf(*entry.table), .ids = sums.ids(), .gradients = sums.rows(), .tallies = sums.tallies()});
    }
    EMBER_RETURN_IF_ERROR(cluster_.health().Update(Perform(std::move(uses))));
    const MutexLock lock(mutex_);
    if (++steps_ % settings_.geo_steps == 0) {
      ++rounds_due_;
      exchanger_.Request();
    }
    // Rounds that fall due while one is on its way go out together, so a slow link costs freshness and not speed.
    return cluster_.health().Await(mutex_, exchanged_, [&] {
      mutex_.AssumeHeld();
      return rounds_due_ <= settings_.send_queue_size;
    });
  }

  absl::Status Drain() override {
    const uint64_t rests_before = rests_found_;
    EMBER_RETURN_IF_ERROR(Exchange(/*refresh_all=*/false));
    // If a round has shown new rows to have no other writer, one more sends their rest.
    return rests_found_ == rests_before ? absl::OkStatus() : Exchange(/*refresh_all=*/false);
  }
  absl::Status Refresh() override { return Exchange(/*refresh_all=*/true); }

 private:
  // A read into `out`, or else an update.
  struct Use {
    std::shared_ptr<LocalTable> copy;
    std::span<const uint64_t> ids;
    std::span<float> out;
    std::span<const float> gradients;
    std::span<const Tally> tallies;
    LocalTable::Rows fetched;
  };

  std::shared_ptr<LocalTable> CopyOf(RemoteTable& table) {
    const MutexLock lock(mutex_);
    std::shared_ptr<LocalTable>& copy = copies_[&table];
    if (!copy) {
      copy = std::make_shared<LocalTable>(table.shared_from_this(), static_cast<GeoAverage>(settings_.geo_average));
    }
    return copy;
  }

  std::vector<std::shared_ptr<LocalTable>> Copies() {
    const MutexLock lock(mutex_);
    std::vector<std::shared_ptr<LocalTable>> all;
    all.reserve(copies_.size());
    for (const auto& [table, copy] : copies_) all.push_back(copy);
    return all;
  }

  // Fetches what the copies lack in one round trip. Only an eviction in between makes it take another.
  absl::Status Perform(std::vector<Use> uses, RoundTrips* round_trips = nullptr) {
    bool grown = false;
    while (true) {
      std::erase_if(uses, [](Use& use) {
        const std::vector<uint64_t> missing = use.gradients.empty()
                                                  ? use.copy->Read(use.fetched, use.ids, use.out)
                                                  : use.copy->Update(use.fetched, use.ids, use.gradients, use.tallies);
        use.fetched.ids.insert(use.fetched.ids.end(), missing.begin(), missing.end());
        return missing.empty();
      });
      if (uses.empty()) break;
      std::vector<RowRead> reads;
      reads.reserve(uses.size());
      for (Use& use : uses) reads.push_back(ReadInto(*use.copy, use.fetched));
      EMBER_RETURN_IF_ERROR(
          ReadRows(cluster_, reads, v1::ReadRequest::INITIAL_VALUE, cluster_.retry_policy(), round_trips));
      grown = true;
    }
    return grown && SparseBytes(Copies()) > budget() ? Exchange(/*refresh_all=*/false) : absl::OkStatus();
  }

  static RowRead ReadInto(const LocalTable& copy, LocalTable::Rows& rows) {
    rows.values.resize(rows.ids.size() * copy.table().dim);
    return {&copy.table(), rows.ids, rows.values};
  }

  size_t budget() const { return static_cast<size_t>(settings_.geo_cache_mb) << 20; }

  static size_t SparseBytes(const std::vector<std::shared_ptr<LocalTable>>& copies) {
    return std::transform_reduce(copies.begin(), copies.end(), size_t{0}, std::plus<>(),
                                 [](const auto& copy) { return copy->table().dense() ? 0 : copy->bytes(); });
  }

  int64_t TakeRoundsDue() {
    const MutexLock lock(mutex_);
    exchanged_.NotifyAll();
    return std::exchange(rounds_due_, 0);
  }

  void ExchangeIfDue() {
    const TimedMutexLock exchanging(exchange_mutex_);
    // A flush may have served the round already. The trainers get a failure from Health.
    if (TakeRoundsDue() > 0) RunRound(/*refresh_all=*/false).IgnoreError();
  }

  absl::Status Exchange(bool refresh_all) {
    while (!exchange_mutex_.TryLockFor(Health::kCheckPeriod)) EMBER_RETURN_IF_ERROR(cluster_.health().Check());
    const TimedMutexLock exchanging(exchange_mutex_, std::adopt_lock);
    TakeRoundsDue();
    return RunRound(refresh_all);
  }

  absl::Status RunRound(bool refresh_all) ABSL_EXCLUSIVE_LOCKS_REQUIRED(exchange_mutex_) {
    ++sends_;
    const std::vector<std::shared_ptr<LocalTable>> copies = Copies();
    std::vector<LocalTable::Rows> deltas(copies.size());
    std::vector<std::vector<uint64_t>> wanted_ids(copies.size());
    std::vector<TableRows> writes;
    std::vector<WantedRows> wanted;
    for (size_t i = 0; i < copies.size(); ++i) {
      RemoteTable& table = copies[i]->table();
      copies[i]->BeginRound(refresh_all, deltas[i], wanted_ids[i]);
      writes.push_back({&table, deltas[i].ids, deltas[i].values});
      wanted.push_back({&table, wanted_ids[i], table.dense() ? &copies[i]->versions() : nullptr});
    }
    const auto on_rows = [&](size_t index, std::span<const uint32_t> positions, std::span<const float> values) {
      rests_found_ += copies[index]->Receive(wanted_ids[index], positions, values);
    };
    RetryPolicy policy = cluster_.retry_policy();
    policy.window = settings_.thread_pool_size;
    EMBER_RETURN_IF_ERROR(cluster_.health().Update(WriteRows(cluster_, v1::RowChange::ADD, writes, policy)));
    EMBER_RETURN_IF_ERROR(cluster_.health().Update(FetchChangedRows(cluster_, wanted, policy, on_rows)));
    EvictIfNearlyFull(copies);
    return absl::OkStatus();
  }

  // Leaves room for the rows of the next round, so that a trainer seldom has to wait for an exchange.
  void EvictIfNearlyFull(const std::vector<std::shared_ptr<LocalTable>>& copies) const {
    const size_t bytes = SparseBytes(copies);
    if (bytes <= budget() / 8 * 7) return;
    const double share = 1 - 0.75 * static_cast<double>(budget()) / static_cast<double>(bytes);
    for (const std::shared_ptr<LocalTable>& copy : copies) {
      if (!copy->table().dense()) copy->Evict(static_cast<size_t>(share * static_cast<double>(copy->bytes())));
    }
  }

  const CommunicatorSettings& settings_;
  Cluster& cluster_;

  // Held through an exchange.
  TimedMutex exchange_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  Mutex mutex_;
  CondVar exchanged_;
  std::map<const RemoteTable*, std::shared_ptr<LocalTable>> copies_ ABSL_GUARDED_BY(mutex_);
  int64_t steps_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t rounds_due_ ABSL_GUARDED_BY(mutex_) = 0;
  // The sum of what LocalTable::Receive has returned.
  std::atomic<uint64_t> rests_found_ = 0;

  BackgroundTask exchanger_;
};

}  // namespace

std::unique_ptr<Communicator> MakeGeo(const Communicator::Context& context) { return std::make_unique<Geo>(context); }

}  // namespace emberps
