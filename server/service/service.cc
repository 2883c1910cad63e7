#include "server/service/service.h"

#include "common/limits.h"
#include "common/status.h"
#include "emberps_v1/checkpoint.pb.h"
#include "emberps_v1/follow.pb.h"
#include "emberps_v1/status.pb.h"

namespace emberps::server {
namespace {

// For a page of rows, whose size is not known until it is read.
constexpr size_t kPageBytes = size_t{3} << 20;

absl::Status NotReady() { return absl::UnavailableError("it is starting"); }

}  // namespace

Service::Service(Gate& gate) : gate_(gate) {
  AddReads();
  AddChanges();
  AddJobCalls();
}

absl::Status Service::Describe(bool brief, v1::ServerStatus& status) {
  Node* node = node_;
  if (node == nullptr) return NotReady();
  status.mutable_traffic()->set_reads(reads_);
  status.mutable_traffic()->set_writes(writes_);
  status.mutable_traffic()->set_bytes(bytes_);
  return node->Describe(brief, status);
}

bool Service::ready() {
  v1::ServerStatus status;
  return Describe(/*brief=*/true, status).ok();
}

bool Service::live() {
  Node* node = node_;
  return node == nullptr || !node->replica().NeedsRestart();
}

template <class Request, class Reply, class Handler>
void Service::Add(const char* path, Gate::Rules rules, Handler handler) {
  gate_.Add<Request, Reply>(path, rules, [this, handler](Call& call, Request& request, Reply& reply) {
    Node* node = node_;
    return node == nullptr ? NotReady() : handler(*node, call, request, reply);
  });
}

template <class Request, class Reply, class Handler>
void Service::AddForPrimary(const char* path, Gate::Rules rules, Handler handler) {
  Add<Request, Reply>(path, rules, [handler](Node& node, Call& call, Request& request, Reply& reply) {
    const absl::StatusOr<std::shared_ptr<Database>> database = node.replica().UseAsPrimary();
    return database.ok() ? handler(**database, call, request, reply) : database.status();
  });
}

void Service::AddReads() {
  Add<v1::StatusRequest, v1::ServerStatus>(
      "/emberps.v1.ParameterServer/Status", {.rights = Rights::kRead, .permits = nullptr},
      [this](Node&, Call&, auto& request, auto& reply) { return Describe(request.brief(), reply); });

  Add<v1::FindTableRequest, v1::TableInfo>("/emberps.v1.ParameterServer/FindTable",
                                           {.rights = Rights::kRead, .permits = nullptr},
                                           [](Node& node, Call& call, auto& request, auto& reply) {
                                             return node.FindTable(request, reply, call.WaitDeadline());
                                           });

  Add<v1::ReadRequest, v1::ReadReply>("/emberps.v1.ParameterServer/Read", {.rights = Rights::kRead, .bulky = true},
                                      [this](Node& node, Call& call, auto& request, auto& reply) {
                                        EMBER_RETURN_IF_ERROR(call.Reserve(read_cost_.Of(request, node)));
                                        absl::Status status = node.Read(request, reply);
                                        ++reads_;
                                        bytes_ += request.ByteSizeLong() + reply.ByteSizeLong();
                                        return status;
                                      });

  Add<v1::ScanRequest, v1::ScanReply>("/emberps.v1.ParameterServer/Scan", {.rights = Rights::kRead},
                                      [](Node& node, Call& call, auto& request, auto& reply) {
                                        EMBER_RETURN_IF_ERROR(call.Reserve(kPageBytes));
                                        return node.Scan(request, reply, call.WaitDeadline());
                                      });

  Add<v1::FollowRequest, v1::FollowReply>("/emberps.v1.ParameterServer/Follow",
                                          {.rights = Rights::kRead, .permits = &InFlight::followers},
                                          [](Node& node, Call& call, auto& request, auto& reply) {
                                            if (request.has_rows()) EMBER_RETURN_IF_ERROR(call.Reserve(kPageBytes));
                                            return node.ServeFollower(request, reply, call.WaitDeadline());
                                          });
}

void Service::AddChanges() {
  AddForPrimary<v1::WriteRequest, v1::WriteReply>(
      "/emberps.v1.ParameterServer/Write", {.rights = Rights::kFull, .bulky = true},
      [this](Database& database, Call& call, auto& request, auto& reply) {
        if (request.has_rows()) {
          const size_t size = request.ByteSizeLong();
          // For its record in the journal.
          EMBER_RETURN_IF_ERROR(call.Reserve(size));
          ++writes_;
          bytes_ += size;
        }
        return database.Write(std::move(request), reply, call.WaitDeadline());
      });

  Add<v1::CheckpointRequest, v1::CheckpointReply>(
      "/emberps.v1.ParameterServer/Checkpoint", {.rights = Rights::kRead, .bulky = true, .permits = nullptr},
      [](Node& node, Call& call, auto& request, auto& reply) {
        // These two change nothing, but read whole manifests.
        const bool looks = request.has_list() || request.has_describe();
        EMBER_RETURN_IF_ERROR(looks ? call.Reserve(kPageBytes) : call.Require(Rights::kFull));
        return node.Checkpoint(request, reply, call.WaitDeadline());
      });
}

void Service::AddJobCalls() {
  constexpr Gate::Rules kRules{.rights = Rights::kFull, .permits = nullptr};

  AddForPrimary<v1::JoinRequest, v1::JoinReply>("/emberps.v1.ParameterServer/Join", kRules,
                                                [](Database& database, Call& call, auto& request, auto& reply) {
                                                  return database.jobs().Join(request, reply, call.WaitDeadline());
                                                });

  AddForPrimary<v1::HeartbeatRequest, v1::HeartbeatReply>("/emberps.v1.ParameterServer/Heartbeat", kRules,
                                                          [](Database& database, Call&, auto& request, auto&) {
                                                            database.jobs().Heartbeat(request.client());
                                                            return absl::OkStatus();
                                                          });

  AddForPrimary<v1::ShareRequest, v1::ShareReply>("/emberps.v1.ParameterServer/Share",
                                                  {.rights = Rights::kFull, .bulky = true, .permits = nullptr},
                                                  [this](Database& database, Call& call, auto& request, auto& reply) {
                                                    if (request.num_parts() > 0) {
                                                      ++writes_;
                                                      bytes_ += request.ByteSizeLong();
                                                    }
                                                    // The job keeps the gradients, within kMaxStepBytes, and the last
                                                    // share must not find the others in its way.
                                                    call.Unreserve();
                                                    return database.jobs().Share(request, reply, call.WaitDeadline());
                                                  });

  AddForPrimary<v1::GatherRequest, v1::GatherReply>(
      "/emberps.v1.ParameterServer/Gather", kRules, [](Database& database, Call& call, auto& request, auto& reply) {
        return database.jobs().Gather(request, reply, call.WaitDeadline());
      });

  AddForPrimary<v1::LeaveRequest, v1::LeaveReply>("/emberps.v1.ParameterServer/Leave", kRules,
                                                  [](Database& database, Call& call, auto& request, auto&) {
                                                    return database.jobs().Leave(request, call.WaitDeadline());
                                                  });
}

}  // namespace emberps::server
