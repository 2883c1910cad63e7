#include "server/node/node.h"

#include "common/status.h"

namespace emberps {

absl::StatusOr<std::unique_ptr<Node>> Node::Open(const ServerOptions& options, DataDir data_dir) {
  std::unique_ptr<Node> node(new Node(options, std::move(data_dir)));
  EMBER_RETURN_IF_ERROR(node->OpenState());
  return node;
}

absl::Status Node::OpenState() {
  absl::Status status = data_dir_.Settle();
  absl::StatusOr<std::unique_ptr<Database>> database =
      status.ok() ? Database::Open(data_dir_.state(), options_) : status;
  const std::lock_guard lock(mutex_);
  if (!database.ok()) {
    failed_ = true;
    closed_ = absl::UnavailableError(absl::StrCat("the server must be restarted: ", database.status().message()));
    return database.status();
  }
  state_ = std::make_unique<State>(*std::move(database));
  closed_ = absl::OkStatus();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Node::State>> Node::Use() {
  const std::lock_guard lock(mutex_);
  EMBER_RETURN_IF_ERROR(closed_);
  ++users_;
  return std::shared_ptr<State>(state_.get(), [this](State*) {
    const std::lock_guard done(mutex_);
    if (--users_ == 0) unused_.notify_all();
  });
}

absl::Status Node::Replace(absl::FunctionRef<absl::Status(const Ledger& replaced)> seal) {
  std::unique_lock lock(mutex_);
  EMBER_RETURN_IF_ERROR(closed_);
  closed_ = absl::UnavailableError("the server's tables are being replaced");
  // Needs no deadline: each user is a request, which has one.
  unused_.wait(lock, [this] { return users_ == 0; });
  std::unique_ptr<State> old = std::move(state_);
  lock.unlock();

  absl::Status status = seal(old->database->ledger());
  if (status.ok()) status = data_dir_.CommitIncoming();
  if (!status.ok() && !data_dir_.HasCommitted()) {
    lock.lock();
    state_ = std::move(old);
    closed_ = absl::OkStatus();
    return status;
  }
  old.reset();
  return OpenState();
}

bool Node::NeedsRestart() {
  const std::lock_guard lock(mutex_);
  return failed_ || (state_ && state_->database->NeedsRestart());
}

absl::Status Node::Close() {
  const std::lock_guard lock(mutex_);
  return state_ ? state_->database->Close() : closed_;
}

}  // namespace emberps
