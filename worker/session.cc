#include "worker/session.h"

#include <unistd.h>

#include <set>

#include "common/limits.h"
#include "config/addresses.h"
#include "worker/notice.h"
#include "worker/tables/catalog_calls.h"

namespace emberps {
namespace {

absl::Status ForkError() {
  return absl::FailedPreconditionError(
      "this process was forked after Ember connected, and gRPC does not survive that: connect after forking, or start "
      "the process with spawn");
}

// gRPC's state belongs to the whole process, so this does too.
absl::Status ClaimGrpcForThisProcess() {
  static const pid_t first_user = getpid();
  return first_user == getpid() ? absl::OkStatus() : ForkError();
}

// A program that connects many times still hears each warning once.
void WarnOnce(const std::vector<std::string>& warnings) {
  struct Warned {
    Mutex mutex;
    std::set<std::string> texts ABSL_GUARDED_BY(mutex);
  };
  static Warned warned;
  const MutexLock lock(warned.mutex);
  for (const std::string& warning : warnings) {
    if (warned.texts.insert(warning).second) Notice("warning: ", warning);
  }
}

std::unique_ptr<Communicator> MakeCommunicator(const Communicator::Context& context) {
  switch (context.settings.mode) {
    case Mode::kSync:
      return MakeSync(context);
    case Mode::kHalfAsync:
      return MakeHalfAsync(context);
    case Mode::kGeo:
      return MakeGeo(context);
    case Mode::kAsync:
      break;
  }
  return MakeAsync(context);
}

}  // namespace

Session::Session(const Options& options, const Directory& servers, CommunicatorSettings settings,
                 JobPlacement placement)
    : process_(getpid()),
      settings_(std::move(settings)),
      placement_(std::move(placement)),
      health_(options.interrupted),
      cluster_(servers, settings_, health_),
      warmer_(cluster_, [this](const RemoteTable& table, std::vector<uint64_t>& ids) {
        if (communicator_) communicator_->OmitHeld(table, ids);
      }) {}

absl::StatusOr<std::shared_ptr<Session>> Session::Connect(const Options& options) {
  const Environment environment = Environment::OfProcess();
  EMBER_ASSIGN_OR_RETURN(CommunicatorSettings settings,
                         ResolveSettings(options.strategy.values_, environment, options.read_only));
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> servers, ResolveServers(options.servers, environment));
  JobPlacement placement;
  if (!options.read_only) {
    if (EveryReplica(servers).size() != servers.size()) {
      return absl::InvalidArgumentError("only a read-only connection can have replicas, such as \"a|b\"");
    }
    EMBER_ASSIGN_OR_RETURN(placement, ResolvePlacement(options.rank, options.world_size, options.job_id, environment));
  }
  EMBER_RETURN_IF_ERROR(ClaimGrpcForThisProcess());
  EMBER_ASSIGN_OR_RETURN(const Connector connector, Connector::From(environment));
  WarnOnce(settings.warnings);
  EMBER_ASSIGN_OR_RETURN(Directory directory,
                         DiscoverServers(servers, connector, settings, Health(options.interrupted)));

  // A forked child has none of the session's threads to join, so there it is left as it is.
  std::shared_ptr<Session> session(new Session(options, directory, std::move(settings), std::move(placement)),
                                   [](Session* doomed) {
                                     if (!doomed->forked()) delete doomed;
                                   });
  // The session has taken the connections that it needs.
  directory.connections.clear();
  EMBER_RETURN_IF_ERROR(session->ReachServers(/*writes=*/!options.read_only));
  if (!options.read_only) EMBER_RETURN_IF_ERROR(session->JoinJob());
  if (options.read_only && session->cluster_.servers()->routed()) {
    session->rescale_follower_.emplace(Milliseconds(0), std::bind_front(&Session::FollowRescales, session.get()));
  }
  return session;
}

absl::Status Session::ReachServers(bool writes) {
  const RetryPolicy& policy = cluster_.retry_policy();
  return cluster_.Run([&](ServerSet& set) -> absl::Status {
    if (writes && settings_.allow_data_loss != 0) return EnrolDespiteLoss(set, policy);
    EMBER_ASSIGN_OR_RETURN(const ServerSet::Inspection inspection, set.Inspect(policy));
    // A program may be about to restore a checkpoint, so only the tables are refused.
    if (OnlyLostData(inspection.statuses, inspection.strangers))
      return set.Accept(inspection, ServerSet::Origins::kAny);
    return writes ? Enrol(set, inspection, policy) : set.Accept(inspection);
  });
}

