#include "server/service/service.h"

#include "common/refusal.h"
#include "common/status.h"

namespace emberps::server {
namespace {

// For a page of rows, whose size is not known until it is read.
constexpr size_t kPageBytes = size_t{3} << 20;

absl::Status NotReady() { return absl::UnavailableError("it is starting"); }

absl::Status AdmitRead(Node& node, const Call& call) {
  return node.member() == nullptr ? absl::OkStatus()
                                  : node.member()->Admit(/*changes=*/false, call.WaitDeadline()).status();
}

template <class Request>
Deadline WaitDeadlineOf(const Call& call, const Request& request) {
  if constexpr (requires { request.timeout_ms(); }) return call.WaitDeadline(request.timeout_ms());
  return call.WaitDeadline();
}

// The last record that a reply speaks for. One without a position speaks for the whole log.
template <class Reply>
uint64_t LastRecordOf(const Reply& reply, const CommitLog& log) {
  if constexpr (requires { reply.position(); }) {
    if (reply.has_position()) return reply.position().sequence();
  }
  return log.watermarks().appended;
}

}  // namespace

absl::Status Service::Describe(bool brief, v1::ServerStatus& status) {
  Node* node = node_;
  if (node == nullptr) return NotReady();
  status.mutable_traffic()->set_reads(reads_);
  status.mutable_traffic()->set_writes(writes_);
  status.mutable_traffic()->set_bytes(bytes_);
  return node->Describe(brief, status);
}

bool Service::ready() {
  // One thread answers all probes, so this takes no lock of the cache or the store.
  Node* node = node_;
  if (node != nullptr && node->member() != nullptr) return node->member()->ready();
  return node != nullptr && (node->replica().role() == Role::kServing || node->replica().Use().ok());
}

bool Service::live() {
  Node* node = node_;
  return node == nullptr || !node->replica().NeedsRestart();
}

template <class Request, class Reply, class Handler>
void Service::Add(Method<Request, Reply> method, Gate::Rules rules, Handler handler) {
  const std::string path = absl::StrCat(kServicePath, method.name);
  gate_.Add<Request, Reply>(path, rules, [this, handler](Call& call, Request& request, Reply& reply) {
    Node* node = node_;
    return node == nullptr ? NotReady() : handler(*node, call, request, reply);
  });
  if (method.streamed) gate_.AddStreamOf(path);
}

template <class Request, class Reply, class Handler>
void Service::AddRead(Method<Request, Reply> method, Gate::Rules rules, Handler handler) {
  Add(method, rules, [handler](Node& node, Call& call, Request& request, Reply& reply) {
    EMBER_RETURN_IF_ERROR(AdmitRead(node, call));
    return handler(node, call, request, reply);
  });
}

template <class Request, class Reply, class Handler>
void Service::AddForPrimary(Method<Request, Reply> method, Gate::Rules rules, Handler handler) {
  Add(method, rules, [handler](Node& node, Call& call, Request& request, Reply& reply) -> absl::Status {
    ClusterMember* member = node.member();
    const Deadline deadline = WaitDeadlineOf(call, request);
    ClusterMember::Admission admission{};
    if (member != nullptr) {
      EMBER_ASSIGN_OR_RETURN(admission, member->Admit(/*changes=*/true, deadline));
    }
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, node.replica().UseAsPrimary());
    EMBER_RETURN_IF_ERROR(handler(*database, call, request, reply));
    if (member == nullptr) return absl::OkStatus();
    // Every answer waits, a repeat's too: the first try may have been given up while it waited here.
    const uint64_t last = LastRecordOf(reply, database->log());
    call.Defer([=](Call::Done done) {
      member->WhenReplicated(admission, last, std::max(deadline, Clock::now() + kHeartbeatPeriod), std::move(done));
    });
    return absl::OkStatus();
  });
}

void Service::AddClusterCalls() {
  Add(kLocate, {.rights = Rights::kRead, .brief = true, .permits = nullptr}, [](Node& node, Call&, auto&, auto& reply) {
    if (node.member() != nullptr) node.member()->Locate(reply);
    return absl::OkStatus();
  });
  Add(kAdminister, {.rights = Rights::kFull, .permits = nullptr}, [](Node& node, Call&, auto& request, auto& reply) {
    if (node.member() == nullptr) return absl::FailedPreconditionError("it was not started with --etcd");
    return node.member()->Administer(request, reply);
  });
  AddRead(kSettle, {.rights = Rights::kFull}, [](Node& node, Call&, auto& request, auto& reply) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, node.replica().Use());
    return database->ledger().Settle(request, reply);
  });
  const std::string path = absl::StrCat(kServicePath, kReplicate.name);
  gate_.Add<v1::ReplicateRequest, StandbyReply>(
      path, {.rights = Rights::kFull, .brief = true, .permits = nullptr},
      [this](Call& call, v1::ReplicateRequest& request, StandbyReply& reply) {
        // A starting server asks this of its advertised address, to see that it reaches itself.
        if (request.term() == 0 && request.primary_run() == run_) return absl::OkStatus();
        Node* node = node_;
        if (node == nullptr || node->member() == nullptr) return Refuse(v1::Refusal::NOT_PRIMARY, "it is no primary");
        call.Defer([member = node->member(), request = std::move(request), &reply](Call::Done done) {
          member->Replicate(request, reply, std::move(done));
        });
        return absl::OkStatus();
      });
  gate_.AddStreamOf(path);
}

