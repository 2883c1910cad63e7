#include "server/rescale/digest.h"

#include "common/service_limits.h"
#include "common/status.h"

namespace emberps::server {
namespace {

constexpr std::chrono::seconds kLongestSilence(15);

}  // namespace

absl::Status DigestRows(const Cut& cut, HashRange range, absl::FunctionRef<absl::Status(uint64_t)> on_rows,
                        v1::FollowReply& reply) {
  constexpr uint64_t kRowsPerReport = 4096;
  // A new shard stamps the changes that it imports with numbers of its own.
  constexpr size_t kStampBytes = 7;
  reply.set_cut(cut.sequence);
  absl::flat_hash_map<uint32_t, v1::TableDigest*> digests;
  for (const Cut::TableAtCut& table : cut.tables) {
    (digests[table.stored.key_prefix()] = reply.add_digests())->set_table(table.stored.id());
  }
  uint64_t rows = 0;
  const auto add = [&](uint32_t table, uint64_t hash, absl::string_view row) {
    if (HeaderOf(row).present()) {
      v1::TableDigest& digest = *digests.at(table);
      digest.set_rows(digest.rows() + 1);
      digest.set_sum(digest.sum() + HashId(hash ^ HashBytes(row.substr(kStampBytes))));
    }
    return ++rows % kRowsPerReport == 0 ? on_rows(kRowsPerReport) : absl::OkStatus();
  };
  Progress unwatched;
  EMBER_RETURN_IF_ERROR(cut.ForEachRow(unwatched, add, range));
  return on_rows(rows % kRowsPerReport);
}

absl::Status DigestServer::Answer(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) {
  const uint64_t id = request.check().id();
  if (id == 0) return absl::InvalidArgumentError("a check needs an id");
  MutexLock lock(mutex_);
  std::erase_if(tasks_, [](const auto& entry) {
    return Clock::now() > entry.second->asked_at.load() + kLongestSilence && entry.second->work->FinishedBy({});
  });
  if (!tasks_.contains(id)) {
    const auto running = std::ranges::count_if(tasks_, [](auto& entry) { return !entry.second->work->FinishedBy({}); });
    if (static_cast<size_t>(running) >= kMaxChecks) return absl::OkStatus();
    Task& begun = *(tasks_[id] = std::make_shared<Task>());
    const HashRange range{request.range().first_hash(), request.range().last_hash()};
    begun.work.emplace(std::bind_front(&DigestServer::Run, this, id, range, std::ref(begun)));
  }
  const std::shared_ptr<Task> task = tasks_.at(id);
  task->asked_at = Clock::now();
  lock.Unlock();

  if (!task->work->FinishedBy(deadline)) return absl::OkStatus();
  lock.Lock();
  tasks_.erase(id);
  EMBER_RETURN_IF_ERROR(task->work->outcome());
  reply.MergeFrom(task->result);
  reply.set_done(true);
  return absl::OkStatus();
}

absl::Status DigestServer::Run(uint64_t id, HashRange range, Task& task, Progress& progress) {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
  v1::Record record;
  record.set_check(id);
  EMBER_ASSIGN_OR_RETURN(const Cut cut, Cut::At(*database, record));
  const auto go_on = [&](uint64_t) {
    // A change of role waits for the database.
    const bool wanted = !progress.cancelled && replica_.role() == Role::kPrimary &&
                        Clock::now() < task.asked_at.load() + kLongestSilence;
    return wanted ? absl::OkStatus() : absl::UnavailableError("the check was interrupted");
  };
  // The new shard waits for the cut's record, which a failover could otherwise take back.
  while (!database->log().Await(&Watermarks::replicated, cut.sequence, Clock::now() + Milliseconds(100))) {
    EMBER_RETURN_IF_ERROR(go_on(0));
  }
  return DigestRows(cut, range, go_on, task.result);
}

}  // namespace emberps::server
