#include "server/member/cluster_member.h"

#include <glog/logging.h>

#include <latch>

#include "absl/cleanup/cleanup.h"
#include "common/random_id.h"
#include "common/refusal.h"
#include "common/status.h"
#include "server/checkpoint/restore.h"
#include "server/member/standby_session.h"

namespace emberps::server {
namespace {

using MemberEvent = SharedMember::Event;
using Kind = Member::Assignment::Kind;

constexpr Milliseconds kLeaveWait(4000);
constexpr Milliseconds kStorePeriod(5000);
// A little longer than the primary waits for the standbys' copies of a restored state.
constexpr Milliseconds kRestoreWait(70'000);

absl::Status Deposed() { return Refuse(v1::Refusal::NOT_PRIMARY, "it is no longer the primary"); }
absl::Status Replaced() { return absl::UnavailableError("the server's tables have been replaced"); }

}  // namespace

ClusterMember::ClusterMember(Replica& replica, Options options, LocalState state)
    : replica_(replica),
      options_(std::move(options)),
      file_(replica.data_dir(), replica.options().durability == Durability::kFsync),
      state_(std::move(state)) {}

ClusterMember::~ClusterMember() {
  EndAssignments();
  replica_.set_on_commit(nullptr);
}

absl::StatusOr<std::unique_ptr<ClusterMember>> ClusterMember::Open(Replica& replica, Options options) {
  // Another cluster's directory is refused before anything reads it.
  EMBER_RETURN_IF_ERROR(MemberFile(replica.data_dir(), false).Load(replica.options().cluster->name).status());
  EMBER_ASSIGN_OR_RETURN(LocalState state, LocalState::Read(replica));
  std::unique_ptr<ClusterMember> member(new ClusterMember(replica, std::move(options), std::move(state)));
  EMBER_RETURN_IF_ERROR(member->Load());
  return member;
}

absl::Status ClusterMember::Load() {
  const ClusterOptions& cluster = *replica_.options().cluster;
  EMBER_ASSIGN_OR_RETURN(MemberFile::Loaded loaded, file_.Load(cluster.name));
  EMBER_ASSIGN_OR_RETURN(const bool rewound, replica_.data_dir().IsRewound());
  const std::shared_ptr<const Ledger> ledger = state_.ledger();
  joined_ = loaded.state.term() != 0;
  if (!joined_) {
    // A lone server may have acknowledged all that it holds.
    loaded.state.set_inherited(ledger->outline().has_tables);
    loaded.state.set_followed(rewound);
    *loaded.state.mutable_acknowledged() = ledger->lineage(ledger->position().sequence()).milestone();
  }
  const bool distrusted = loaded.may_have_lost_data || rewound;
  LOG_IF(WARNING, distrusted && joined_) << "this member may have lost data since its last run, as in a power cut, so "
                                            "it is not trusted until it has caught up with a primary";
  member_.emplace(Member::Options{options_.run, cluster.advertise, cluster.min_copies, RandomId, Rule::kNone,
                                  replica_.options().shard.count},
                  std::move(loaded.state), distrusted, *ledger, replica_);
  etcd_.emplace(cluster, replica_.options().shard, *member_, file_);
  // The standbys' calls wait for the log to grow, and the thread that made it grow answers them.
  replica_.set_on_commit([this] { member_->Update([](const MemberEvent&) {}); });
  return absl::OkStatus();
}

absl::Status ClusterMember::Start() {
  EMBER_RETURN_IF_ERROR(etcd_->Start());
  rescale_.emplace(replica_, *member_, *etcd_);
  ticker_.emplace(Milliseconds(0), [this] { return Tick(); });
  storer_.emplace(kStorePeriod, [this] { return StoreState(); });
  assignments_ = std::thread([this] { RunAssignments(); });
  return absl::OkStatus();
}

void ClusterMember::EndAssignments() {
  closing_ = true;
  if (member_) member_->StopAssignments();
  if (assignments_.joinable()) assignments_.join();
}

void ClusterMember::Leave() {
  member_->Update([](const MemberEvent& e) { e.member.Leave(e.now); });
  etcd_->Hurry();
  const absl::Status left = member_->Await(Clock::now() + kLeaveWait, [](const Member& member) {
    return member.has_left() ? absl::OkStatus() : absl::UnavailableError("the other members have not taken note");
  });
  LOG_IF(WARNING, !left.ok()) << "stopping although " << left.message();
}

absl::Status ClusterMember::Close() {
  EndAssignments();
  ticker_.reset();
  storer_.reset();
  rescale_.reset();
  etcd_.reset();
  options_.end_operations();
  StoreState();
  if (replica_.role() == Role::kFailed) return replica_.Close();
  // This finishes a standby's last records. A state that was never opened is as `Read` left it, which is synced.
  if (state_.is_open()) EMBER_RETURN_IF_ERROR(state_.Open());
  if (replica_.role() == Role::kRecovered) EMBER_RETURN_IF_ERROR(replica_.Become(Role::kFollower));
  EMBER_RETURN_IF_ERROR(WithContext(replica_.Close(), "cannot write the rows back"));
  return file_.Store(member_->state(), /*stopped=*/true);
}

BackgroundTask::Pause ClusterMember::Tick() {
  // Another member can do what this one no longer can.
  const bool broken = replica_.NeedsRestart();
  member_->Update([&](const MemberEvent& e) {
    e.member.OnHealth(broken, e.now);
    e.member.Tick(e.log, e.now);
  });
  return kHeartbeatPeriod / 2;
}

BackgroundTask::Pause ClusterMember::StoreState() {
  if (const auto database = replica_.Use(); database.ok()) {
    // Any member may become the primary that another one must catch up with.
    const absl::Status kept = (*database)->flusher().KeepJournalForFollowers();
    LOG_IF(WARNING, !kept.ok()) << kept.message();
    member_->Update([&](const MemberEvent& e) {
      const uint64_t replicated = std::min(e.member.replicated(), (*database)->log().watermarks().replicated);
      if (replicated != 0) e.member.RecordAcknowledged((*database)->ledger().lineage(replicated).milestone());
    });
  }
  const absl::Status stored = file_.Store(member_->state());
  LOG_IF(WARNING, !stored.ok()) << stored.message();
  return kStorePeriod;
}

absl::Status ClusterMember::OnJoined() {
  if (!joined_) EMBER_RETURN_IF_ERROR(file_.Store(member_->state()));
  joined_ = true;
  storer_->Request();
  return absl::OkStatus();
}

void ClusterMember::RunAssignments() {
  while (!closing_) {
    const auto [assignment, stop] = member_->assignment();
    const uint64_t serial = assignment.serial;
    MutexLock lock(role_mutex_);
    // A restore has failed, and has stopped the server.
    if (replica_.role() == Role::kFailed) return;
    if (replica_.role() == Role::kPrimary) {
      LOG(INFO) << "this member is no longer the primary";
      replica_.Resign(options_.end_operations);
    }
    absl::Status status;
    if (assignment.kind == Kind::kIdle) {
      member_->Update([&](const MemberEvent& e) { e.member.OnIdle(serial, e.log.last); });
      // It may have been retired.
      storer_->Request();
    } else {
      ++generation_;
      if (assignment.kind == Kind::kLead && !assignment.imports) status = BecomePrimary(assignment);
      if (assignment.kind == Kind::kDiscard) status = Discard(serial);
    }
    lock.Unlock();
    if (assignment.imports) status = LeadImport(assignment, stop);
    if (assignment.kind == Kind::kFollow) {
      const auto on_joined = [this] { return OnJoined(); };
      StandbySession({*member_, replica_, state_, options_.connector, on_joined, full_copies_}, assignment, stop).Run();
    }
    if (!status.ok()) replica_.Fail(status);
    if (replica_.role() == Role::kFailed) return options_.on_failure();
    // Needs no deadline: a stop of the server ends every assignment.
    std::latch ended(1);
    const std::stop_callback on_end(stop, [&] { ended.count_down(); });
    ended.wait();
  }
}

absl::Status ClusterMember::BecomePrimary(const Member::Assignment& assignment) {
  const Clock::time_point start = Clock::now();
  EMBER_RETURN_IF_ERROR(OnJoined());
  if (assignment.first && !replica_.options().restore.empty()) {
    EMBER_RETURN_IF_ERROR(WithContext(RestoreAtStart(replica_.options(), replica_.data_dir()), "--restore"));
  }
  EMBER_RETURN_IF_ERROR(state_.Open());
  EMBER_RETURN_IF_ERROR(replica_.Become(Role::kPrimary, {.identity = assignment.identity,
                                                         .rewinds = assignment.rewinds,
                                                         .declares_tables = assignment.first,
                                                         .pristine = assignment.pristine}));
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  const v1::Position position = database->ledger().position();
  member_->Update([&](const MemberEvent& e) { e.member.OnStarted(assignment.serial, position); });
  LOG(INFO) << "this member is the primary from record " << position.sequence() << ", after " << SecondsSince(start)
            << " s";
  return absl::OkStatus();
}

absl::Status ClusterMember::LeadImport(const Member::Assignment& assignment, const std::stop_token& stop) {
  EMBER_RETURN_IF_ERROR(OnJoined());
  const uint64_t set = member_->state().set();
  // A stale map would name other sources. This needs no deadline: a cancellation ends the assignment.
  std::shared_ptr<const ClusterMap> map;
  while ((map = etcd_->map())->cluster.rescale().set() != set) {
    if (stop.stop_requested()) return absl::OkStatus();
    std::this_thread::sleep_for(kHeartbeatPeriod);
  }
  Directory old_set{options_.connector, {replica_.options().cluster->advertise}, v1::LocateReply(), {}, {}};
  Locate(*map, *old_set.map);
  const auto import = std::make_shared<ShardImport>(old_set, map->IntactIdentities(), replica_.options().shard, stop);
  rescale_->Watch(import);
  LOG(INFO) << "copying from the " << old_set.map->num_shards() << " shards of the current set";

  const Ledger::Outline replaced = state_.ledger()->outline();
  absl::Status ended = import->CopyRows(replica_.data_dir(), assignment.identity, replaced);
  if (ended.ok()) {
    MutexLock lock(role_mutex_);
    ended = state_.TakeIncoming();
    if (ended.ok()) EMBER_RETURN_IF_ERROR(BecomePrimary(assignment));
  }
  if (ended.ok()) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
    ended = import->Follow(*database);
  }
  if (stop.stop_requested()) return absl::OkStatus();
  LOG_IF(WARNING, !IsRescaled(ended)) << "the rescale has failed: " << ended.message();
  rescale_->OnImportFailed(set, ended);
  return absl::OkStatus();
}

absl::Status ClusterMember::Discard(uint64_t serial) {
  EMBER_RETURN_IF_ERROR(state_.Discard());
  member_->OnDiscarded(serial);
  joined_ = false;
  LOG(INFO) << "the rescale has been cancelled, and this server is an empty spare again";
  return absl::OkStatus();
}

absl::StatusOr<ClusterMember::Admission> ClusterMember::Admit(bool changes, Deadline deadline) {
  // The first change makes this history the shard's for good. A server with data may have appeared just now.
  if (changes && member_->Ask([](const Member& member) { return member.leads() && member.log().pristine; })) {
    etcd_->RefreshMap(std::min(deadline, Clock::now() + std::chrono::seconds(1)));
  }
  if (changes) {
    Pace(standby_pacer_, deadline);
    Pace(import_pacer_, deadline);
  }
  Admission admission{.changes = changes};
  EMBER_RETURN_IF_ERROR(member_->Await(deadline, [&](const Member& member) {
    admission.generation = generation_;
    EMBER_RETURN_IF_ERROR(member.CheckLease(Clock::now()));
    // The ledger knows of a pause before any other server can.
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
    EMBER_RETURN_IF_ERROR(database->ledger().CheckOpen());
    return changes ? member.CheckCopies() : absl::OkStatus();
  }));
  return admission;
}

absl::Status ClusterMember::AdmitFollower(Deadline deadline) const {
  return member_->Await(deadline, [](const Member& member) { return member.CheckLease(Clock::now()); });
}

void ClusterMember::Pace(const CatchUpPacer& pacer, Deadline deadline) {
  const auto check = [&](const Member& member) {
    const bool ahead = member.leads() && pacer.IsAhead(member.log().last, Clock::now());
    return ahead ? absl::UnavailableError("") : absl::OkStatus();
  };
  // A change is only slowed, and goes on at the deadline.
  member_->Await(std::min(deadline, Clock::now() + pacer.longest_delay()), check).IgnoreError();
}

void ClusterMember::WhenReplicated(Admission admission, uint64_t sequence, Deadline deadline, SharedMember::Done done) {
  const auto check = [=, this](const Member& member, const LogState&, bool late) -> std::optional<absl::Status> {
    // A restore has replaced the log, so the call must be made anew.
    if (generation_ != admission.generation) return Replaced();
    absl::Status copies = member.CheckCopies();
    if (ReasonOf(copies) == v1::Refusal::NOT_PRIMARY) return copies;
    const bool replicated = member.replication_limit() >= sequence;
    if (replicated && (copies.ok() || !admission.changes)) return absl::OkStatus();
    if (!late) return std::nullopt;
    if (replicated) return copies;
    const absl::Status lease = member.CheckLease(Clock::now());
    return absl::IsUnavailable(lease) ? lease : absl::UnavailableError("it waits for a standby");
  };
  member_->When(deadline, check, std::move(done));
}

bool ClusterMember::restoring() const {
  return Clock::now() < restoring_until_.load() &&
         member_->Ask([](const Member& member) { return member.establishing(); });
}

absl::Status ClusterMember::CheckLeads() const {
  return member_->Ask([](const Member& member) {
    return member.active_term() != 0 ? absl::OkStatus() : member.CheckLease(Clock::now());
  });
}

absl::Status ClusterMember::CheckLease() {
  return member_->Ask([](const Member& member) { return member.CheckLease(Clock::now()); });
}

absl::Status ClusterMember::Restore(absl::FunctionRef<absl::Status()> replace) {
  // Its holder is resigning, and waits for this call.
  if (!role_mutex_.TryLock()) return Deposed();
  const MutexLock lock(role_mutex_, std::adopt_lock);
  uint64_t serial = 0;
  EMBER_RETURN_IF_ERROR(member_->Update([&](const MemberEvent& e) {
    EMBER_RETURN_IF_ERROR(e.member.CheckLease(e.now));
    serial = e.member.assignment().serial;
    ++generation_;
    e.member.OnRestoring();
    return absl::OkStatus();
  }));
  restoring_until_ = Deadline::max();
  absl::Status replaced = replace();
  restoring_until_ = replaced.ok() ? Clock::now() + kRestoreWait : Deadline();
  if (replica_.role() == Role::kFailed) options_.on_failure();
  if (replaced.ok()) replaced = PrepareRestoredCopy();
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  const v1::Position position = database->ledger().position();
  member_->Update([&](const MemberEvent& e) { e.member.OnStarted(serial, position); });
  return replaced;
}

// A copy begins at a recovery point within the source's epoch. The standbys cannot have that record yet, and whoever
// takes over without it makes this member copy anyway. One further record then shows when they have all.
absl::Status ClusterMember::PrepareRestoredCopy() {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.Use());
  member_->SetUnlimited(true);
  absl::Status status = database->flusher().RunRound();
  member_->SetUnlimited(false);
  status.Update(database->applier().Commit({}, Clock::now() + kLeaveWait).status());
  return status;
}