Service::Service(Gate& gate) : gate_(gate) {
  constexpr MemoryPools InFlight::* kWaits = &InFlight::waiting_memory;
  constexpr Gate::Rules kQuery{.rights = Rights::kRead, .permits = nullptr};
  constexpr Gate::Rules kJobCall{.rights = Rights::kFull, .permits = &InFlight::waiters, .memory = kWaits};

  Add(kStatus, kQuery, [this](Node& node, Call& call, auto& request, auto& reply) {
    if (request.of_primary()) EMBER_RETURN_IF_ERROR(AdmitRead(node, call));
    return Describe(request.brief(), reply);
  });
  AddRead(kFindTable, kQuery, [](Node& node, Call& call, auto& request, auto& reply) {
    return node.FindTable(request, reply, call.WaitDeadline());
  });
  AddRead(kRead, {.rights = Rights::kRead, .bulky = true, .brief = true, .permits = &InFlight::reads},
          [this](Node& node, Call& call, auto& request, auto& reply) {
            absl::Status status = node.Read(request, reply, [&](size_t bytes) { return call.Reserve(bytes); });
            if (absl::IsUnavailable(status)) return status;
            ++reads_;
            bytes_ += request.ByteSizeLong() + reply.ByteSizeLong();
            return status;
          });
  AddRead(kScan, {.rights = Rights::kRead, .memory = kWaits}, [](Node& node, Call& call, auto& request, auto& reply) {
    EMBER_RETURN_IF_ERROR(call.Reserve(kPageBytes));
    return node.Scan(request, reply, call.WaitDeadline());
  });
  Add(kFollow, {.rights = Rights::kRead, .permits = &InFlight::followers},
      [](Node& node, Call& call, auto& request, auto& reply) {
        if (request.has_rows()) EMBER_RETURN_IF_ERROR(call.Reserve(kPageBytes));
        if (request.has_check() || request.has_progress()) EMBER_RETURN_IF_ERROR(call.Require(Rights::kFull));
        return node.ServeFollower(request, reply, call.WaitDeadline());
      });
  Add(kCheckpoint, {.rights = Rights::kRead, .bulky = true, .permits = nullptr},
      [](Node& node, Call& call, auto& request, auto& reply) {
        // These two change nothing, but read whole manifests.
        const bool only_reads = request.has_list() || request.has_describe();
        EMBER_RETURN_IF_ERROR(only_reads ? call.Reserve(kPageBytes) : call.Require(Rights::kFull));
        return node.Checkpoint(request, reply, call.WaitDeadline());
      });

  AddForPrimary(kWrite, {.rights = Rights::kFull, .bulky = true, .brief = true, .memory = kWaits},
                [this](Database& database, Call& call, auto& request, auto& reply) {
                  const Deadline deadline = call.WaitDeadline(request.timeout_ms());
                  // The journal has no use for it.
                  request.clear_timeout_ms();
                  if (database.log().syncs_each_record()) EMBER_RETURN_IF_ERROR(call.HandOver());
                  if (request.has_rows()) {
                    ++writes_;
                    bytes_ += request.ByteSizeLong();
                  }
                  const bool is_roster = request.has_record_roster();
                  absl::Status written = database.Write(std::move(request), reply, deadline);
                  // A client that repairs one server sends rosters to all, and must still notice another's loss.
                  if (is_roster) reply.clear_position();
                  return written;
                });
  AddForPrimary(kShare, {.rights = Rights::kFull, .bulky = true, .permits = &InFlight::waiters, .memory = kWaits},
                [this](Database& database, Call& call, auto& request, auto& reply) {
                  if (request.num_parts() > 0) {
                    ++writes_;
                    bytes_ += request.ByteSizeLong();
                  }
                  // The job keeps the gradients, within kMaxStepBytes, and the last share must not find the others in
                  // its way.
                  call.Unreserve();
                  return database.jobs().Share(request, reply, call.WaitDeadline(request.timeout_ms()));
                });
  AddForPrimary(kJoin, kJobCall, [](Database& database, Call& call, auto& request, auto& reply) {
    return database.jobs().Join(request, reply, call.WaitDeadline());
  });
  // It changes no record, and must keep its worker's lease alive while changes wait for a standby.
  Add(kHeartbeat, {.rights = Rights::kFull, .brief = true, .permits = nullptr},
      [](Node& node, Call&, auto& request, auto&) -> absl::Status {
        EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, node.replica().UseAsPrimary());
        database->jobs().Heartbeat(request.client());
        return absl::OkStatus();
      });
  AddForPrimary(kGather, kJobCall, [](Database& database, Call& call, auto& request, auto& reply) {
    return database.jobs().Gather(request, reply, call.WaitDeadline());
  });
  AddForPrimary(kLeave, kJobCall, [](Database& database, Call& call, auto& request, auto&) {
    return database.jobs().Leave(request, call.WaitDeadline());
  });
  AddClusterCalls();
}

}  // namespace emberps::server
