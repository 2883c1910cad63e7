#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "server/job/jobs.h"
#include "server/storage/data_dir.h"
#include "server/table/database.h"

namespace emberps {

// A data directory and the tables and jobs that are open on it, which a restore replaces as a whole. Thread-safe.
class Node {
 public:
  struct State {
    explicit State(std::unique_ptr<Database> opened) : database(std::move(opened)), jobs(*database) {}

    const std::unique_ptr<Database> database;
    Jobs jobs;
  };

  // Recovers the directory.
  static absl::StatusOr<std::unique_ptr<Node>> Open(const ServerOptions& options, DataDir data_dir);

  const ServerOptions& options() const { return options_; }
  const DataDir& data_dir() const { return data_dir_; }

  // The state stays in place for as long as the result is held. UNAVAILABLE while it is being replaced.
  absl::StatusOr<std::shared_ptr<State>> Use();

  // Waits for the state's users, lets `seal` complete what has been built in data_dir().incoming(), and puts that in
  // the state's place. A failure leaves one of the two, whole.
  absl::Status Replace(absl::FunctionRef<absl::Status(const Ledger& replaced)> seal);

  // After a state that could not be opened, or a journal that has failed.
  bool NeedsRestart();

  // Writes everything back. Nothing may be using the state.
  absl::Status Close();

 private:
  Node(ServerOptions options, DataDir data_dir) : options_(std::move(options)), data_dir_(std::move(data_dir)) {}

  absl::Status OpenState();

  const ServerOptions options_;
  const DataDir data_dir_;

  std::mutex mutex_;
  std::condition_variable unused_;
  std::unique_ptr<State> state_;
  size_t users_ = 0;
  // Why Use fails, if it does.
  absl::Status closed_;
  bool failed_ = false;
};

}  // namespace emberps
