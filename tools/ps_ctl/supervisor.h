#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace emberps {

// A killed process cannot tidy up, so a job is run by two: the one that the user started, and a forked supervisor in a
// process group of its own. Both adopt orphans, and whichever outlives the other ends all that is left.
class Supervisor {
 public:
  // Calls `job` in the supervisor, and returns its exit code. `clean_up` is called once no descendant is left, possibly
  // in both processes. A signal that asks this process to end is passed on to the job; afterwards this process dies of
  // it, as shells expect. Must be called before any thread is started.
  static absl::StatusOr<int> Run(const std::function<int(Supervisor&)>& job, const std::function<void()>& clean_up);

  // Sleeps until a child ends, a signal comes or `timeout` passes. Cancelled if the job has been asked to end.
  absl::Status Wait(absl::Duration timeout);

  // Whether the user's process is gone, so that nobody waits for the job to end.
  bool orphaned() const;

  // The group of the user's process. Its members may read the terminal, and get its Ctrl-C and Ctrl-Z.
  pid_t user_group() const { return user_group_; }

 private:
  Supervisor();

  [[noreturn]] void BecomeSupervisor(const std::function<int(Supervisor&)>& job, const std::function<void()>& clean_up);
  int AwaitSupervisor(pid_t supervisor);

  pid_t user_process_;
  pid_t user_group_;
  sigset_t signals_{};
  int stop_signal_ = 0;
};

}  // namespace emberps
