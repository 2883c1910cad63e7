// The command that moves a cluster onto another number of shards.

#include <iostream>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/limits.h"
#include "common/text.h"
#include "rpc/calls.h"
#include "rpc/route_finder.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/ps_ctl/overview.h"
#include "tools/ps_ctl/rescale_coordinator.h"
#include "tools/ps_ctl/rescale_progress.h"
#include "tools/support/report.h"

ABSL_FLAG(bool, cancel, false, "End the rescale that is under way. The cluster stays as it is.");

namespace emberps {
namespace {

constexpr const char* kRescaleUsage = R"(Usage: ps_ctl rescale M [--cancel]

Moves a cluster under etcd onto the servers that were started, empty, with --shard J/M. Jobs and
readers go on meanwhile, and follow by themselves. When it returns, the old servers may be destroyed.
If it is interrupted, run it again to go on, or with --cancel to give the rescale up.)";

using Step = RescaleCoordinator::Step;

// A spare that has just started is in every server's map by then.
constexpr Milliseconds kSpareWait(3000);
constexpr Milliseconds kStepWait(3000);
constexpr Milliseconds kCopyPoll(100);
constexpr Milliseconds kPausePollPeriod(5);
// How long the cluster's record may take to reach the servers.
constexpr Milliseconds kPropagationWait(5000);
// An idle client has heard of the new servers by then. A server's own map is up to a second old.
constexpr Milliseconds kClientWait = RouteFinder::kRefreshPeriod + Milliseconds(1500);

class Rescale {
 public:
  Rescale(const ServerList& servers, std::optional<uint32_t> num_shards)
      : servers_(servers), num_shards_(num_shards), poller_(servers.listed, servers.connector, /*brief=*/false) {}

  absl::Status Run() {
    EMBER_RETURN_IF_ERROR(LookFirst());
    const uint32_t before = view_.record.num_shards();
    const bool moves = before != num_shards_ || view_.record.has_rescale();
    if (moves) {
      if (!view_.record.has_rescale()) EMBER_RETURN_IF_ERROR(Begin());
      EMBER_RETURN_IF_ERROR(CheckNoOther());
      for (const std::string& loss : FindLosses(view_, *num_shards_)) std::cerr << "warning: " << loss << "\n";
      std::cerr << "rescaling from " << before << " to " << *num_shards_
                << " shards; if this is interrupted, run it again, or with --cancel\n";
      EMBER_RETURN_IF_ERROR(Drive());
    }
    const double seconds = SecondsSince(start_);
    EMBER_RETURN_IF_ERROR(
        WithContext(AwaitNewSet(), absl::StrCat("the cluster has ", *num_shards_, " shards now, but")));
    Report(before, seconds);
    return absl::OkStatus();
  }

  absl::Status Cancel() {
    EMBER_RETURN_IF_ERROR(LookFirst());
    const bool was_under_way = view_.record.has_rescale();
    if (was_under_way && num_shards_) EMBER_RETURN_IF_ERROR(CheckNoOther());
    const uint64_t set = view_.record.set();
    for (const Deadline deadline = Clock::now() + kPropagationWait; view_.record.has_rescale() || IsAheadOfRecord();) {
      Step step;
      step.set_step(Step::CANCEL);
      step.set_cause("ps_ctl rescale --cancel was run");
      if (absl::Status sent = Send(step); !sent.ok() && Clock::now() >= deadline) return sent;
    }
    if (view_.record.set() != set || view_.record.num_shards() == num_shards_) {
      return absl::FailedPreconditionError(absl::StrCat("there is nothing to cancel: the cluster has ",
                                                        view_.record.num_shards(),
                                                        " shards; to go back, rescale it again"));
    }
    // The new servers empty their data directories, and a paused shard opens.
    AwaitPropagation([](const v1::MemberStatus& said) {
      return said.role() == v1::MemberStatus::SPARE ? !said.rescale().has_set()
                                                    : said.rescale().transit().state() == v1::Transit::OPEN;
    });
    if (absl::GetFlag(FLAGS_json)) {
      std::cout << JsonObject(
          {{"num_shards", absl::StrCat(view_.record.num_shards())}, {"cancelled", was_under_way ? "true" : "false"}});
    } else {
      std::cout << (was_under_way ? "the rescale is cancelled" : "no rescale is under way")
                << ", and the cluster keeps its " << view_.record.num_shards() << " shards";
    }
    std::cout << "\n";
    return absl::OkStatus();
  }

