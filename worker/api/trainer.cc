#include "emberps/trainer.h"

#include "emberps/worker.h"
#include "worker/session.h"

namespace emberps {

struct Trainer::State {
  State(std::shared_ptr<Session> owner, int thread_index)
      : session(std::move(owner)), index(thread_index), number(session->NextTrainerNumber()) {
    if (!takes_part()) return;
    session->communicator().AddTrainer(number);
    batch = session->communicator().NewBatch();
  }
  ~State() {
    if (takes_part()) session->communicator().RemoveTrainer(number);
  }
  bool takes_part() const { return !session->read_only() && !session->forked(); }

  const std::shared_ptr<Session> session;
  const int index;
  const uint64_t number;
  Batch batch;
};

std::vector<Trainer> Worker::Trainers(std::optional<int> count) {
  std::vector<Trainer> trainers;
  for (int index = 0; index < count.value_or(session_->settings().cpu_num); ++index) {
    trainers.push_back(Trainer(std::make_unique<Trainer::State>(session_, index)));
  }
  return trainers;
}

Trainer::Trainer(std::unique_ptr<State> state) : state_(std::move(state)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

int Trainer::index() const { return state_->index; }

absl::Status Trainer::Pull(const SparseTable& table, Ids ids, std::span<float> rows) {
  const SparseRead read{table, ids, rows};
  return Pull({&read, 1});
}

absl::Status Trainer::Pull(std::span<const SparseRead> reads) {
  Session& session = *state_->session;
  EMBER_RETURN_IF_ERROR(session.CheckWritable());
  std::vector<RowRead> checked;
  for (const SparseRead& read : reads) {
    EMBER_ASSIGN_OR_RETURN(checked.emplace_back(), session.CheckRead({read.table, read.ids, read.rows}));
  }
  const Clock::time_point start = Clock::now();
  session.totals().pulls += checked.size();
  absl::Status status = session.communicator().Pull(checked, &session.totals().pull_round_trips);
  session.totals().seconds_in_pull += SecondsSince(start);
  return status;
}

absl::Status Trainer::Pull(const DenseTable& table, std::span<float> values) {
  Session& session = *state_->session;
  EMBER_RETURN_IF_ERROR(session.CheckWritable());
  EMBER_RETURN_IF_ERROR(session.CheckOwn(table));
  EMBER_RETURN_IF_ERROR(table.table_->CheckBuffer(0, values.size(), "values"));
  return session.communicator().PullDense(*table.table_, values);
}

absl::Status Trainer::Push(const SparseTable& table, Ids ids, std::span<const float> gradients, const Counts& counts) {
  EMBER_RETURN_IF_ERROR(state_->session->CheckWritable());
  EMBER_RETURN_IF_ERROR(state_->session->CheckOwn(table));
  EMBER_RETURN_IF_ERROR(table.table_->CheckValues(ids.size(), gradients, "gradients"));
  EMBER_ASSIGN_OR_RETURN(const std::vector<Tally> tallies, table.table_->CheckCounts(ids.size(), counts));
  state_->batch.AddSparse(table.table_, ids, gradients, tallies);
  return absl::OkStatus();
}

absl::Status Trainer::Push(const DenseTable& table, std::span<const float> gradients) {
  EMBER_RETURN_IF_ERROR(state_->session->CheckWritable());
  EMBER_RETURN_IF_ERROR(state_->session->CheckOwn(table));
  EMBER_RETURN_IF_ERROR(table.table_->CheckValues(0, gradients, "gradients"));
  state_->batch.AddDense(table.table_, gradients);
  return absl::OkStatus();
}

absl::Status Trainer::Step() {
  EMBER_RETURN_IF_ERROR(state_->session->CheckWritable());
  EMBER_RETURN_IF_ERROR(state_->batch.RemoveDropped());
  Session::Totals& totals = state_->session->totals();
  ++totals.batches;
  const Clock::time_point start = Clock::now();
  Communicator& communicator = state_->session->communicator();
  absl::Status status = communicator.Step(state_->number, std::move(state_->batch));
  state_->batch = communicator.NewBatch();
  totals.seconds_in_step += SecondsSince(start);
  return status;
}

}  // namespace emberps
