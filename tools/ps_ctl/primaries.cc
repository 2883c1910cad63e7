// The commands that give a shard another primary.
#include <iostream>

#include "absl/flags/flag.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "rpc/calls.h"
#include "tools/ps_ctl/cluster_poller.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/support/report.h"

ABSL_FLAG(bool, accept_data_loss, false, "Confirms that acknowledged changes which the member lacks are given up.");

namespace emberps {
namespace {

constexpr const char* kHandoverUsage = R"(Usage: ps_ctl handover SHARD

Makes an in-sync standby the primary of SHARD, which is I or I/N. Nothing is lost. It returns when
the new primary takes calls, and the old one is its standby or has had 5 seconds to become it.)";

constexpr const char* kPromoteUsage = R"(Usage: ps_ctl promote SHARD ADDRESS --accept_data_loss

Makes the member at ADDRESS the primary of SHARD, which is I or I/N, although it is not in sync.
Acknowledged changes that it lacks are lost. This is for a shard that has lost its last in-sync
member, or whose record etcd has lost. Choose the member with the highest term in ps_ctl status, and
among those the one with the highest sequence.)";

constexpr Milliseconds kRequestWait(10'000);
// Each is a little longer than a server tries.
constexpr Milliseconds kHandoverAttempt(5000);
constexpr Milliseconds kPromotionAttempt(12'000);
// A member that has taken the term may have a long journal to replay.
constexpr Milliseconds kTakeOverWait(600'000);
constexpr Milliseconds kRejoinWait(5000);

struct ShardArgument {
  static absl::StatusOr<ShardArgument> Parse(const std::string& text) {
    const std::vector<absl::string_view> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
    ShardArgument shard;
    if (!absl::SimpleAtoi(parts[0], &shard.index) ||
        (parts.size() == 2 && !absl::SimpleAtoi(parts[1], &shard.count.emplace()))) {
      return absl::InvalidArgumentError("SHARD must be an index or I/N, but is " + Quoted(text));
    }
    return shard;
  }

  uint32_t index = 0;
  std::optional<uint32_t> count;
};

// The first view of a cluster that has `shard`.
absl::StatusOr<ClusterView> FindCluster(ClusterPoller& poller, absl::string_view command, ShardArgument shard,
                                        const ClusterPoller::Condition& enough) {
  EMBER_ASSIGN_OR_RETURN(std::optional<ClusterView> view, poller.Poll(enough));
  if (!view) return NeedsEtcd(command);
  EMBER_RETURN_IF_ERROR(view->list_error);
  if (shard.index < view->num_shards && shard.count.value_or(view->num_shards) == view->num_shards) return *view;
  return absl::InvalidArgumentError(absl::StrCat("cluster ", Quoted(view->name), " has no shard ", shard.index,
                                                 shard.count ? absl::StrCat("/", *shard.count) : "",
                                                 ": its number of shards is ", view->num_shards));
}

absl::Status Administer(const ClusterPoller& poller, const std::string& address, const v1::AdministerRequest& request) {
  RpcClient client({address}, poller.connector());
  return WithContext(CallOne(client, 0, kAdminister, request, {.deadline = kRequestWait}).status(),
                     "server " + address);
}

const ClusterView::Member* MemberAt(const ClusterView& view, uint32_t shard, const std::string& address) {
  for (const ClusterView::Member* member : view.MembersOf(shard)) {
    if (member->address == address) return member;
  }
  return nullptr;
}

// Waits until a member that `is_wanted` is the shard's active primary, in a term after `term`. It fails early if none
// has taken such a term within `attempt`.
absl::StatusOr<ClusterView::Member> AwaitNewPrimary(ClusterPoller& poller, uint32_t shard, uint64_t term,
                                                    Milliseconds attempt,
                                                    const std::function<bool(const std::string&)>& is_wanted) {
  const Clock::time_point start = Clock::now();
  Deadline give_up = start + attempt;
  const auto has_taken_over = [&](const ClusterView& view) {
    const ClusterView::Member* primary = view.PrimaryOf(shard);
    absl::Status led = view.CheckShard(shard, /*copies=*/0);
    if (primary != nullptr && is_wanted(primary->address) && primary->term > term) {
      give_up = Clock::now() + attempt;
      return led;
    }
    const std::string state = led.ok() ? "the primary is " + primary->address : std::string(led.message());
    return Clock::now() < give_up ? absl::UnavailableError(state) : absl::AbortedError(state);
  };
  EMBER_ASSIGN_OR_RETURN(const ClusterView view, poller.Await(has_taken_over, start + kTakeOverWait));
  return *view.PrimaryOf(shard);
}

void PrintNewPrimary(const ClusterView::Member& primary, std::vector<std::pair<std::string, std::string>> more_json,
                     const std::string& more_text) {
  const uint64_t term = primary.term.value_or(0);
  if (!absl::GetFlag(FLAGS_json)) {
    std::cout << primary.address << " is the primary of shard " << primary.shard.ToString() << ", in term " << term
              << more_text << "\n";
    return;
  }
  more_json.insert(more_json.begin(), {{"shard", absl::StrCat(primary.shard.index)},
                                       {"primary", JsonString(primary.address)},
                                       {"term", absl::StrCat(term)}});
  std::cout << JsonObject(more_json) << "\n";
}

absl::StatusOr<int> HandOver(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 1, 1, "handover SHARD"));
  EMBER_ASSIGN_OR_RETURN(const ShardArgument shard, ShardArgument::Parse(arguments.words[0]));
  EMBER_ASSIGN_OR_RETURN(const ServerList servers, ServerList::Resolve());
  ClusterPoller poller(servers.listed, servers.connector);
  const auto is_led = [&](const ClusterView& view) { return view.CheckShard(shard.index, /*copies=*/0); };
  EMBER_RETURN_IF_ERROR(FindCluster(poller, "handover", shard, is_led).status());
  // A failover that is under way is soon over.
  EMBER_ASSIGN_OR_RETURN(const ClusterView before, poller.Await(is_led, Clock::now() + kHandoverAttempt));
  const ClusterView::Member& old = *before.PrimaryOf(shard.index);

  v1::AdministerRequest request;
  request.mutable_hand_over()->set_term(old.status->member().term());
  EMBER_RETURN_IF_ERROR(Administer(poller, old.address, request));
  const absl::StatusOr<ClusterView::Member> primary =
      AwaitNewPrimary(poller, shard.index, request.hand_over().term(), kHandoverAttempt,
                      [&](const std::string& address) { return address != old.address; });
  EMBER_RETURN_IF_ERROR(WithContext(primary.status(), "no standby has taken over"));

  const auto has_rejoined = [&](const ClusterView& view) {
    const ClusterView::Member* member = MemberAt(view, shard.index, old.address);
    return member != nullptr && view.IsCopy(*member) ? absl::OkStatus() : absl::UnavailableError("not in sync");
  };
  const bool rejoined = poller.Await(has_rejoined, Clock::now() + kRejoinWait).ok();
  PrintNewPrimary(*primary, {{"previous", JsonString(old.address)}, {"previous_in_sync", rejoined ? "true" : "false"}},
                  absl::StrCat("; ", old.address, rejoined ? " is its standby" : " is not in sync yet"));
  return 0;
}

absl::Status NotAMember(const ClusterView& view, uint32_t shard, const std::string& address) {
  std::vector<std::string> addresses;
  for (const ClusterView::Member* member : view.MembersOf(shard)) addresses.push_back(member->address);
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(address), " is not a member of shard ", Shard{shard, view.num_shards}.ToString(), " of cluster ",
      Quoted(view.name), ", which has ", addresses.empty() ? "none" : absl::StrJoin(addresses, ", ")));
}