void ClusterMember::Locate(v1::LocateReply& reply) const { Locate(*etcd_->map(), reply); }

void ClusterMember::Locate(const ClusterMap& map, v1::LocateReply& reply) const {
  const Shard shard = replica_.options().shard;
  reply.set_cluster(replica_.options().cluster->name);
  reply.set_own_shard(shard.index);
  reply.set_own_num_shards(shard.count);
  const v1::ShardRecord record = member_->Ask([&](const Member& member) {
    reply.set_leads_term(member.active_term());
    return member.record();
  });
  map.Describe(shard, record, reply);
}

absl::Status ClusterMember::ServeImport(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) {
  if (request.has_check()) return digests_.Answer(request, reply, deadline);
  const v1::FollowRequest::Progress& progress = request.progress();
  if (progress.applied() == 0) return absl::OkStatus();
  member_->Update([&](const MemberEvent& e) {
    import_pacer_.OnReport(request.range().first_hash(), progress.applied(), progress.behind() ? UINT64_MAX : 0,
                           e.log.last, e.now);
  });
  return absl::OkStatus();
}

absl::Status ClusterMember::Administer(const v1::AdministerRequest& request, v1::AdministerReply& reply) {
  if (request.has_rescale()) {
    EMBER_ASSIGN_OR_RETURN(*reply.mutable_record(), rescale_->Take(request.rescale()));
    return absl::OkStatus();
  }
  const absl::Cleanup hurry = [this] { etcd_->Hurry(); };
  return member_->Update([&](const MemberEvent& e) {
    if (request.has_hand_over()) return e.member.HandOver(request.hand_over().term(), e.now);
    if (request.has_promote()) return e.member.Promote(request.promote().term(), e.now);
    return absl::InvalidArgumentError("the request holds no action that this server knows");
  });
}

