// The calls of Worker that open, list, drop and forget tables.
#include "common/table_spec.h"
#include "common/text.h"
#include "emberps/worker.h"
#include "rpc/calls.h"
#include "worker/notice.h"
#include "worker/session.h"
#include "worker/tables/catalog_calls.h"
#include "worker/tables/spec_conversion.h"

namespace emberps {
namespace {

Grouping Everyone(const Session& session, const std::string& name) {
  return {.base_name = name, .size = session.placement().world_size};
}

absl::StatusOr<Grouping> GroupingOf(const Session& session, const DenseSpec& spec) {
  const int world_size = session.placement().world_size;
  const auto invalid = [&](const std::string& cause) {
    return absl::InvalidArgumentError(absl::StrCat("table ", Quoted(spec.name), ": ", cause));
  };
  Grouping grouping = Everyone(session, spec.name);
  if (spec.sharing == Sharing::kAll && spec.group_size != 0) return invalid("group_size needs sharing in groups");
  if (spec.sharing != Sharing::kAll) {
    if (spec.group_size < 1 || world_size % spec.group_size != 0) {
      return invalid(absl::StrCat("group_size ", spec.group_size, " does not divide ", world_size, " workers"));
    }
    grouping.size = spec.group_size;
    grouping.count = world_size / spec.group_size;
    grouping.consecutive = spec.sharing == Sharing::kConsecutive;
  }
  if (spec.root_rank < 0 || spec.root_rank >= grouping.size) {
    return invalid(absl::StrCat("root_rank must be from 0 to ", grouping.size - 1, ", but is ", spec.root_rank));
  }
  grouping.root = spec.root_rank;
  return grouping;
}

absl::StatusOr<v1::TableInfo> FindOfKind(Session& session, const std::string& name, bool dense) {
  EMBER_RETURN_IF_ERROR(session.CheckUsable());
  EMBER_RETURN_IF_ERROR(session.CheckServers());
  EMBER_ASSIGN_OR_RETURN(v1::TableInfo info, FindTable(session.cluster(), name));
  if (IsDense(info.spec()) == dense) return info;
  return absl::InvalidArgumentError(absl::StrCat("table ", Quoted(name), " is ", dense ? "sparse" : "dense"));
}

absl::Status CheckFitsMode(const Session& session, const v1::TableSpec& spec) {
  if (session.read_only() || session.settings().mode != Mode::kGeo || !(KeepsCounts(spec) || HasAdmission(spec))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("table ", Quoted(spec.name()),
                   ": GEO sends no counts, so it cannot train a table with admission or keep_counts"));
}

// A reset is meant for an earlier job's table, but a job without a name cannot always tell its own restart from that.
absl::Status CheckReset(Session& session, const std::string& name) {
  if (!session.job().follows_failure()) return absl::OkStatus();
  v1::FindTableRequest request;
  request.mutable_table()->set_name(name);
  // Shard 0 alone is asked, since a reset is also the way out when the servers disagree on the table.
  const absl::StatusOr<v1::TableInfo> old = session.cluster().CallShardZero(kFindTable, request);
  if (absl::IsNotFound(old.status()) || (old.ok() && old->owner() == session.job().owner())) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(old.status());
  EMBER_ASSIGN_OR_RETURN(const std::vector<uint32_t> finished, session.job().AwaitRelaunch());
  if (!finished.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "table ", Quoted(name), " is not reset: it holds the work of ", RankList(finished),
        ", which had finished and did not start again, so this looks like a restart: resume the table, or drop it to "
        "start afresh; a job with EMBERPS_JOB_ID restarts without a reset"));
  }
  Notice("warning: resetting table ", Quoted(name),
         " after a run that did not finish; a job with EMBERPS_JOB_ID restarts without a reset");
  return absl::OkStatus();
}

// A reader only checks the definition.
absl::StatusOr<v1::TableInfo> CreateOrResume(Session& session, const v1::TableSpec& spec, IfExists if_exists) {
  if (session.read_only() && if_exists == IfExists::kResume) {
    EMBER_ASSIGN_OR_RETURN(v1::TableInfo info, FindOfKind(session, spec.name(), IsDense(spec)));
    EMBER_RETURN_IF_ERROR(CheckSameDefinition(info.spec(), spec));
    return info;
  }
  EMBER_RETURN_IF_ERROR(session.CheckWritable());
  EMBER_RETURN_IF_ERROR(session.CheckServers());
  if (if_exists == IfExists::kReset) EMBER_RETURN_IF_ERROR(CheckReset(session, spec.name()));
  if (const std::shared_ptr<RemoteTable> open = session.Registered(spec.name());
      open && if_exists == IfExists::kReset && open->owner != session.job().owner()) {
    // The table is about to be replaced, so nothing in the background may still ask for it.
    EMBER_RETURN_IF_ERROR(session.Drain());
    session.Unregister(spec.name());
  }
  const uint64_t owner = session.job().owner();
  EMBER_ASSIGN_OR_RETURN(v1::TableInfo info, CreateTable(session.cluster(), spec, owner, ToProto(if_exists)));
  const bool has_content = IsDense(spec) ? info.filled() : info.rows() > 0;
  if (has_content && (info.owner() != owner || session.job().restarted()) && !session.Registered(spec.name())) {
    Notice("resuming table ", Quoted(spec.name()), " with ",
           IsDense(spec) ? "its stored values" : absl::StrCat(info.rows(), " rows"), " and learning rate ", info.lr());
  }
  return info;
}

