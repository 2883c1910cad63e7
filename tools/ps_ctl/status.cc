#include <unistd.h>

#include <iostream>
#include <set>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/role_name.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "config/addresses.h"
#include "config/communicator_settings.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/ps_ctl/overview.h"
#include "tools/support/report.h"

ABSL_DECLARE_FLAG(std::string, servers);
ABSL_FLAG(bool, watch, false, "Show it anew every second, with request rates, until interrupted.");

namespace emberps {
namespace {

std::string RoleCell(const v1::ServerStatus& status) {
  if (status.has_serving()) return "serving " + Cell(status.serving().checkpoint());
  if (!status.has_follower()) return RoleName(status);
  const v1::FollowerStatus& follower = status.follower();
  return absl::StrFormat("following %s, %d behind (%.1f s)", follower.source(), follower.lag_records(),
                         follower.lag_s());
}

std::vector<std::string> ServerLine(const std::string& address, const v1::ServerStatus& status) {
  const v1::CacheStatus& cache = status.cache();
  const v1::JournalStatus& journal = status.journal();
  const auto asked = static_cast<double>(cache.hits() + cache.misses());
  return {address,
          Shard{status.shard(), status.num_shards()}.ToString(),
          RoleCell(status),
          HumanBytes(cache.used_bytes()) + " of " + HumanBytes(cache.capacity_bytes()),
          asked == 0 ? "-" : absl::StrFormat("%.1f%%", 100 * static_cast<double>(cache.hits()) / asked),
          HumanBytes(cache.unwritten_bytes()),
          HumanBytes(status.store_bytes()),
          journal.durability(),
          absl::StrCat(HumanBytes(journal.bytes()), " of ", HumanBytes(journal.capacity_bytes()), ", ",
                       HumanBytes(journal.bytes_per_s()), "/s")};
}

// The traffic of server `index` between two overviews, unless it was away or has restarted.
std::string RatesCell(const Overview& before, const Overview& now, size_t index) {
  if (!before.servers[index].status.ok()) return "-";
  const v1::TrafficStatus& from = before.servers[index].status->traffic();
  const v1::TrafficStatus& to = now.servers[index].status->traffic();
  if (to.reads() < from.reads() || to.writes() < from.writes()) return "-";
  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  return absl::StrFormat("%.0f, %.0f", static_cast<double>(to.reads() - from.reads()) / seconds,
                         static_cast<double>(to.writes() - from.writes()) / seconds);
}

std::string ServersText(const Overview& overview, const std::optional<Overview>& before) {
  std::vector<std::vector<std::string>> lines = {
      {"SERVER", "SHARD", "ROLE", "CACHE", "HITS", "UNWRITTEN", "ROCKSDB", "DURABILITY", "JOURNAL"}};
  if (before) lines.back().emplace_back("READS, WRITES/S");
  for (size_t index = 0; index < overview.servers.size(); ++index) {
    const auto& [address, listed, status, stranger] = overview.servers[index];
    if (!status.ok()) {
      lines.push_back({address, listed.ToString(), "does not answer: " + Quoted(status.status().message())});
      continue;
    }
    lines.push_back(ServerLine(address, *status));
    if (before) lines.back().push_back(RatesCell(*before, overview, index));
    if (!stranger.empty()) lines.push_back({"", stranger});
    for (const std::string& damage : status->store().damage()) lines.push_back({"", "damage: " + Cell(damage)});
    if (const std::string& error = status->write_back_error(); !error.empty()) {
      lines.push_back({"", "write-back has stopped: " + Cell(error)});
    }
    if (const std::string& error = status->follower().error(); !error.empty()) {
      lines.push_back({"", "cannot follow: " + Cell(error)});
    }
  }
  return AlignedTable(lines);
}

std::string WorkersCell(const v1::JobStatus& job) {
  std::vector<uint32_t> absent;
  const std::set<uint32_t> live(job.live_ranks().begin(), job.live_ranks().end());
  for (uint32_t rank = 0; rank < job.world_size(); ++rank) {
    if (!live.contains(rank)) absent.push_back(rank);
  }
  std::string text = absl::StrCat(live.size(), " of ", job.world_size());
  if (!absent.empty()) absl::StrAppend(&text, ", without ", RankList(absent));
  if (!job.waiting_for().empty()) absl::StrAppend(&text, "; the step waits for ", RankList(job.waiting_for()));
  return text;
}

std::string AsText(const Overview& overview, const std::optional<Overview>& before) {
  std::string text = ServersText(overview, before);

  std::vector<std::vector<std::string>> lines = {{"TABLE", "SIZE", "OPTIMIZER", "LR", "OVERFLOWS"}};
  for (const auto& [name, table] : overview.tables) {
    const std::string size = IsDense(table.spec()) ? "dense " + absl::StrJoin(table.spec().shape(), " x ")
                                                   : absl::StrCat(table.rows(), " rows x ", table.spec().dim());
    lines.push_back(
        {Cell(name), size, OptimizerName(table.spec()), absl::StrCat(table.lr()), absl::StrCat(table.overflows())});
  }
  if (lines.size() > 1) text += "\n" + AlignedTable(lines);

  lines = {{"JOB", "MODE", "WORKERS"}};
  for (const auto& [name, job] : overview.jobs) {
    lines.push_back(
        {Cell(name), job.step() > 0 ? absl::StrCat(job.mode(), ", step ", job.step()) : job.mode(), WorkersCell(job)});
  }
  if (lines.size() > 1) text += "\n" + AlignedTable(lines);
  return text;
}

std::string FollowerJson(const v1::FollowerStatus& follower) {
  return JsonObject({{"source", JsonString(follower.source())},
                     {"lag_records", absl::StrCat(follower.lag_records())},
                     {"lag_s", JsonNumber(follower.lag_s())},
                     {"copies", absl::StrCat(follower.copies())},
                     {"error", JsonString(follower.error())}});
}

std::string ServerJson(const Overview::Server& server) {
  if (!server.status.ok()) {
    return JsonObject({{"address", JsonString(server.address)},
                       {"up", "false"},
                       {"error", JsonString(server.status.status().message())}});
  }
  const v1::ServerStatus& status = *server.status;
  std::vector<std::string> damage;
  for (const std::string& each : status.store().damage()) damage.push_back(JsonString(each));
  return JsonObject({
      {"address", JsonString(server.address)},
      {"up", "true"},
      {"shard", absl::StrCat(status.shard())},
      {"num_shards", absl::StrCat(status.num_shards())},
      {"role", JsonString(RoleName(status))},
      {"checkpoint", status.has_serving() ? JsonString(status.serving().checkpoint()) : "null"},
      {"follower", status.has_follower() ? FollowerJson(status.follower()) : "null"},
      {"reads", absl::StrCat(status.traffic().reads())},
      {"writes", absl::StrCat(status.traffic().writes())},
      {"cache_capacity_bytes", absl::StrCat(status.cache().capacity_bytes())},
      {"cache_used_bytes", absl::StrCat(status.cache().used_bytes())},
      {"cache_unwritten_bytes", absl::StrCat(status.cache().unwritten_bytes())},
      {"cache_rows", absl::StrCat(status.cache().rows())},
      {"cache_hits", absl::StrCat(status.cache().hits())},
      {"cache_misses", absl::StrCat(status.cache().misses())},
      {"store_bytes", absl::StrCat(status.store_bytes())},
      {"durability", JsonString(status.journal().durability())},
      {"journal_capacity_bytes", absl::StrCat(status.journal().capacity_bytes())},
      {"journal_bytes", absl::StrCat(status.journal().bytes())},
      {"journal_bytes_per_s", absl::StrCat(status.journal().bytes_per_s())},
      {"write_back_error", JsonString(status.write_back_error())},
      {"lost_data", JsonString(server.stranger)},
      {"damage", JsonArray(damage)},
  });
}

std::string AsJson(const Overview& overview) {
  std::vector<std::string> servers;
  for (const Overview::Server& server : overview.servers) servers.push_back(ServerJson(server));
  std::vector<std::string> tables;
  for (const auto& [name, table] : overview.tables) {
    const bool dense = IsDense(table.spec());
    tables.push_back(JsonObject({{"name", JsonString(name)},
                                 {dense ? "shape" : "dim", dense ? "[" + absl::StrJoin(table.spec().shape(), ", ") + "]"
                                                                 : absl::StrCat(table.spec().dim())},
                                 {"rows", absl::StrCat(table.rows())},
                                 {"waiting_rows", absl::StrCat(table.waiting_rows())},
                                 {"optimizer", JsonString(OptimizerName(table.spec()))},
                                 {"lr", JsonNumber(table.lr())},
                                 {"overflows", absl::StrCat(table.overflows())}}));
  }
  std::vector<std::string> jobs;
  for (const auto& [name, job] : overview.jobs) {
    jobs.push_back(JsonObject({{"name", JsonString(name)},
                               {"mode", JsonString(job.mode())},
                               {"world_size", absl::StrCat(job.world_size())},
                               {"step", absl::StrCat(job.step())},
                               {"live_ranks", "[" + absl::StrJoin(job.live_ranks(), ", ") + "]"},
                               {"waiting_for", "[" + absl::StrJoin(job.waiting_for(), ", ") + "]"}}));
  }
  return JsonObject({{"servers", JsonArray(servers)}, {"tables", JsonArray(tables)}, {"jobs", JsonArray(jobs)}}) + "\n";
}

// Ends only when nobody reads the output any more.
absl::Status WatchServers(StatusPoller& poller, Milliseconds deadline) {
  const bool json = absl::GetFlag(FLAGS_json);
  const char* const clear_screen = "\x1b[H\x1b[2J";
  for (std::optional<Overview> before; std::cout;) {
    // A frozen server must not hold up the others' figures for long.
    Overview overview = poller.Poll(std::min(deadline, Milliseconds(2000)));
    if (json) {
      std::cout << AsJson(overview);
    } else {
      std::cout << (isatty(STDOUT_FILENO) != 0 ? clear_screen : "") << AsText(overview, before) << "\n";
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
  const Environment environment = Environment::OfProcess();
  std::vector<std::string> given;
  if (!absl::GetFlag(FLAGS_servers).empty()) given.push_back(absl::GetFlag(FLAGS_servers));
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> shards, ResolveServers(given, environment));
  EMBER_ASSIGN_OR_RETURN(const CommunicatorSettings settings, ResolveSettings({}, environment, /*read_only=*/true));
  EMBER_ASSIGN_OR_RETURN(Connector connector, Connector::From(environment));
  StatusPoller poller(shards, std::move(connector));
  const Milliseconds deadline(settings.rpc_deadline);
  if (absl::GetFlag(FLAGS_watch)) return WatchServers(poller, deadline);
  const Overview overview = poller.Poll(deadline);
  std::cout << (absl::GetFlag(FLAGS_json) ? AsJson(overview) : AsText(overview, std::nullopt)) << std::flush;
  EMBER_RETURN_IF_ERROR(overview.problem);
  return 0;
}

}  // namespace

Command StatusCommand() {
  return {
      "status",
      "Show the servers, the tables and the running jobs.",
      {.usage = "Usage: ps_ctl status [--watch]\n\nShows the servers, the tables and the running jobs. Fails, after "
                "showing the rest, if a server\ndoes not answer, has lost data or has a damaged file.\nThe list of "
                "servers may hold replicas, as in a1|a2,b1|b2.",
       .flags = {"servers", "json", "watch"}},
      &ShowStatus};
}

}  // namespace emberps
