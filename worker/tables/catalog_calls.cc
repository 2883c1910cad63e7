#include "worker/tables/catalog_calls.h"

#include <map>
#include <set>

#include "absl/strings/match.h"
#include "common/random_id.h"
#include "common/refusal.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "rpc/calls.h"
#include "worker/long_wait.h"

namespace emberps {
namespace {

absl::StatusOr<v1::TableInfo> Combined(ServerSet& set, const std::vector<v1::TableInfo>& shards) {
  v1::TableInfo whole = shards.front();
  EMBER_RETURN_IF_ERROR(ValidateSpec(whole.spec()));
  if (whole.row_bytes() == 0) return absl::InternalError("the server gave no size for the table's rows");
  for (size_t server = 1; server < shards.size(); ++server) {
    if (shards[server].id() != whole.id() || !CheckSameDefinition(whole.spec(), shards[server].spec()).ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "servers ", set.link(0).address(), " and ", set.link(server).address(), " hold different tables named ",
          Quoted(whole.spec().name()), ", so one of them lost its data or missed a drop: drop or reset the table"));
    }
    whole.set_rows(whole.rows() + shards[server].rows());
    whole.set_waiting_rows(whole.waiting_rows() + shards[server].waiting_rows());
    whole.set_overflows(whole.overflows() + shards[server].overflows());
  }
  return whole;
}

// For calls whose NO_SUCH_TABLE is acted on here. Such a status must not be passed on.
RetryPolicy WithReasons(RetryPolicy policy) {
  policy.needs_reason = true;
  return policy;
}

bool IsNoSuchTable(const absl::Status& status) { return ReasonOf(status) == v1::Refusal::NO_SUCH_TABLE; }

absl::StatusOr<v1::TableInfo> FindOnAll(ServerSet& set, const v1::TableRef& ref, const RetryPolicy& policy) {
  v1::FindTableRequest request;
  *request.mutable_table() = ref;
  request.set_origin(set.origin());
  EMBER_ASSIGN_OR_RETURN(const auto shards, CallEach(set, set.Servers(), kFindTable, request, policy));
  return Combined(set, shards);
}

absl::StatusOr<v1::TableInfo> FindOnAll(ServerSet& set, const std::string& name, const RetryPolicy& policy) {
  EMBER_RETURN_IF_ERROR(ValidateName("table", name));
  v1::TableRef ref;
  ref.set_name(name);
  return FindOnAll(set, ref, policy);
}

// A server of release 0.1.0 takes an optimizer that it does not know for none.
template <class Reply>
absl::StatusOr<Reply> ExplainOldServer(absl::StatusOr<Reply> reply, const v1::TableSpec& spec) {
  const absl::Status& status = reply.status();
  if (!absl::IsInvalidArgument(status) || !absl::EndsWith(status.message(), ": it has no optimizer")) return reply;
  return absl::InvalidArgumentError(absl::StrCat(
      status.message(), " that this server's release knows: ", OptimizerName(spec), " needs newer servers"));
}

absl::StatusOr<v1::TableInfo> CreateOnAll(ServerSet& set, const v1::TableSpec& spec, uint64_t owner,
                                          v1::CreateTable::IfExists if_exists) {
  v1::WriteRequest request;
  v1::CreateTable& create = *request.mutable_create_table();
  *create.mutable_spec() = spec;
  create.set_id(RandomId());
  create.set_owner(owner);
  create.set_if_exists(if_exists);
  // Shard 0 settles a race between workers.
  EMBER_ASSIGN_OR_RETURN(const v1::WriteReply first,
                         ExplainOldServer(CallOne(set, 0, kWrite, request, set.retry_policy()), spec));
  std::vector<size_t> others = set.Servers();
  others.erase(others.begin());
  std::vector<v1::TableInfo> shards = {first.table()};
  // A table in use that a server lacks has lost its rows there, and must not go on as if it were whole.
  if (first.table().rows() > 0 || first.table().filled()) {
    absl::StatusOr<v1::TableInfo> found = FindOnAll(set, spec.name(), WithReasons(set.retry_policy()));
    if (!IsNoSuchTable(found.status())) return found;
    return absl::FailedPreconditionError(absl::StrCat(
        found.status().message(), ", although shard 0 shows that it has been used: restore, drop or reset the table"));
  }
  *create.mutable_spec() = first.table().spec();
  create.set_id(first.table().id());
  EMBER_ASSIGN_OR_RETURN(const auto replies,
                         ExplainOldServer(CallEach(set, others, kWrite, request, set.retry_policy()), spec));
  for (const v1::WriteReply& reply : replies) shards.push_back(reply.table());
  return Combined(set, shards);
}

