#include "worker/tables/catalog_calls.h"

#include <map>
#include <set>

#include "common/random_id.h"
#include "common/refusal.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "rpc/calls.h"
#include "worker/long_wait.h"

namespace emberps {
namespace {

absl::StatusOr<v1::TableInfo> Combined(Cluster& cluster, const std::vector<v1::TableInfo>& shards) {
  v1::TableInfo whole = shards.front();
  EMBER_RETURN_IF_ERROR(ValidateSpec(whole.spec()));
  if (whole.row_bytes() == 0) return absl::InternalError("the server gave no size for the table's rows");
  for (size_t server = 1; server < shards.size(); ++server) {
    if (shards[server].id() != whole.id() || !CheckSameDefinition(whole.spec(), shards[server].spec()).ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("servers ", cluster.link(0).address(), " and ", cluster.link(server).address(),
                       " hold different tables named ", Quoted(whole.spec().name()),
                       ", so one of them lost its data or missed a drop: drop or reset the table"));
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

absl::StatusOr<v1::TableInfo> FindOnAll(Cluster& cluster, const v1::TableRef& ref, const RetryPolicy& policy) {
  v1::FindTableRequest request;
  *request.mutable_table() = ref;
  request.set_origin(cluster.origin());
  EMBER_ASSIGN_OR_RETURN(const auto shards, CallEach(cluster, cluster.Servers(), kFindTable, request, policy));
  return Combined(cluster, shards);
}

absl::StatusOr<v1::TableInfo> FindOnAll(Cluster& cluster, const std::string& name, const RetryPolicy& policy) {
  EMBER_RETURN_IF_ERROR(ValidateName("table", name));
  v1::TableRef ref;
  ref.set_name(name);
  return FindOnAll(cluster, ref, policy);
}

}  // namespace

absl::StatusOr<v1::TableInfo> CreateTable(Cluster& cluster, const v1::TableSpec& spec, uint64_t owner,
                                          v1::CreateTable::IfExists if_exists) {
  v1::WriteRequest request;
  v1::CreateTable& create = *request.mutable_create_table();
  *create.mutable_spec() = spec;
  create.set_id(RandomId());
  create.set_owner(owner);
  create.set_if_exists(if_exists);
  // Shard 0 settles a race between workers.
  EMBER_ASSIGN_OR_RETURN(const v1::WriteReply first, CallOne(cluster, 0, kWrite, request, cluster.retry_policy()));
  std::vector<size_t> others = cluster.Servers();
  others.erase(others.begin());
  std::vector<v1::TableInfo> shards = {first.table()};
  // A table in use that a server lacks has lost its rows there, and must not go on as if it were whole.
  if (first.table().rows() > 0 || first.table().filled()) {
    absl::StatusOr<v1::TableInfo> found = FindOnAll(cluster, spec.name(), WithReasons(cluster.retry_policy()));
    if (!IsNoSuchTable(found.status())) return found;
    return absl::FailedPreconditionError(absl::StrCat(
        found.status().message(), ", although shard 0 shows that it has been used: restore, drop or reset the table"));
  }
  *create.mutable_spec() = first.table().spec();
  create.set_id(first.table().id());
  EMBER_ASSIGN_OR_RETURN(const auto replies, CallEach(cluster, others, kWrite, request, cluster.retry_policy()));
  for (const v1::WriteReply& reply : replies) shards.push_back(reply.table());
  return Combined(cluster, shards);
}

absl::Status CopySparseDefinitions(Cluster& cluster, size_t from, size_t to, const RetryPolicy& policy) {
  EMBER_ASSIGN_OR_RETURN(const auto statuses, CallEach(cluster, {from, to}, kStatus, {}, policy));
  std::set<std::string> present;
  for (const v1::TableInfo& table : statuses.back().tables()) present.insert(table.spec().name());
  for (const v1::TableInfo& table : statuses.front().tables()) {
    if (IsDense(table.spec()) || present.contains(table.spec().name())) continue;
    EMBER_RETURN_IF_ERROR(CreateOn(cluster, to, table, policy).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::TableInfo> CreateOn(Cluster& cluster, size_t server, const v1::TableInfo& table,
                                       const RetryPolicy& policy) {
  v1::WriteRequest request;
  *request.mutable_create_table()->mutable_spec() = table.spec();
  request.mutable_create_table()->set_id(table.id());
  request.mutable_create_table()->set_owner(table.owner());
  EMBER_ASSIGN_OR_RETURN(const v1::WriteReply reply, CallOne(cluster, server, kWrite, request, policy));
  v1::TableRef ref;
  ref.set_name(table.spec().name());
  ref.set_id(table.id());
  if (reply.table().lr() != table.lr())
    EMBER_RETURN_IF_ERROR(SetLearningRate(cluster, ref, table.lr(), policy, server));
  return reply.table();
}

absl::StatusOr<v1::TableInfo> FindTable(Cluster& cluster, const v1::TableRef& ref) {
  return FindOnAll(cluster, ref, cluster.retry_policy());
}

absl::StatusOr<v1::TableInfo> FindTable(Cluster& cluster, const std::string& name) {
  return FindOnAll(cluster, name, cluster.retry_policy());
}

absl::StatusOr<std::optional<v1::TableInfo>> FindTableIfExists(Cluster& cluster, const std::string& name) {
  absl::StatusOr<v1::TableInfo> info = FindOnAll(cluster, name, WithReasons(cluster.retry_policy()));
  if (IsNoSuchTable(info.status())) return std::nullopt;
  return info;
}

absl::StatusOr<std::vector<v1::TableInfo>> ListTables(Cluster& cluster) {
  EMBER_ASSIGN_OR_RETURN(const auto statuses,
                         CallEach(cluster, cluster.Servers(), kStatus, {}, cluster.retry_policy()));
  std::map<std::pair<std::string, uint64_t>, std::vector<v1::TableInfo>> by_name_and_id;
  for (const v1::ServerStatus& status : statuses) {
    for (const v1::TableInfo& part : status.tables()) by_name_and_id[{part.spec().name(), part.id()}].push_back(part);
  }
  std::vector<v1::TableInfo> tables;
  for (const auto& [key, shards] : by_name_and_id) {
    if (shards.size() != cluster.size()) continue;
    EMBER_ASSIGN_OR_RETURN(tables.emplace_back(), Combined(cluster, shards));
  }
  return tables;
}

absl::StatusOr<bool> DropOn(Cluster& cluster, size_t server, const std::string& name, const RetryPolicy& policy,
                            uint64_t spared_id) {
  v1::FindTableRequest find;
  find.mutable_table()->set_name(name);
  const absl::StatusOr<v1::TableInfo> info = CallOne(cluster, server, kFindTable, find, WithReasons(policy));
  if (IsNoSuchTable(info.status()) || (info.ok() && info->id() == spared_id)) return false;
  EMBER_RETURN_IF_ERROR(info.status());
  // The drop names the id, so that a late duplicate of it spares a new table.
  v1::WriteRequest drop;
  drop.mutable_drop_table()->set_name(name);
  drop.mutable_drop_table()->set_id(info->id());
  EMBER_RETURN_IF_ERROR(CallOne(cluster, server, kWrite, drop, policy).status());
  return true;
}

absl::Status DropTable(Cluster& cluster, const std::string& name) {
  EMBER_RETURN_IF_ERROR(ValidateName("table", name));
  bool found = false;
  // Each server is asked for itself, so that half a drop can be finished.
  for (const size_t server : cluster.Servers()) {
    EMBER_ASSIGN_OR_RETURN(const bool dropped, DropOn(cluster, server, name, cluster.retry_policy()));
    found |= dropped;
  }
  return found ? absl::OkStatus() : absl::NotFoundError("there is no table " + Quoted(name));
}

absl::Status SetLearningRate(Cluster& cluster, const v1::TableRef& ref, double lr, const RetryPolicy& policy,
                             std::optional<size_t> only_server) {
  v1::WriteRequest request;
  *request.mutable_set_learning_rate()->mutable_table() = ref;
  request.mutable_set_learning_rate()->set_lr(lr);
  return CallEach(cluster, cluster.Servers(only_server), kWrite, request, policy).status();
}

absl::Status MarkFilled(Cluster& cluster, const v1::TableRef& ref, const RetryPolicy& policy) {
  v1::WriteRequest request;
  *request.mutable_mark_filled() = ref;
  return CallOne(cluster, 0, kWrite, request, policy).status();
}

absl::Status AwaitFilled(Cluster& cluster, const v1::TableRef& ref, const std::string& filler, Milliseconds timeout) {
  v1::FindTableRequest request;
  *request.mutable_table() = ref;
  request.set_await_filled(true);
  LongWait wait("table " + Quoted(ref.name()), timeout);
  while (true) {
    EMBER_ASSIGN_OR_RETURN(const v1::TableInfo info, CallOne(cluster, 0, kFindTable, request, cluster.retry_policy()));
    if (info.filled()) return absl::OkStatus();
    EMBER_RETURN_IF_ERROR(wait.StillWaitingFor("its initial values from " + filler));
  }
}

}  // namespace emberps