absl::Status Session::CheckServers() {
  // A reader may also not have heard of the last restore or switch yet.
  if (read_only()) return cluster_.Reach();
  const RetryPolicy& policy = cluster_.retry_policy();
  if (settings_.allow_data_loss == 0) return Enrol(cluster_, policy);
  return cluster_.Run([&](ServerSet& set) { return EnrolDespiteLoss(set, policy); });
}

absl::Status Session::JoinJob() {
  job_ = std::make_unique<JobClient>(cluster_, settings_, placement_);
  if (settings_.allow_data_loss != 0) cluster_.AllowDataLoss(std::bind_front(&Session::Repair, this));
  EMBER_RETURN_IF_ERROR(job_->Join());
  EMBER_RETURN_IF_ERROR(cluster_.Announce());
  roster_updater_.emplace(cluster_, placement_.rank, placement_.world_size);
  communicator_ = MakeCommunicator({settings_, cluster_, *job_});
  return absl::OkStatus();
}

BackgroundTask::Pause Session::FollowRescales() {
  const std::shared_ptr<ServerSet> set = cluster_.servers();
  // The user's next call reports a failure.
  if (set->retired()) cluster_.Leave(*set, cluster_.retry_policy()).IgnoreError();
  return Health::kCheckPeriod;
}

absl::Status Session::Repair(ServerSet& set, size_t server) {
  RetryPolicy policy = set.retry_policy();
  policy.repairing = true;
  EMBER_RETURN_IF_ERROR(EnrolDespiteLoss(set, policy));
  EMBER_RETURN_IF_ERROR(set.Announce(server, policy));
  EMBER_RETURN_IF_ERROR(job_->Rejoin(set, server, policy));
  for (const std::shared_ptr<RemoteTable>& table : tables()) {
    v1::TableInfo wanted;
    *wanted.mutable_spec() = table->spec;
    wanted.set_id(table->id);
    wanted.set_owner(job_->owner());
    wanted.set_lr(table->lr);
    EMBER_RETURN_IF_ERROR(DropOn(set, server, table->name(), policy, /*spared_id=*/table->id));
    EMBER_ASSIGN_OR_RETURN(const v1::TableInfo kept, CreateOn(set, server, wanted, policy));
    // Sparse rows start again from their initializer, but a dense table of zeros would ruin the model.
    if (!table->copied) continue;
    if (kept.rows() == 0) {
      std::vector<float> values(table->dense_size);
      EMBER_RETURN_IF_ERROR(communicator_->PullDense(*table, values));
      EMBER_RETURN_IF_ERROR(AssignDenseOn(set, server, *table, values, policy));
    }
    if (server == 0) EMBER_RETURN_IF_ERROR(MarkFilled(set, table->Ref(), policy));
  }
  return absl::OkStatus();
}

bool Session::forked() const { return getpid() != process_; }

absl::Status Session::CheckUsable() const { return forked() ? ForkError() : health_.status(); }

absl::Status Session::CheckWritable() const {
  EMBER_RETURN_IF_ERROR(CheckUsable());
  return read_only() ? absl::FailedPreconditionError("this connection is read-only") : absl::OkStatus();
}

absl::Status Session::CheckOwn(const Table& table) const {
  if (table.session_.get() == this) return absl::OkStatus();
  return absl::InvalidArgumentError("the table was opened by another worker");
}

absl::StatusOr<RowRead> Session::CheckRead(const SparseLookup& read) const {
  EMBER_RETURN_IF_ERROR(CheckOwn(read.table));
  RemoteTable& table = *read.table.table_;
  EMBER_RETURN_IF_ERROR(table.CheckLookup(read));
  return RowRead{&table, read.ids, read.rows, read.padding_id, read.found, read.pooling, read.offsets, read.weights};
}

