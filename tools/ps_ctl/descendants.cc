#include "tools/ps_ctl/descendants.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"

namespace emberps {
namespace {

// The file reads "pid (name) state parent ...", where the name may hold any character. 0 if the process is gone.
pid_t ParentOf(const std::filesystem::path& process) {
  std::string stat;
  std::getline(std::ifstream(process / "stat"), stat, '\0');
  char state = 0;
  pid_t parent = 0;
  std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
  return parent;
}

}  // namespace

std::set<pid_t> Children(const std::set<pid_t>& except) {
  std::set<pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &pid) || except.contains(pid)) continue;
    if (ParentOf(entry->path()) == getpid()) children.insert(pid);
  }
  return children;
}

void ReapOrphans(const std::set<pid_t>& spared) {
  while (true) {
    siginfo_t ended{};
    if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0) return;
    if (spared.contains(ended.si_pid)) return;  // Any behind it are found once its owner has reaped it.
    waitpid(ended.si_pid, nullptr, WNOHANG);
  }
}

void EndDescendants(absl::Duration grace, const std::set<pid_t>& spared) {
  const absl::Time kill_time = absl::Now() + grace;
  const absl::Time deadline = kill_time + absl::Minutes(1);  // For a process stuck in the kernel.
  std::set<pid_t> asked;
  while (absl::Now() < deadline) {
    const std::set<pid_t> children = Children(spared);
    if (children.empty()) return;
    for (const pid_t pid : children) {
      if (waitpid(pid, nullptr, WNOHANG) != 0) continue;
      if (absl::Now() >= kill_time) {
        kill(pid, SIGKILL);
      } else if (asked.insert(pid).second) {
        kill(pid, SIGTERM);
        kill(pid, SIGCONT);
      }
    }
    absl::SleepFor(absl::Milliseconds(10));
  }
}

}  // namespace emberps