v1::WriteRequest LearningRateRequest(const v1::TableRef& ref, double lr) {
  v1::WriteRequest request;
  *request.mutable_set_learning_rate()->mutable_table() = ref;
  request.mutable_set_learning_rate()->set_lr(lr);
  return request;
}

// Returns the id of the table of that name on one server, or 0 if it has none.
absl::StatusOr<uint64_t> FindIdOn(ServerSet& set, size_t server, const std::string& name, const RetryPolicy& policy) {
  v1::FindTableRequest find;
  find.mutable_table()->set_name(name);
  const absl::StatusOr<v1::TableInfo> info = CallOne(set, server, kFindTable, find, WithReasons(policy));
  if (IsNoSuchTable(info.status())) return 0;
  EMBER_RETURN_IF_ERROR(info.status());
  return info->id();
}

// The drop names the id, so that a late duplicate of it spares a new table.
absl::Status DropIdOn(ServerSet& set, size_t server, const std::string& name, uint64_t id, const RetryPolicy& policy) {
  v1::WriteRequest drop;
  drop.mutable_drop_table()->set_name(name);
  drop.mutable_drop_table()->set_id(id);
  return CallOne(set, server, kWrite, drop, policy).status();
}

}  // namespace

absl::StatusOr<v1::TableInfo> CreateTable(Cluster& cluster, const v1::TableSpec& spec, uint64_t owner,
                                          v1::CreateTable::IfExists if_exists) {
  // A table that has this owner already is left as it is, whatever `if_exists` says.
  return cluster.Run([&](ServerSet& set) { return CreateOnAll(set, spec, owner, if_exists); });
}

