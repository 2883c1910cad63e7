#include "server/log/replayer.h"

#include <glog/logging.h>

#include <system_error>
#include <thread>

#include "common/status.h"

namespace emberps::server {
namespace {

// Fewer rows take less time than waking a thread. A change to the catalog has none, so it is complete before the
// next record is checked against it.
constexpr size_t kFewestRowsPerThread = 64;

size_t MostRunning() {
  static const size_t kMost = std::clamp(std::thread::hardware_concurrency(), 2U, 8U);
  return kMost;
}

absl::Status WithSequence(const absl::Status& status, const Applier::Operation& operation) {
  return status.ok() ? status : WithContext(status, absl::StrCat("record ", operation.entry.sequence));
}

}  // namespace

absl::StatusOr<LogEntry> ParseEntry(uint64_t sequence, std::string payload) {
  LogEntry entry{.payload = std::move(payload), .sequence = sequence};
  if (entry.record.ParseFromString(entry.payload)) return entry;
  return absl::DataLossError(absl::StrCat("record ", sequence, " is malformed"));
}

absl::Status Replayer::Add(LogEntry entry, Deadline deadline) {
  CHECK(!unfinished_) << "record " << entry.sequence << " would overtake one that is half applied";
  // A record such as mark_filled speaks of the rows before it, so readers must not see it first.
  EMBER_RETURN_IF_ERROR(Drain(entry.record.request().has_rows() ? MostRunning() - 1 : 0));
  entry.cancelled = failed_.get_token();
  auto operation = std::make_unique<Applier::Operation>(std::move(entry));
  absl::Status status = applier_.Prepare(*operation, deadline);
  const bool aside =
      status.ok() && !operation->entry.in_pieces && operation->edit.keys().size() >= kFewestRowsPerThread;
  if (Thread* thread = aside ? NextThread() : nullptr) {
    thread->task = Task([this, deadline, failed = failed_, given = std::move(operation)]() mutable {
      // It gives up its pins as soon as it ends, and not only when its result is taken.
      const std::unique_ptr<Applier::Operation> own = std::move(given);
      absl::Status applied = WithSequence(applier_.AppendAndApply(*own, deadline), *own);
      if (!applied.ok()) failed.request_stop();
      return applied;
    });
    running_.push_back(thread->task.get_future());
    thread->runner.Request();
    return absl::OkStatus();
  }
  if (status.ok()) status = applier_.AppendAndApply(*operation, deadline);
  if (status.ok()) return status;
  absl::Status first = Drain(0);
  first.Update(WithSequence(status, *operation));
  if (operation->appended) unfinished_ = std::move(operation);
  return first;
}

Replayer::Thread* Replayer::NextThread() {
  try {
    if (next_thread_ == threads_.size()) threads_.emplace_back();
  } catch (const std::system_error& error) {
    LOG_EVERY_N(WARNING, 1000) << "replaying without a further thread: " << error.what();
    return nullptr;
  }
  return &threads_[std::exchange(next_thread_, (next_thread_ + 1) % MostRunning())];
}

absl::Status Replayer::Finish(Deadline deadline) {
  EMBER_RETURN_IF_ERROR(Drain(0));
  if (unfinished_) EMBER_RETURN_IF_ERROR(WithSequence(applier_.AppendAndApply(*unfinished_, deadline), *unfinished_));
  unfinished_.reset();
  return absl::OkStatus();
}

absl::Status Replayer::Drain(size_t most) {
  absl::Status status;
  for (; running_.size() > (status.ok() ? most : 0); running_.pop_front()) status.Update(running_.front().get());
  if (!status.ok()) failed_ = {};
  return status;
}

}  // namespace emberps::server