void ClusterMember::Replicate(const v1::ReplicateRequest& request, StandbyReply& reply, SharedMember::Done done) {
  const absl::StatusOr<uint64_t> generation = TakeReport(request, reply.message());
  const uint64_t epoch = reply.message().epoch();
  if (!generation.ok() || !request.has_records() || epoch == 0 || request.epoch() != epoch) {
    return done(generation.status());
  }
  const auto check = [after = request.journaled()](const Member&, const LogState& log, bool late) {
    return log.last > after || late ? std::optional(absl::OkStatus()) : std::nullopt;
  };
  const auto add_records = [this, request, &reply, generation = *generation]() -> absl::Status {
    const absl::StatusOr<std::shared_ptr<Database>> database = replica_.Use();
    const absl::Status added = database.ok() ? reply.AddRecords((*database)->log(), request) : absl::OkStatus();
    // The records must be of the epoch that the reply names.
    return generation_ == generation ? added : Replaced();
  };
  // The reply renews the lease, so with the wait for a tick it must still go within a heartbeat period.
  member_->When(Clock::now() + kHeartbeatPeriod / 4, check,
                [add_records, done = std::move(done)](const absl::Status&) { done(add_records()); });
}

absl::StatusOr<uint64_t> ClusterMember::TakeReport(const v1::ReplicateRequest& request, v1::ReplicateReply& reply) {
  // Held from before the report is taken, so that no restore comes between the reply's epoch and its content.
  const absl::StatusOr<std::shared_ptr<Database>> database = replica_.Use();
  if (replica_.role() == Role::kFailed) return Deposed();
  uint64_t generation = 0;
  EMBER_RETURN_IF_ERROR(member_->Update([&](const MemberEvent& e) {
    generation = generation_;
    return e.member.OnReport(request, e.log.last, e.now, reply);
  }));
  reply.set_replicated(database.ok() ? std::min(reply.replicated(), (*database)->log().watermarks().replicated) : 0);
  if (!database.ok() || reply.epoch() == 0) return generation;
  if (request.state() == v1::ReplicateRequest::STREAMING && request.epoch() == reply.epoch()) {
    standby_pacer_.OnReport(request.member(), request.journaled(), reply.replicated(), reply.appended(), Clock::now());
  }
  if (request.has_lineage()) {
    *reply.mutable_lineage() = (*database)->ledger().lineage(/*durable=*/0);
    reply.mutable_lineage()->clear_roster();
    reply.set_origin((*database)->ledger().origin());
  }
  if (generation_ != generation) return Replaced();
  return generation;
}