absl::Status CopySparseDefinitions(ServerSet& set, size_t from, size_t to, const RetryPolicy& policy) {
  EMBER_ASSIGN_OR_RETURN(const auto statuses, CallEach(set, {from, to}, kStatus, {}, policy));
  std::set<std::string> present;
  for (const v1::TableInfo& table : statuses.back().tables()) present.insert(table.spec().name());
  for (const v1::TableInfo& table : statuses.front().tables()) {
    if (IsDense(table.spec()) || present.contains(table.spec().name())) continue;
    EMBER_RETURN_IF_ERROR(CreateOn(set, to, table, policy).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::TableInfo> CreateOn(ServerSet& set, size_t server, const v1::TableInfo& table,
                                       const RetryPolicy& policy) {
  v1::WriteRequest request;
  *request.mutable_create_table()->mutable_spec() = table.spec();
  request.mutable_create_table()->set_id(table.id());
  request.mutable_create_table()->set_owner(table.owner());
  EMBER_ASSIGN_OR_RETURN(const v1::WriteReply reply, CallOne(set, server, kWrite, request, policy));
  v1::TableRef ref;
  ref.set_name(table.spec().name());
  ref.set_id(table.id());
  if (reply.table().lr() != table.lr()) {
    EMBER_RETURN_IF_ERROR(CallOne(set, server, kWrite, LearningRateRequest(ref, table.lr()), policy).status());
  }
  return reply.table();
}

absl::StatusOr<v1::TableInfo> FindTable(Cluster& cluster, const v1::TableRef& ref) {
  return cluster.Run([&](ServerSet& set) { return FindOnAll(set, ref, set.retry_policy()); });
}

absl::StatusOr<v1::TableInfo> FindTable(Cluster& cluster, const std::string& name) {
  return cluster.Run([&](ServerSet& set) { return FindOnAll(set, name, set.retry_policy()); });
}

absl::StatusOr<std::optional<v1::TableInfo>> FindTableIfExists(Cluster& cluster, const std::string& name) {
  absl::StatusOr<v1::TableInfo> info =
      cluster.Run([&](ServerSet& set) { return FindOnAll(set, name, WithReasons(set.retry_policy())); });
  if (IsNoSuchTable(info.status())) return std::nullopt;
  return info;
}

absl::StatusOr<std::vector<v1::TableInfo>> ListTables(Cluster& cluster) {
  return cluster.Run([](ServerSet& set) -> absl::StatusOr<std::vector<v1::TableInfo>> {
    EMBER_ASSIGN_OR_RETURN(const auto statuses, CallEach(set, set.Servers(), kStatus, {}, set.retry_policy()));
    std::map<std::pair<std::string, uint64_t>, std::vector<v1::TableInfo>> by_name_and_id;
    for (const v1::ServerStatus& status : statuses) {
      for (const v1::TableInfo& part : status.tables()) by_name_and_id[{part.spec().name(), part.id()}].push_back(part);
    }
    std::vector<v1::TableInfo> tables;
    for (const auto& [key, shards] : by_name_and_id) {
      if (shards.size() != set.size()) continue;
      EMBER_ASSIGN_OR_RETURN(tables.emplace_back(), Combined(set, shards));
    }
    return tables;
  });
}

absl::Status DropOn(ServerSet& set, size_t server, const std::string& name, const RetryPolicy& policy,
                    uint64_t spared_id) {
  EMBER_ASSIGN_OR_RETURN(const uint64_t id, FindIdOn(set, server, name, policy));
  return id == 0 || id == spared_id ? absl::OkStatus() : DropIdOn(set, server, name, id, policy);
}

absl::Status DropTable(Cluster& cluster, const std::string& name) {
  EMBER_RETURN_IF_ERROR(ValidateName("table", name));
  // After a rescale it drops only what it had begun to, since another client may have made the table anew meanwhile.
  std::set<uint64_t> found;
  EMBER_RETURN_IF_ERROR(cluster.Run([&](ServerSet& set) -> absl::Status {
    const bool resumes = !found.empty();
    // Each server is asked for itself, so that half a drop can be finished.
    for (const size_t server : set.Servers()) {
      EMBER_ASSIGN_OR_RETURN(const uint64_t id, FindIdOn(set, server, name, set.retry_policy()));
      if (id == 0 || (resumes && !found.contains(id))) continue;
      found.insert(id);
      EMBER_RETURN_IF_ERROR(DropIdOn(set, server, name, id, set.retry_policy()));
    }
    return absl::OkStatus();
  }));
  return !found.empty() ? absl::OkStatus() : absl::NotFoundError("there is no table " + Quoted(name));
}

absl::Status SetLearningRate(Cluster& cluster, const v1::TableRef& ref, double lr) {
  for (bool done = false; !done;) {
    const std::shared_ptr<ServerSet> set = cluster.servers();
    std::vector<std::shared_ptr<v1::WriteRequest>> requests;
    Calls calls(*set, cluster.retry_policy());
    for (const size_t server : set->Servers()) {
      requests.push_back(std::make_shared<v1::WriteRequest>(LearningRateRequest(ref, lr)));
      calls.Start(server, kWrite, requests.back());
    }
    if (absl::Status status = calls.Finish(); !IsRescaled(status)) return status;
    // To set a rate again that every old server has had could undo another worker's later change.
    EMBER_RETURN_IF_ERROR(cluster.Leave(*set, cluster.retry_policy()));
    done = true;
    for (const size_t server : set->Servers()) {
      EMBER_ASSIGN_OR_RETURN(const bool applied, set->WasApplied(server, requests[server]->id()));
      done &= applied;
    }
  }
  return absl::OkStatus();
}

absl::Status MarkFilled(ServerSet& set, const v1::TableRef& ref, const RetryPolicy& policy) {
  v1::WriteRequest request;
  *request.mutable_mark_filled() = ref;
  return CallOne(set, 0, kWrite, request, policy).status();
}

absl::Status AwaitFilled(Cluster& cluster, const v1::TableRef& ref, const std::string& filler, Milliseconds timeout) {
  v1::FindTableRequest request;
  *request.mutable_table() = ref;
  request.set_await_filled(true);
  LongWait wait("table " + Quoted(ref.name()), timeout);
  while (true) {
    EMBER_ASSIGN_OR_RETURN(const v1::TableInfo info, cluster.CallShardZero(kFindTable, request));
    if (info.filled()) return absl::OkStatus();
    EMBER_RETURN_IF_ERROR(wait.StillWaitingFor("its initial values from " + filler));
  }
}

}  // namespace emberps