 private:
  // A silent standby or retired server must not hold up a pause.
  static absl::Status HasEveryLeader(const ClusterView& view) {
    const v1::ClusterRecord& record = view.record;
    const auto is_led = [&](uint64_t set, uint32_t count) {
      return std::ranges::count(view.LeadersOf(set, count), nullptr) == 0;
    };
    return record.num_shards() != 0 && is_led(record.set(), record.num_shards()) &&
                   is_led(record.rescale().set(), record.rescale().num_shards())
               ? absl::OkStatus()
               : absl::UnavailableError("a shard has no primary");
  }

  absl::Status Look(const ClusterPoller::Condition& enough = nullptr) {
    EMBER_ASSIGN_OR_RETURN(std::optional<ClusterView> view, poller_.Poll(enough));
    if (!view) return NeedsEtcd("rescale");
    EMBER_RETURN_IF_ERROR(view->list_error);
    // The servers hear of a step a moment after it was taken.
    if (view_.record.version() > view->record.version()) view->record = view_.record;
    view_ = *std::move(view);
    if (view_.record.num_shards() != 0) return absl::OkStatus();
    return absl::UnavailableError("no server that answers has the cluster's record");
  }

  // Busy servers may all miss one round.
  absl::Status LookFirst() {
    for (const Deadline deadline = Clock::now() + kPropagationWait;; std::this_thread::sleep_for(kCopyPoll)) {
      absl::Status status = Look();
      if (!absl::IsUnavailable(status) || Clock::now() >= deadline) return status;
    }
  }

  // The latest version that a member acts on, which exceeds the record's only after etcd has lost its data.
  uint64_t LatestRemembered() const {
    uint64_t latest = 0;
    for (const ClusterView::Member& member : view_.members) {
      if (!member.status.ok()) continue;
      const v1::RescaleStatus& said = member.status->member().rescale();
      latest = std::max({latest, said.set(), said.transit().pause()});
    }
    return latest;
  }
  bool IsAheadOfRecord() const { return LatestRemembered() > view_.record.version(); }

  // Has one of the servers take the step, unless the record has changed. They take turns, since any may be cut off.
  absl::Status Send(Step step) {
    std::vector<std::string> addresses;
    for (const ClusterView::Member& member : view_.members) {
      if (member.status.ok()) addresses.push_back(member.address);
    }
    if (addresses.empty()) return absl::UnavailableError("no server answers");
    const std::string& address = addresses[failed_sends_ % addresses.size()];
    v1::AdministerRequest request;
    *request.mutable_rescale() = std::move(step);
    request.mutable_rescale()->set_version(view_.record.version());
    request.mutable_rescale()->set_above(LatestRemembered());
    RpcClient client({address}, servers_.connector);
    const absl::StatusOr<v1::AdministerReply> reply = TryOne(client, 0, kAdminister, request, kStepWait);
    if (reply.ok()) {
      view_.record = reply->record();
    } else {
      ++failed_sends_;
      std::this_thread::sleep_for(kCopyPoll);
    }
    if (absl::IsDeadlineExceeded(reply.status())) return absl::UnavailableError("server " + address + " is silent");
    return WithContext(reply.status(), "server " + address);
  }

  absl::Status CheckNoOther() const {
    const uint32_t target = view_.record.rescale().num_shards();
    if (target == num_shards_) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat("a rescale to ", target,
                                                      " shards is under way: run ps_ctl rescale ", target,
                                                      " to finish it, or add --cancel to give it up"));
  }