void ClusterMember::Describe(v1::ServerStatus& status) {
  v1::MemberStatus& described = *status.mutable_member();
  described.set_cluster(replica_.options().cluster->name);
  described.set_full_copies(full_copies_);
  rescale_->Describe(*described.mutable_rescale());
  member_->Update([&](const MemberEvent& e) {
    // The member's own idea of the log is a tick old.
    e.member.Tick(e.log, e.now);
    e.member.Describe(described, e.now);
    if (!status.has_journal()) status.mutable_journal()->set_sequence(e.log.last);
    // Under fsync, this server's own copy of a seal counts only once it is synced.
    const absl::StatusOr<std::shared_ptr<Database>> database = replica_.Use();
    const bool synced = database.ok() && (*database)->log().watermarks().replicated >= e.log.last;
    if (e.log.transit == v1::Transit::SEALED && !synced) described.mutable_rescale()->clear_transit();
  });
}

bool ClusterMember::ready() const {
  v1::MemberStatus status;
  const bool leads = member_->Ask([&](const Member& member) {
    member.Describe(status, Clock::now());
    return member.active_term() != 0;
  });
  const bool is_idle = status.role() == v1::MemberStatus::SPARE || status.role() == v1::MemberStatus::RETIRED;
  return leads || is_idle || (status.active() && status.in_sync());
}

}  // namespace emberps::server
