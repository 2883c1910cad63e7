#include "emberps/worker.h"

#include "worker/notice.h"
#include "worker/session.h"

namespace emberps {

absl::StatusOr<Worker> Worker::Connect(const Options& options) {
  EMBER_ASSIGN_OR_RETURN(std::shared_ptr<Session> session, Session::Connect(options));
  return Worker(std::move(session));
}

Worker::Worker(std::shared_ptr<Session> session) : session_(std::move(session)) {}
Worker::Worker(Worker&&) noexcept = default;

Worker& Worker::operator=(Worker&& other) noexcept {
  const Worker replaced(std::exchange(session_, std::move(other.session_)));
  return *this;
}

Worker::~Worker() {
  if (!session_ || session_->forked() || session_->closed()) return;
  if (const absl::Status status = Close(); !status.ok()) Notice("the worker did not close cleanly: ", status.message());
}

int Worker::rank() const { return session_->placement().rank; }
int Worker::world_size() const { return session_->placement().world_size; }
std::string Worker::mode() const { return ModeName(session_->settings().mode); }
std::string Worker::DescribeSettings() const { return session_->settings().Describe(); }

absl::Status Worker::Lookup(std::span<const SparseLookup> lookups, const LookupOptions& options) {
  return session_->Lookup(lookups, options);
}

uint64_t Worker::model_version() const { return session_->cluster().origin_changes(); }

WorkerStats Worker::Stats() const {
  if (session_->forked()) return {};
  const Session::Totals& totals = session_->totals();
  const bool trains = !session_->read_only();
  return {.queue_depth = trains ? session_->communicator().QueueDepth() : 0,
          .batches = totals.batches,
          .sends = trains ? session_->communicator().sends() : 0,
          .seconds_in_pull = totals.seconds_in_pull,
          .seconds_in_step = totals.seconds_in_step,
          .clamped_values = session_->cluster().health().clamped_values().total(),
          .pulls = totals.pulls,
          .pull_round_trips = totals.pull_round_trips};
}

absl::Status Worker::Flush() {
  EMBER_RETURN_IF_ERROR(session_->Drain());
  return session_->communicator().Refresh();
}

absl::Status Worker::Barrier() { return session_->Gather({}).status(); }

absl::StatusOr<std::vector<double>> Worker::Sum(std::span<const double> values) { return session_->Gather(values); }

absl::Status Worker::Close() { return session_->Close(); }

void Worker::Abandon() { session_->Abandon(); }

}  // namespace emberps