  absl::Status Begin() {
    for (const Deadline deadline = Clock::now() + kSpareWait; !view_.record.has_rescale();) {
      absl::Status status = CheckSpares(view_, *num_shards_);
      if (status.ok()) status = CheckTogether();
      if (status.ok()) {
        Step step;
        step.set_num_shards(*num_shards_);
        status = Send(step);
      }
      if (view_.record.has_rescale()) break;
      if (!status.ok() && (!IsRetryable(status) || Clock::now() >= deadline)) return status;
      std::this_thread::sleep_for(kCopyPoll);
      EMBER_RETURN_IF_ERROR(Look());
    }
    return absl::OkStatus();
  }

  // The new set would hide that a shard has lost data, since it has none of the old rosters.
  absl::Status CheckTogether() const {
    const absl::Status problem =
        StatusPoller(servers_.listed, servers_.connector).Poll(ClusterPoller::kAnswerWait).problem;
    return absl::IsUnavailable(problem) ? absl::OkStatus() : problem;
  }

  absl::Status Drive() {
    using State = RescaleCoordinator::Decision::State;
    RescaleCoordinator coordinator(view_.record.rescale().set(), Clock::now());
    Deadline next_line = Clock::now();
    for (Clock::time_point in_touch_at = Clock::now();;) {
      const RescaleCoordinator::Decision decision = coordinator.Decide(view_, Clock::now());
      if (decision.state == State::kSwitched) return absl::OkStatus();
      if (decision.state == State::kCancelled) {
        return absl::AbortedError(absl::StrCat("the rescale was cancelled, and the cluster keeps its ",
                                               view_.record.num_shards(), " shards: ", view_.record.cancellation()));
      }
      const std::string line = progress_.Describe(view_, Clock::now());
      if (Clock::now() >= next_line) {
        std::cerr << line << (decision.obstacle.empty() ? "" : "; ") << decision.obstacle << "\n";
        next_line = Clock::now() + std::chrono::seconds(1);
      }
      const absl::Status contact = decision.step ? Send(*decision.step) : CheckEtcd();
      if (contact.ok()) in_touch_at = Clock::now();
      if (!contact.ok() &&
          (!IsRetryable(contact) || Clock::now() > in_touch_at + 2 * RescaleCoordinator::kLongestOutage)) {
        return WithContext(contact, "the rescale is unfinished, so run this again or with --cancel");
      }
      if (decision.step && contact.ok() && !view_.record.has_rescale()) continue;
      std::this_thread::sleep_for(view_.record.rescale().pausing() ? kPausePollPeriod : kCopyPoll);
      EMBER_RETURN_IF_ERROR(Look(HasEveryLeader));
    }
  }

  absl::Status CheckEtcd() const {
    absl::Status status = absl::UnavailableError("no server answers");
    for (const ClusterView::Member& member : view_.members) {
      if (!member.status.ok()) continue;
      if (member.status->member().etcd_error().empty()) return absl::OkStatus();
      status = absl::UnavailableError(member.status->member().etcd_error());
    }
    return status;
  }

  // Gives the members that answer a few seconds to be as `has_heard` wants.
  void AwaitPropagation(const std::function<bool(const v1::MemberStatus&)>& has_heard) {
    const auto all_have_heard = [&](const ClusterView& view) {
      const auto has = [&](const auto& member) { return !member.status.ok() || has_heard(member.status->member()); };
      return std::ranges::all_of(view.members, has) ? absl::OkStatus() : absl::UnavailableError("");
    };
    // One that is cut off from etcd hears of it later, and does no harm meanwhile.
    poller_.Await(all_have_heard, Clock::now() + kPropagationWait).IgnoreError();
  }

