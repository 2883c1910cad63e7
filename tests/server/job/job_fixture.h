#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/packed.h"
#include "server/job/job_machine.h"
#include "server/job/step_gradients.h"
#include "server/storage/cache/row_arena.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {

// Drives a JobMachine as the coordinator and the log do, with made-up time and a log in memory. Every test also checks
// that the log alone, and a save alone, give another machine the same stored state.
class JobFixture : public testing::Test {
 protected:
  using Worker = v1::MemberRef;
  // By table and id. The tables are "a" and "b", with one float per row.
  using Gradients = std::map<std::pair<std::string, uint64_t>, float>;
  using Pushes = std::multimap<std::pair<std::string, uint64_t>, float>;

  static constexpr Milliseconds kLease{30'000};
  static constexpr Milliseconds kThreeHeartbeats{3000};
  static constexpr Milliseconds kTick = Leases::kTickPeriod;

  JobFixture() { Restart({}); }

  void TearDown() override {
    JobMachine follower({});
    for (const v1::Record& record : log_) follower.Apply(record.job());
    EXPECT_EQ(Saved(follower).DebugString(), Saved(*machine_).DebugString());
    EXPECT_EQ(Saved(JobMachine(Saved(*machine_))).DebugString(), Saved(*machine_).DebugString());
  }

  static v1::RecoveryPoint Saved(const JobMachine& machine) {
    v1::RecoveryPoint point;
    machine.Save(point);
    return point;
  }

  // Recovers from `point`, which holds the first `point.sequence()` records, and from the rest of the log.
  void Restart(const v1::RecoveryPoint& point) {
    machine_.emplace(point);
    for (size_t i = point.sequence(); i < log_.size(); ++i) machine_->Apply(log_[i].job());
    machine_->Tick(now_);
  }

  // Only the `living` send heartbeats meanwhile.
  void Pass(Milliseconds time, const std::vector<Worker>& living = {}) {
    for (const Clock::time_point end = now_ + time; now_ < end;) {
      machine_->Tick(now_ += kTick);
      for (const Worker& worker : living) machine_->Heartbeat(worker.client(), now_);
    }
  }

  absl::Status Commit(const v1::Record& record) {
    EMBER_ASSIGN_OR_RETURN(const bool duplicate, machine_->IsDuplicate(record.job()));
    if (duplicate) return absl::OkStatus();
    machine_->Apply(record.job());
    log_.push_back(record);
    return absl::OkStatus();
  }

  // Carries decisions out until the call is answered, which gives true, or has to wait.
  absl::StatusOr<bool> Drive(const std::string& job, absl::FunctionRef<absl::StatusOr<Decision>()> decide) {
    const auto commit = [&](v1::Record record) {
      record.mutable_job()->set_name(job);
      return commit_(record);
    };
    for (int decisions = 0; decisions < 10; ++decisions) {
      EMBER_ASSIGN_OR_RETURN(const Decision decision, decide());
      if (const ReadyStep* ready = std::get_if<ReadyStep>(&decision)) {
        EMBER_RETURN_IF_ERROR(ready->gradients->Emit(catalog_, *ready, rows_per_record_ * Slot::BytesFor(1), commit));
      } else if (const v1::StoredJob* change = std::get_if<v1::StoredJob>(&decision)) {
        v1::Record record;
        *record.mutable_job() = *change;
        EMBER_RETURN_IF_ERROR(commit(record));
      } else {
        return std::holds_alternative<Done>(decision);
      }
    }
    return absl::InternalError("the machine never stops asking for commits");
  }

  // The request of a new process.
  v1::JoinRequest Claim(const std::string& mode, uint32_t rank, uint32_t world_size, const std::string& job = "j") {
    v1::JoinRequest request;
    request.mutable_member()->set_job(job);
    request.mutable_member()->set_rank(rank);
    request.mutable_member()->set_client(++clients_);
    request.set_mode(mode);
    request.set_world_size(world_size);
    request.set_lease_ms(kLease.count());
    return request;
  }

  absl::StatusOr<bool> TryJoin(const v1::JoinRequest& claim) {
    return Drive(claim.member().job(), [&] { return machine_->Join(claim, joined_); });
  }

  Worker Join(const v1::JoinRequest& claim) {
    EXPECT_TRUE(Must(TryJoin(claim)));
    Worker worker = claim.member();
    worker.set_run(joined_.run());
    return worker;
  }

  std::vector<Worker> StartJob(const std::string& mode, uint32_t world_size, const std::string& job = "j") {
    std::vector<Worker> workers(world_size);
    for (uint32_t rank = 0; rank < world_size; ++rank) workers[rank] = Join(Claim(mode, rank, world_size, job));
    return workers;
  }

  void Leave(const Worker& worker) {
    EXPECT_TRUE(Must(Drive(worker.job(), [&] { return machine_->Leave(worker); })));
  }

  absl::StatusOr<bool> Gather(const Worker& worker, uint64_t round, const std::vector<double>& values = {}) {
    v1::GatherRequest request;
    *request.mutable_member() = worker;
    request.set_round(round);
    request.mutable_values()->Add(values.begin(), values.end());
    return Drive(worker.job(), [&] { return machine_->Gather(request, gathered_); });
  }

  static v1::ShareRequest Part(const Worker& worker, uint64_t step, const Gradients& gradients, uint32_t part = 0,
                               uint32_t num_parts = 1) {
    v1::ShareRequest request;
    *request.mutable_member() = worker;
    request.set_step(step);
    request.set_part(part);
    request.set_num_parts(num_parts);
    // Descending ids, so that a step has to sort them.
    for (auto row = gradients.rbegin(); row != gradients.rend(); ++row) {
      v1::RowBlock& block = *request.add_blocks()->mutable_rows();
      block.mutable_table()->set_name(row->first.first);
      AppendPacked(*block.mutable_ids(), std::span(&row->first.second, 1));
      AppendPacked(*block.mutable_values(), std::span(&row->second, 1));
    }
    return request;
  }

  absl::StatusOr<v1::ShareReply::State> Send(v1::ShareRequest request) {
    EMBER_RETURN_IF_ERROR(Drive(request.member().job(), [&] { return machine_->Share(request, shared_); }).status());
    return shared_.state();
  }

  // Everything that the log has pushed for a step. A row that was pushed twice is listed twice.
  Pushes Pushed(uint64_t step) const {
    Pushes pushes;
    for (const v1::Record& record : log_) {
      const v1::JobProgress& progress = record.job().progress();
      if (std::max(progress.step(), progress.partial().step()) != step) continue;
      for (const v1::RowBlock& block : record.request().rows().blocks()) {
        const float* value = Unpacked<float>(block.values()).data();
        for (const uint64_t id : Unpacked<uint64_t>(block.ids())) pushes.insert({{block.table().name(), id}, *value++});
      }
    }
    return pushes;
  }

  std::optional<JobMachine> machine_;
  Clock::time_point now_;
  std::vector<v1::Record> log_;
  // A test replaces this to make commits fail.
  std::function<absl::Status(const v1::Record&)> commit_ = [this](const v1::Record& record) { return Commit(record); };
  size_t rows_per_record_ = 1000;
  // The last reply of each kind.
  v1::JoinReply joined_;
  v1::GatherReply gathered_;
  v1::ShareReply shared_;

 private:
  static v1::RecoveryPoint TwoTables() {
    v1::RecoveryPoint point;
    for (const char* name : {"b", "a"}) {
      v1::StoredTable& table = *point.add_tables();
      table.set_id(point.tables_size());
      table.mutable_spec()->set_name(name);
      table.mutable_spec()->set_dim(1);
      table.mutable_spec()->mutable_sgd();
      table.mutable_spec()->mutable_zeros();
    }
    return point;
  }

  const Catalog catalog_{TwoTables(), {}};
  uint64_t clients_ = 0;
};

}  // namespace emberps::server
