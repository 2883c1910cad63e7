#include "tools/ps_ctl/cluster_poller.h"

#include <algorithm>
#include <list>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"
#include "config/addresses.h"
#include "rpc/lane.h"
#include "rpc/methods.h"
#include "rpc/retry.h"

namespace emberps {
namespace {

// After this long without an answer, a round looks whether it has enough.
constexpr Milliseconds kLull(50);
constexpr Milliseconds kPauseBetweenRounds(50);

}  // namespace

// Asks the listed servers for their maps, and each member that a map names for its map and its status. All requests
// run side by side, so that silent servers cost one timeout together.
class ClusterPoller::Round {
 public:
  Round(ClusterPoller& poller, Milliseconds timeout)
      : poller_(poller), timeout_(timeout), last_send_(Clock::now() + timeout), lane_(poller.connector_) {
    for (const std::string& address : poller.listed_) Ask(address, /*is_member=*/false);
    if (poller.map_) AskMembers(*poller.map_);
  }

  ~Round() {
    lane_.Cancel();
    std::erase_if(poller_.connections_, [&](const auto& entry) { return !answers_.contains(entry.first); });
  }

  absl::StatusOr<std::optional<ClusterView>> Run(const Condition& enough) {
    while (in_flight_ > 0) {
      if (const std::optional<Lane::Ending> ending = lane_.Next(Clock::now() + kLull)) {
        Receive(*static_cast<Request*>(ending->tag), ending->status);
      } else if (poller_.map_ ? enough && enough(View()).ok() : FindOutsider().has_value()) {
        break;
      }
    }
    if (poller_.map_) return View();
    if (FindOutsider()) return std::nullopt;
    // A refusal, as of a wrong token, says more than a silence.
    const auto& listed = poller_.listed_;
    auto chosen = std::ranges::find_if(listed, [&](const auto& at) { return !IsRetryable(answers_[at].map.status()); });
    if (chosen == listed.end()) chosen = listed.begin();
    return WithContext(answers_[*chosen].map.status(), absl::StrCat("server ", *chosen, " does not answer"));
  }

 private:
  struct Request {
    ServerAnswers* server;
    bool for_map;
    v1::LocateReply map;
    v1::ServerStatus status;
  };

  void Ask(const std::string& address, bool is_member) {
    const auto [entry, is_new] = answers_.try_emplace(address, ServerAnswers{.address = address});
    if (is_new) Send(entry->second, /*for_map=*/true);
    // A listed address may be another name of a member, which must not appear twice.
    if (is_member && members_.insert(address).second) Send(entry->second, /*for_map=*/false);
  }

  void AskMembers(const v1::LocateReply& map) {
    for (const v1::LocateReply::Member& member : map.members()) {
      if (!members_.contains(member.address()) && ParseAddress(member.address()).ok()) Ask(member.address(), true);
    }
  }

  void Send(ServerAnswers& server, bool for_map) {
    std::shared_ptr<Link::Replica>& connection = poller_.connections_[server.address];
    if (connection == nullptr) connection = std::make_shared<Link::Replica>(server.address, poller_.connector_);
    Request& request = requests_.emplace_back(Request{&server, for_map});
    const Deadline deadline = Clock::now() + timeout_;
    ++in_flight_;
    if (for_map) {
      return lane_.Send({connection, kLocate.name, kLocate.streamed, std::make_shared<v1::LocateRequest>(),
                         &request.map, deadline, &request});
    }
    const auto message = std::make_shared<v1::StatusRequest>();
    message->set_brief(poller_.brief_);
    lane_.Send({connection, kStatus.name, kStatus.streamed, message, &request.status, deadline, &request});
  }

  void Receive(Request& request, absl::Status outcome) {
    --in_flight_;
    ServerAnswers& server = *request.server;
    if (absl::IsDeadlineExceeded(outcome)) {
      outcome = absl::UnavailableError(absl::StrCat("silent for ", timeout_.count(), " ms"));
    }
    if (!request.for_map) {
      server.status = outcome.ok() ? absl::StatusOr<v1::ServerStatus>(std::move(request.status)) : outcome;
      return;
    }
    if (outcome.ok() && request.map.num_shards() > kMaxServers) {
      outcome = absl::InternalError(absl::StrCat("its cluster has ", request.map.num_shards(), " shards"));
    }
    // A server of an older release has no cluster.
    if (!outcome.ok() && !absl::IsUnimplemented(outcome)) {
      server.map = outcome;
      return;
    }
    server.map = std::move(request.map);
    const v1::LocateReply& map = *server.map;
    std::optional<v1::LocateReply>& known = poller_.map_;
    if (map.cluster().empty() || (known && known->cluster() != map.cluster())) return;
    // A primary is the likeliest to have heard from etcd of late.
    const bool is_first = !std::exchange(has_fresh_map_, true);
    if (is_first || map.set() > known->set() || (map.set() == known->set() && map.leads_term() != 0)) known = map;
    if (Clock::now() < last_send_) AskMembers(map);
  }

  // A listed server that has answered, and is not of the cluster.
  std::optional<std::string> FindOutsider() const {
    for (const std::string& address : poller_.listed_) {
      const absl::StatusOr<v1::LocateReply>& map = answers_.at(address).map;
      if (map.ok() && (!poller_.map_ || map->cluster() != poller_.map_->cluster())) return address;
    }
    return std::nullopt;
  }

  ClusterView View() const {
    std::vector<const ServerAnswers*> answers;
    answers.reserve(answers_.size());
    for (const auto& [address, server] : answers_) answers.push_back(&server);
    ClusterView view = MakeClusterView(*poller_.map_, answers);
    if (const std::optional<std::string> other = FindOutsider()) {
      view.list_error = absl::InvalidArgumentError(absl::StrCat(
          "server ", *other, " is not of cluster ", Quoted(view.name), ": list the servers of one cluster"));
    }
    return view;
  }

  ClusterPoller& poller_;
  const Milliseconds timeout_;
  // Members that are heard of after this are left for the next round.
  const Deadline last_send_;
  std::map<std::string, ServerAnswers> answers_;
  std::set<std::string> members_;
  std::list<Request> requests_;
  size_t in_flight_ = 0;
  bool has_fresh_map_ = false;
  Lane lane_;
};

ClusterPoller::ClusterPoller(const std::vector<std::string>& listed, Connector connector, bool brief)
    : listed_(EveryReplica(listed)), connector_(std::move(connector)), brief_(brief) {}

absl::StatusOr<std::optional<ClusterView>> ClusterPoller::Poll(const Condition& enough, Milliseconds timeout) {
  return Round(*this, timeout).Run(enough);
}

absl::StatusOr<ClusterView> ClusterPoller::Await(const Condition& condition, Deadline deadline) {
  while (true) {
    EMBER_ASSIGN_OR_RETURN(std::optional<ClusterView> view, Poll(condition));
    if (!view) return absl::FailedPreconditionError("the servers were started without --etcd");
    EMBER_RETURN_IF_ERROR(view->list_error);
    absl::Status status = condition(*view);
    if (status.ok()) return *std::move(view);
    if (!absl::IsUnavailable(status) || Clock::now() >= deadline) return status;
    std::this_thread::sleep_for(kPauseBetweenRounds);
  }
}

}  // namespace emberps
