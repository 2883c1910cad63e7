#include <unistd.h>

#include <iostream>
#include <thread>

#include "absl/flags/flag.h"
#include "common/status.h"
#include "common/text.h"
#include "config/communicator_settings.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/ps_ctl/overview.h"
#include "tools/ps_ctl/status_report.h"

ABSL_FLAG(bool, watch, false, "Show it anew every second, with request rates, until interrupted.");

namespace emberps {
namespace {

constexpr const char* kStatusUsage = R"(Usage: ps_ctl status [--watch]

Shows the servers, the tables and the running jobs. Fails, after showing the rest, if a server
does not answer, has lost data or has a damaged file.
The list of servers may hold replicas, as in a1|a2,b1|b2.

Under etcd one live server is enough, and every member is shown. It also fails if a shard has no
primary or a member reports an error, but not for a silent member that is out of sync.)";

// Ends only when nobody reads the output any more.
absl::Status WatchServers(StatusPoller& poller, Milliseconds deadline) {
  const bool json = absl::GetFlag(FLAGS_json);
  const char* const clear_screen = "\x1b[H\x1b[2J";
  for (std::optional<Overview> before; std::cout;) {
    // A frozen server must not hold up the others' figures for long.
    Overview overview = poller.Poll(std::min(deadline, Milliseconds(2000)));
    if (json) {
      std::cout << StatusJson(overview);
    } else {
      std::cout << (isatty(STDOUT_FILENO) != 0 ? clear_screen : "") << StatusText(overview, before) << "\n";
      if (!overview.problem.ok()) std::cout << Quoted(overview.problem.message()) << "\n\n";
    }
    std::cout.flush();
    std::this_thread::sleep_until(overview.time + std::chrono::seconds(1));
    before = std::move(overview);
  }
  return absl::UnavailableError("cannot write to standard output");
}

absl::StatusOr<int> ShowStatus(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 0, 0, "status [--watch]"));
  EMBER_ASSIGN_OR_RETURN(const ServerList servers, ServerList::Resolve());
  EMBER_ASSIGN_OR_RETURN(const CommunicatorSettings settings,
                         ResolveSettings({}, Environment::OfProcess(), /*read_only=*/true));
  StatusPoller poller(servers.listed, servers.connector);
  const Milliseconds deadline(settings.rpc_deadline);
  if (absl::GetFlag(FLAGS_watch)) return WatchServers(poller, deadline);
  const Overview overview = poller.Poll(deadline);
  std::cout << (absl::GetFlag(FLAGS_json) ? StatusJson(overview) : StatusText(overview, std::nullopt)) << std::flush;
  EMBER_RETURN_IF_ERROR(overview.problem);
  return 0;
}

}  // namespace

Command StatusCommand() {
  return {"status",
          "Show the servers, the tables and the running jobs.",
          {.usage = kStatusUsage, .flags = {"servers", "json", "watch"}},
          &ShowStatus};
}

}  // namespace emberps