absl::StatusOr<std::shared_ptr<RemoteTable>> FinishDense(Session& session, const v1::TableInfo& info,
                                                         const Grouping& grouping, std::span<const float> initial) {
  std::shared_ptr<RemoteTable> table = session.Register(info, grouping);
  Cluster& cluster = session.cluster();
  const int rank = session.placement().rank;
  const int root = grouping.RootOf(grouping.GroupOf(rank));
  if (!info.filled() && rank == root && !session.read_only()) {
    // A table declared in a server's config and opened by name alone keeps its initializer's values.
    if (!initial.empty()) EMBER_RETURN_IF_ERROR(AssignDense(cluster, *table, initial));
    EMBER_RETURN_IF_ERROR(
        cluster.Run([&](ServerSet& set) { return MarkFilled(set, table->Ref(), set.retry_policy()); }));
  } else if (!info.filled()) {
    const CommunicatorSettings& settings = session.settings();
    EMBER_RETURN_IF_ERROR(
        AwaitFilled(cluster, table->Ref(), session.read_only() ? "the job" : absl::StrCat("rank ", root),
                    Milliseconds(session.read_only() ? settings.rpc_deadline : settings.straggler_timeout)));
  }
  if (session.read_only()) return table;
  EMBER_RETURN_IF_ERROR(session.communicator().Track(table));
  table->copied = true;
  return table;
}

}  // namespace

absl::StatusOr<SparseTable> Worker::OpenSparse(const SparseSpec& spec) {
  const v1::TableSpec converted = ToProto(spec);
  EMBER_RETURN_IF_ERROR(ValidateSpec(converted));
  EMBER_RETURN_IF_ERROR(CheckFitsMode(*session_, converted));
  EMBER_ASSIGN_OR_RETURN(const v1::TableInfo info, CreateOrResume(*session_, converted, spec.if_exists));
  return SparseTable(session_, session_->Register(info, Everyone(*session_, spec.name)));
}

absl::StatusOr<SparseTable> Worker::FindSparse(const std::string& name) {
  EMBER_ASSIGN_OR_RETURN(const v1::TableInfo info, FindOfKind(*session_, name, /*dense=*/false));
  EMBER_RETURN_IF_ERROR(CheckFitsMode(*session_, info.spec()));
  return SparseTable(session_, session_->Register(info, Everyone(*session_, name)));
}

absl::StatusOr<DenseTable> Worker::OpenDense(const DenseSpec& spec, std::span<const float> initial_values) {
  EMBER_RETURN_IF_ERROR(ValidateName("table", spec.name));
  EMBER_ASSIGN_OR_RETURN(const Grouping grouping, GroupingOf(*session_, spec));
  v1::TableInfo planned;
  *planned.mutable_spec() = ToProto(spec);
  planned.mutable_spec()->set_name(grouping.TableName(grouping.GroupOf(rank())));
  EMBER_RETURN_IF_ERROR(ValidateSpec(planned.spec()));
  // Handles to one table share its root, and a broadcast would silently come from the earlier one.
  if (const auto open = session_->Registered(planned.spec().name()); open && open->grouping.root != grouping.root) {
    return absl::InvalidArgumentError(absl::StrCat("table ", Quoted(spec.name), " is open with root_rank ",
                                                   open->grouping.root, ", not ", grouping.root));
  }
  EMBER_RETURN_IF_ERROR(RemoteTable(planned, grouping).CheckValues(0, initial_values, "initial values"));
  EMBER_ASSIGN_OR_RETURN(const v1::TableInfo info, CreateOrResume(*session_, planned.spec(), spec.if_exists));
  EMBER_ASSIGN_OR_RETURN(auto table, FinishDense(*session_, info, grouping, initial_values));
  return DenseTable(session_, std::move(table));
}

absl::StatusOr<DenseTable> Worker::FindDense(const std::string& name) {
  EMBER_ASSIGN_OR_RETURN(const v1::TableInfo info, FindOfKind(*session_, name, /*dense=*/true));
  EMBER_ASSIGN_OR_RETURN(auto table, FinishDense(*session_, info, Everyone(*session_, name), {}));
  return DenseTable(session_, std::move(table));
}

absl::StatusOr<std::vector<TableInfo>> Worker::Tables() {
  EMBER_RETURN_IF_ERROR(session_->CheckUsable());
  EMBER_RETURN_IF_ERROR(session_->CheckServers());
  EMBER_ASSIGN_OR_RETURN(const std::vector<v1::TableInfo> listed, ListTables(session_->cluster()));
  std::vector<TableInfo> tables;
  tables.reserve(listed.size());
  for (const v1::TableInfo& info : listed) {
    tables.push_back(IsDense(info.spec())
                         ? TableInfo{.spec = DenseFromProto(info.spec()), .lr = info.lr()}
                         : TableInfo{.spec = FromProto(info.spec()), .lr = info.lr(), .rows = info.rows()});
  }
  return tables;
}

absl::Status Worker::Drop(const std::string& name) {
  EMBER_RETURN_IF_ERROR(session_->Drain());
  EMBER_RETURN_IF_ERROR(session_->CheckServers());
  session_->Unregister(name);
  return DropTable(session_->cluster(), name);
}

absl::Status Worker::Forget(const std::string& name) {
  EMBER_RETURN_IF_ERROR(session_->Drain());
  session_->Unregister(name);
  return absl::OkStatus();
}

}  // namespace emberps
