#include "tools/ps_ctl/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tools/ps_ctl/descendants.h"
#include "tools/support/child_process.h"

namespace emberps {
namespace {

void ChangeMask(int how, int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  pthread_sigmask(how, &one, nullptr);
}

bool IsIgnored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void DieOf(int signal) {
  std::signal(signal, SIG_DFL);
  ChangeMask(SIG_UNBLOCK, signal);
  raise(signal);
}

}  // namespace

Supervisor::Supervisor() : user_process_(getpid()), user_group_(getpgrp()) {
  sigemptyset(&signals_);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&signals_, signal);
  if (!IsIgnored(SIGHUP)) sigaddset(&signals_, SIGHUP);  // It is under nohup.
}

absl::StatusOr<int> Supervisor::Run(const std::function<int(Supervisor&)>& job, const std::function<void()>& clean_up) {
  Supervisor self;
  std::signal(SIGCHLD, SIG_DFL);  // If it came ignored, exit codes would be thrown away.
  pthread_sigmask(SIG_BLOCK, &self.signals_, nullptr);
  // A shell that replaced itself with this program may have left it children, such as the tee that takes its output.
  const std::set<pid_t> inherited = Children();
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const pid_t supervisor = fork();
  if (supervisor == 0) self.BecomeSupervisor(job, clean_up);
  if (supervisor < 0) {
    const int error = errno;
    clean_up();
    return absl::ErrnoToStatus(error, "cannot start the job's supervisor");
  }
  const ProcessEnd end = ProcessEnd::FromWaitStatus(self.AwaitSupervisor(supervisor));
  if (end.signal != 0) {
    EndDescendants(absl::ZeroDuration(), inherited);
    clean_up();
    return absl::AbortedError(absl::StrCat("the job's supervisor ", end.ToString()));
  }
  if (self.stop_signal_ != 0) DieOf(self.stop_signal_);
  return end.exit_code;
}

void Supervisor::BecomeSupervisor(const std::function<int(Supervisor&)>& job, const std::function<void()>& clean_up) {
  // Its own group and name keep it out of a kill that is aimed at either.
  setpgid(0, 0);
  prctl(PR_SET_NAME, "ps_supervisor");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // Writing a message must not end or stop it, with a closed pipe or from the terminal's background.
  ChangeMask(SIG_BLOCK, SIGPIPE);
  ChangeMask(SIG_BLOCK, SIGTTOU);
  const int code = job(*this);
  EndDescendants(absl::ZeroDuration());
  clean_up();
  _exit(code);
}

int Supervisor::AwaitSupervisor(pid_t supervisor) {
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&signals_, nullptr);
    if (signal <= 0 || signal == SIGCHLD) continue;
    stop_signal_ = signal;
    kill(supervisor, signal);
  }
  return status;
}

absl::Status Supervisor::Wait(absl::Duration timeout) {
  timespec duration = absl::ToTimespec(timeout);
  for (int signal = 0; (signal = sigtimedwait(&signals_, nullptr, &duration)) > 0; duration = {}) {
    if (signal != SIGCHLD) return absl::CancelledError(absl::StrCat("stopped by SIG", sigabbrev_np(signal)));
  }
  return orphaned() ? absl::CancelledError("killed; ending the job") : absl::OkStatus();
}

bool Supervisor::orphaned() const { return getppid() != user_process_; }

}  // namespace emberps