absl::Status Session::Lookup(std::span<const SparseLookup> lookups, const LookupOptions& options) {
  EMBER_RETURN_IF_ERROR(CheckUsable());
  std::vector<RowRead> checked;
  for (const SparseLookup& lookup : lookups) {
    EMBER_ASSIGN_OR_RETURN(checked.emplace_back(), CheckRead(lookup));
  }
  if (options.timeout && options.timeout->count() <= 0) return absl::InvalidArgumentError("a timeout must be positive");
  constexpr std::chrono::hours kLongest(24 * 365);
  totals_.pulls += checked.size();
  return ReadRows(cluster_, checked, options.initial_values ? v1::ReadRequest::INITIAL_VALUE : v1::ReadRequest::ZEROS,
                  options.timeout ? RetryPolicy{.deadline = std::min<Milliseconds>(*options.timeout, kLongest)}
                                  : cluster_.retry_policy(),
                  &totals_.pull_round_trips);
}

absl::Status Session::Warm(const std::shared_ptr<RemoteTable>& table, Ids ids) {
  EMBER_RETURN_IF_ERROR(CheckUsable());
  EMBER_RETURN_IF_ERROR(table->CheckBuffer(ids.size(), ids.size() * table->dim, "rows"));
  warmer_.Add(table, ids);
  return absl::OkStatus();
}

std::shared_ptr<RemoteTable> Session::Register(const v1::TableInfo& info, const Grouping& grouping) {
  if (const auto known = Registered(info.spec().name()); known && known->id != info.id()) Unregister(known->name());
  const MutexLock lock(tables_mutex_);
  std::shared_ptr<RemoteTable>& table = tables_[info.spec().name()];
  // GEO's differences between copies would drown in the rounding.
  const bool exact = settings_.mode == Mode::kGeo && !read_only();
  if (!table)
    table = std::make_shared<RemoteTable>(info, grouping,
                                          exact ? v1::FLOAT32 : static_cast<v1::ValueType>(settings_.wire_type));
  return table;
}

std::shared_ptr<RemoteTable> Session::Registered(const std::string& name) {
  const MutexLock lock(tables_mutex_);
  const auto found = tables_.find(name);
  return found == tables_.end() ? nullptr : found->second;
}

void Session::Unregister(const std::string& name) {
  MutexLock lock(tables_mutex_);
  const auto node = tables_.extract(name);
  lock.Unlock();
  if (node.empty()) return;
  node.mapped()->dropped = true;
  if (communicator_) communicator_->Forget(*node.mapped());
}

std::vector<std::shared_ptr<RemoteTable>> Session::tables() {
  const MutexLock lock(tables_mutex_);
  std::vector<std::shared_ptr<RemoteTable>> all;
  all.reserve(tables_.size());
  for (const auto& [name, table] : tables_) all.push_back(table);
  return all;
}

absl::Status Session::Drain() {
  EMBER_RETURN_IF_ERROR(CheckWritable());
  return communicator_->Drain();
}

absl::StatusOr<std::vector<double>> Session::Gather(std::span<const double> values) {
  if (values.size() > kMaxSumValues) {
    return absl::InvalidArgumentError(
        absl::StrCat("a sum takes at most ", kMaxSumValues, " values, not ", values.size()));
  }
  EMBER_RETURN_IF_ERROR(Drain());
  const absl::StatusOr<v1::BarrierResult> result = job_->Gather(values);
  EMBER_RETURN_IF_ERROR(health_.Update(result.status()));
  EMBER_RETURN_IF_ERROR(communicator_->Refresh());
  if (!result->error().empty()) return absl::InvalidArgumentError(result->error());
  return std::vector<double>(result->sums().begin(), result->sums().end());
}

absl::Status Session::Close() {
  if (forked()) return ForkError();
  const MutexLock lock(close_mutex_);
  if (closed_) return *closed_;
  warmer_.Stop();
  absl::Status status = health_.status();
  if (!read_only()) {
    // A worker that has failed does not leave, so that it can be restarted into its rank.
    if (status.ok()) status = communicator_->Drain();
    if (status.ok()) roster_updater_->Finish();
    if (status.ok()) status = job_->Leave();
    if (status.ok()) status = cluster_.Depart();
  }
  health_.Update(absl::FailedPreconditionError("the worker is closed")).IgnoreError();
  if (job_) job_->StopHeartbeats();
  rescale_follower_.reset();
  return *(closed_ = status);
}

bool Session::closed() {
  const MutexLock lock(close_mutex_);
  return closed_.has_value();
}

void Session::Abandon() {
  if (forked()) return;
  health_.Update(absl::CancelledError("the worker has been abandoned")).IgnoreError();
  Close().IgnoreError();
}

}  // namespace emberps
