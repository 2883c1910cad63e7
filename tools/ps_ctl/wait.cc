#include <iostream>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "config/addresses.h"
#include "rpc/calls.h"
#include "tools/ps_ctl/cluster_poller.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/ps_ctl/status_report.h"
#include "tools/support/report.h"

ABSL_FLAG(int, copies, 1, "How many members of each shard must be in sync and answer, counting the primary.");
ABSL_FLAG(int, timeout, 300, "The seconds after which it fails. With 0 it looks once.");

namespace emberps {
namespace {

constexpr const char* kWaitUsage = R"(Usage: ps_ctl wait [--copies C] [--timeout SECONDS]

Returns when every shard has a primary and C members, counting it, that are in sync and answer now.
The servers need not have started yet. Without etcd, it returns when every listed server answers.)";

// UNAVAILABLE while a server of a fixed list is silent.
absl::Status CheckEveryServer(const ServerList& servers) {
  const std::vector<std::string> addresses = EveryReplica(servers.listed);
  RpcClient client(addresses, servers.connector);
  const v1::StatusRequest request = BriefStatusRequest();
  const auto replies = TryEach(client, client.Servers(), kStatus, request, ClusterPoller::kAnswerWait);
  std::vector<std::string> silent;
  for (size_t i = 0; i < replies.size(); ++i) {
    const absl::Status status = WithContext(replies[i].status(), "server " + addresses[i] + " does not answer");
    if (!IsRetryable(status)) EMBER_RETURN_IF_ERROR(status);
    if (!status.ok()) silent.emplace_back(status.message());
  }
  return silent.empty() ? absl::OkStatus() : absl::UnavailableError(absl::StrJoin(silent, "; "));
}

// Returns what to print, or UNAVAILABLE if the servers are not ready yet.
absl::StatusOr<std::string> LookOnce(const ServerList& servers, ClusterPoller& poller, uint32_t copies) {
  const bool json = absl::GetFlag(FLAGS_json);
  const auto is_ready = [&](const ClusterView& view) { return view.CheckEveryShard(copies); };
  EMBER_ASSIGN_OR_RETURN(const std::optional<ClusterView> view, poller.Poll(is_ready));
  if (!view) {
    if (copies > 1) return NeedsEtcd(absl::StrCat("--copies ", copies));
    EMBER_RETURN_IF_ERROR(CheckEveryServer(servers));
    return json ? JsonObject({{"cluster", "null"}, {"shards", "[]"}}) : "every server answers";
  }
  EMBER_RETURN_IF_ERROR(view->list_error);
  EMBER_RETURN_IF_ERROR(is_ready(*view));
  if (json) return JsonObject({{"cluster", JsonString(view->name)}, {"shards", ShardsJson(*view)}});
  return absl::StrCat("every shard has a primary", copies > 1 ? absl::StrCat(" and ", copies, " members in sync") : "");
}

absl::StatusOr<int> WaitForServers(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 0, 0, "wait [--copies C] [--timeout SECONDS]"));
  const int copies = absl::GetFlag(FLAGS_copies);
  const int timeout = absl::GetFlag(FLAGS_timeout);
  if (copies < 1) return absl::InvalidArgumentError(absl::StrCat("--copies must be at least 1, not ", copies));
  if (timeout < 0) return absl::InvalidArgumentError(absl::StrCat("--timeout must be at least 0, not ", timeout));
  EMBER_ASSIGN_OR_RETURN(const ServerList servers, ServerList::Resolve());
  ClusterPoller poller(servers.listed, servers.connector);
  const Deadline deadline = Clock::now() + std::chrono::seconds(timeout);
  while (true) {
    const absl::StatusOr<std::string> report = LookOnce(servers, poller, copies);
    if (report.ok()) {
      std::cout << *report << "\n";
      return 0;
    }
    if (!IsRetryable(report.status())) return report.status();
    if (Clock::now() >= deadline) return WithContext(report.status(), absl::StrCat("not ready after ", timeout, " s"));
    std::this_thread::sleep_for(Milliseconds(100));
  }
}

}  // namespace

Command WaitCommand() {
  return {"wait",
          "Wait until every shard has a primary and enough copies.",
          {.usage = kWaitUsage, .flags = {"servers", "json", "copies", "timeout"}},
          &WaitForServers};
}

}  // namespace emberps