  absl::Status AwaitNewSet() {
    const uint64_t set = view_.record.set();
    const auto is_open = [&](const ClusterView& view) {
      const std::vector<const ClusterView::Member*> leaders = view.LeadersOf(set, *num_shards_);
      for (uint32_t shard = 0; shard < leaders.size(); ++shard) {
        const bool serves = leaders[shard] != nullptr && leaders[shard]->primary && leaders[shard]->active() &&
                            leaders[shard]->status->member().rescale().transit().state() == v1::Transit::OPEN;
        if (!serves) return absl::UnavailableError(absl::StrCat("shard ", shard, " takes no calls: see ps_ctl status"));
      }
      return absl::OkStatus();
    };
    EMBER_ASSIGN_OR_RETURN(view_, poller_.Await(is_open, Clock::now() + RescaleCoordinator::kLongestOutage));
    AwaitPropagation([&](const v1::MemberStatus& said) { return said.rescale().record().set() >= set; });
    const auto is_of_old_set = [&](const ClusterView::Member& member) {
      return member.status.ok() && member.status->member().rescale().has_set() &&
             member.status->member().rescale().set() < set;
    };
    if (std::ranges::any_of(view_.members, is_of_old_set)) std::this_thread::sleep_until(start_ + kClientWait);
    return absl::OkStatus();
  }

  void Report(uint32_t before, double seconds) const {
    const uint64_t rows = progress_.rows();
    const std::chrono::duration<double> copying = progress_.copied_at().value_or(start_) - start_;
    std::vector<std::string> primaries;
    for (const ClusterView::Member* primary : view_.LeadersOf(view_.record.set(), *num_shards_)) {
      primaries.push_back(primary->address);
    }
    const std::string servers = absl::StrJoin(primaries, ",");
    if (absl::GetFlag(FLAGS_json)) {
      std::cout << JsonObject({{"num_shards", absl::StrCat(*num_shards_)},
                               {"previous_num_shards", absl::StrCat(before)},
                               {"rows", absl::StrCat(rows)},
                               {"seconds", JsonNumber(seconds)},
                               {"copy_seconds", JsonNumber(copying.count())},
                               {"servers", JsonString(servers)}});
    } else if (before == num_shards_) {
      std::cout << "the cluster has " << before << " shards already";
    } else {
      std::cout << absl::StrFormat(
          "the cluster has %d shards: %d rows were moved and checked in %.1f s, at %.0f rows/s\n"
          "the old servers may be destroyed; programs that start from now on need EMBERPS_SERVERS=%s",
          *num_shards_, rows, seconds, static_cast<double>(rows) / seconds, servers);
    }
    std::cout << "\n";
  }

  const ServerList& servers_;
  // Only a cancellation may lack it.
  const std::optional<uint32_t> num_shards_;
  const Clock::time_point start_ = Clock::now();
  ClusterPoller poller_;
  ClusterView view_;
  RescaleProgress progress_;
  size_t failed_sends_ = 0;
};

absl::StatusOr<int> RunRescale(const CommandArguments& arguments) {
  const bool cancels = absl::GetFlag(FLAGS_cancel);
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, cancels ? 0 : 1, 1, "rescale M [--cancel]"));
  std::optional<uint32_t> num_shards;
  if (!arguments.words.empty() &&
      (!absl::SimpleAtoi(arguments.words[0], &num_shards.emplace()) || num_shards == 0U || num_shards > kMaxServers)) {
    return absl::InvalidArgumentError(
        absl::StrCat("M must be a number of shards from 1 to ", kMaxServers, ", but is ", Quoted(arguments.words[0])));
  }
  EMBER_ASSIGN_OR_RETURN(const ServerList servers, ServerList::Resolve());
  Rescale rescale(servers, num_shards);
  EMBER_RETURN_IF_ERROR(cancels ? rescale.Cancel() : rescale.Run());
  return 0;
}

}  // namespace

Command RescaleCommand() {
  return {"rescale",
          "Move a cluster onto another number of shards, while it runs.",
          {.usage = kRescaleUsage, .flags = {"servers", "json", "cancel"}},
          &RunRescale};
}

}  // namespace emberps