absl::StatusOr<int> Promote(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 2, 2, "promote SHARD ADDRESS --accept_data_loss"));
  EMBER_ASSIGN_OR_RETURN(const ShardArgument shard, ShardArgument::Parse(arguments.words[0]));
  const std::string& address = arguments.words[1];
  if (!absl::GetFlag(FLAGS_accept_data_loss)) {
    return absl::InvalidArgumentError(
        "promote loses the acknowledged changes that the member lacks, so it needs --accept_data_loss; ps_ctl handover "
        "loses nothing");
  }
  EMBER_ASSIGN_OR_RETURN(const ServerList servers, ServerList::Resolve());
  ClusterPoller poller(servers.listed, servers.connector);
  EMBER_ASSIGN_OR_RETURN(const ClusterView before, FindCluster(poller, "promote", shard, /*enough=*/nullptr));
  const ClusterView::Member* member = MemberAt(before, shard.index, address);
  if (member == nullptr) return NotAMember(before, shard.index, address);
  EMBER_RETURN_IF_ERROR(WithContext(member->status.status(), "server " + address + " does not answer"));

  v1::AdministerRequest request;
  request.mutable_promote()->set_term(member->status->member().term());
  EMBER_RETURN_IF_ERROR(Administer(poller, address, request));
  const absl::StatusOr<ClusterView::Member> primary =
      AwaitNewPrimary(poller, shard.index, request.promote().term(), kPromotionAttempt,
                      [&](const std::string& candidate) { return candidate == address; });
  EMBER_RETURN_IF_ERROR(WithContext(primary.status(), address + " has not become the primary"));
  PrintNewPrimary(*primary, {}, "");
  return 0;
}

}  // namespace

Command HandoverCommand() {
  return {"handover",
          "Make an in-sync standby its shard's primary.",
          {.usage = kHandoverUsage, .flags = {"servers", "json"}},
          &HandOver};
}

Command PromoteCommand() {
  return {"promote",
          "Make a member that is not in sync the primary, and lose what it lacks.",
          {.usage = kPromoteUsage, .flags = {"servers", "json", "accept_data_loss"}},
          &Promote};
}

}  // namespace emberps
