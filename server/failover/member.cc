#include "server/failover/member.h"

#include "absl/strings/str_cat.h"
#include "common/refusal.h"
#include "server/failover/reconciliation.h"
#include "server/failover/shard_record.h"

namespace emberps::server {
namespace {

constexpr int kMostMembers = 32;
constexpr Milliseconds kHandoverWait(1500);
constexpr Milliseconds kPromotionWait(10'000);

constexpr absl::string_view kAskOperator =
    ", run ps_ctl promote SHARD ADDRESS --accept_data_loss on the member that is furthest ahead";

}  // namespace

Member::Member(Options options, v1::MemberState stored, bool distrusted, const LogState& log, Clock::time_point now)
    : options_(std::move(options)),
      state_(std::move(stored)),
      starts_(state_.starts() + 1),
      log_(log),
      last_tick_(now),
      etcd_(options_.run),
      // Rule 4: an earlier run may have granted a lease just before it ended.
      granted_until_(options_.omitted == Rule::kLeaseAtStart ? now : now + kLease) {
  // Rule 7: no record lists a new id as in sync, so the distrust lasts until the member has been added again.
  if (state_.id() == 0 || (distrusted && options_.omitted != Rule::kDistrust)) state_.set_id(options_.random_id());
}

bool Member::registered() const {
  const v1::ShardRecord::Member* own = FindMember(record(), state_.id());
  return own != nullptr && own->run() == options_.run && !own->address().empty();
}

bool Member::TakesPart() const {
  return placement_.takes_part() && (record().set() == placement_.set || (state_.term() != 0 && !displaced()));
}

bool Member::HoldsData() const {
  // Tables without an identity are what a first primary had made of its flags when it was cut short.
  return log_.has_tables && !log_.pristine && (log_.identity != 0 || state_.inherited());
}

bool Member::IsTrusted() const {
  const bool in_sync =
      IsInSync(record(), state_.id()) || (options_.omitted == Rule::kPromoteOnlyInSync && log_.last > 0);
  return in_sync && !IsOutdated(record()) && !IsAheadOfRecord();
}

bool Member::IsNamedPrimary() const {
  const bool resumes = options_.omitted == Rule::kNewTermAtStart && announced_;
  return record().primary() == state_.id() && (record().primary_run() == options_.run || resumes);
}

bool Member::MustYield() const {
  const bool unused = log_.pristine || (log_.identity == 0 && !state_.inherited());
  return unused && !record().used() && (HasOtherData(record()) || surroundings_.has_older_data);
}

void Member::Tick(const LogState& log, Clock::time_point now) {
  log_ = log;
  // A member that was frozen or starved has heard nobody meanwhile, which says nothing about the others.
  const Clock::duration elapsed = std::min<Clock::duration>(now - std::exchange(last_tick_, now), 2 * kHeartbeatPeriod);
  if (primary_) primary_->Tick(elapsed, log.last);
  if (standby_) standby_->Tick(elapsed);
  UpdateRole(now);
}

void Member::OnSurroundings(Surroundings surroundings, Clock::time_point now) {
  surroundings_ = std::move(surroundings);
  UpdateRole(now);
}

std::optional<Member::EtcdRequest> Member::NextEtcdRequest(const LogState& log, Clock::time_point now) {
  log_ = log;
  if (etcd_.IsBackingOff(now) || displaced()) return std::nullopt;
  v1::ShardRecord next = record();
  bool changes = Register(next) || Revise(next);
  if (!changes && Campaign(next, now)) fenced_ = changes = true;
  if (!changes && !etcd_.in_doubt()) {
    return etcd_.BeginRead(PollingPace(now), now) ? std::optional(EtcdRequest{}) : std::nullopt;
  }
  EraseIf(*next.mutable_members(), [&](const v1::ShardRecord::Member& member) {
    return member.address().empty() && !IsInSync(next, member.id());
  });
  etcd_.BeginSwap(next, now);
  return EtcdRequest{std::move(next)};
}

RecordTracker::Pace Member::PollingPace(Clock::time_point now) const {
  if (now < hand_over_until_ && !etcd_.IsFresh(now)) return RecordTracker::Pace::kAtOnce;
  const bool urgent =
      IsLeaving() || now < promote_until_ || (primary_ && !leads()) || (standby_ && standby_->expects_change());
  return urgent ? RecordTracker::Pace::kQuick : RecordTracker::Pace::kSlow;
}

void Member::OnEtcdReply(const absl::StatusOr<v1::ShardRecord>& reply, Clock::time_point now) {
  if (etcd_.OnReply(reply, now)) OnRecordChanged(now);
  if (reply.ok()) UpdateRole(now);
}

void Member::OnRecordChanged(Clock::time_point now) {
  fenced_ = false;
  const v1::ShardRecord::Member* own = FindMember(record(), state_.id());
  if (own != nullptr && own->run() != options_.run && own->starts() >= starts_) {
    // A copy of this directory has run since the two parted, so this one is not the member that the record means.
    state_.set_id(options_.random_id());
    announced_ = false;
    primary_.reset();
    Follow(now);
  }
  state_.set_starts(starts_);
  announced_ |= registered();
  if (primary_ && record().term() == primary_->term() && IsNamedPrimary()) primary_->OnRecord(record());
  if (standby_ && record().term() == standby_->term()) standby_->OnRecord(record());
}

void Member::UpdateRole(Clock::time_point now) {
  if (StandAside()) return;
  const bool named = IsNamedPrimary();
  if (primary_) {
    // While etcd has lost its record, the primary goes on as if etcd were down.
    const bool holds_term = record().term() == primary_->term() ? named && !IsOutdated(record()) : IsAheadOfRecord();
    // An import cannot go on from a seal that its predecessor left, so it begins anew in another term.
    const bool must_import = !assignment_.imports && LacksSeal();
    if (!holds_term || must_import || MustYield() || primary_->HandoverHasFailed() || now < promote_until_) {
      primary_.reset();
    } else if (now < hand_over_until_ && etcd_.IsFresh(now) && primary_->CanHandOver()) {
      hand_over_until_ = Clock::time_point::min();
      primary_->Drain(/*stays=*/!IsLeaving());
      Assign(Assignment::Kind::kIdle);
    }
    if (primary_) return;
  }
  if (named && record().term() > led_term_ && !IsLeaving()) return BecomePrimary();
  if (record().version() == 0 && !standby_ && assignment_.kind == Assignment::Kind::kIdle) return;
  const bool same =
      standby_ && standby_->term() == record().term() && standby_->primary_run() == record().primary_run();
  if (!standby_ || (!same && !IsAheadOfRecord())) Follow(now);
}

bool Member::StandAside() {
  using enum Placement::Standing;
  placement_ = PlaceMember(surroundings_.cluster, options_.num_shards, state_, log_);
  if (state_.term() != 0 && placement_.standing == kCurrent) state_.set_was_current(true);
  if (placement_.standing == kRetired) state_.set_retired(true);
  if (TakesPart()) return false;
  primary_.reset();
  standby_.reset();
  const Assignment::Kind kind =
      placement_.standing == kCancelled ? Assignment::Kind::kDiscard : Assignment::Kind::kIdle;
  if (assignment_.kind != kind && assignment_.kind != Assignment::Kind::kDiscard) Assign(kind);
  return true;
}

bool Member::LacksSeal() const {
  if (placement_.standing != Placement::Standing::kIncoming || HasOpened(log_)) return false;
  return log_.transit != v1::Transit::SEALED || surroundings_.cluster.version() > log_.pause;
}

void Member::JoinTerm(uint64_t term) {
  state_.set_term(term);
  state_.set_set(placement_.set);
  if (placement_.standing == Placement::Standing::kCurrent) state_.set_was_current(true);
}

void Member::BecomePrimary() {
  standby_.reset();
  primary_.emplace(record(), options_.omitted);
  led_term_ = record().term();
  ++promotions_;
  promote_until_ = hand_over_until_ = Clock::time_point::min();
  Assign(Assignment::Kind::kLead);
  assignment_.identity = record().identity();
  assignment_.rewinds = record().rewinds();
  assignment_.imports = LacksSeal();
  assignment_.first = !assignment_.imports && (log_.identity == 0 || state_.term() == 0);
  assignment_.pristine = assignment_.first && !record().used();
  JoinTerm(record().term());
}

void Member::Follow(Clock::time_point now) {
  // The grace that a new primary gets is as long as a lease, and would stand in for the one assumed at the start.
  standby_.emplace(record(), state_.id(), options_.omitted == Rule::kLeaseAtStart ? now - kLease : now);
  Assign(standby_->address().empty() ? Assignment::Kind::kIdle : Assignment::Kind::kFollow);
}

void Member::Assign(Assignment::Kind kind) {
  assignment_ = {.serial = assignment_.serial + 1, .kind = kind};
  if (kind == Assignment::Kind::kFollow) assignment_.primary = standby_->address();
  error_.clear();
}

bool Member::Register(v1::ShardRecord& next) const {
  const uint64_t identity = HoldsData() ? log_.identity : 0;
  const v1::ShardRecord::Member* listed = FindMember(record(), state_.id());
  if (placement_.takes_part() && record().set() < placement_.set) {
    // The record is that of an earlier set with as many shards.
    next.Clear();
    next.set_set(placement_.set);
  } else if (registered() && listed->holds_data() == HoldsData() && listed->identity() == identity &&
             (listed->term() == state_.term() || std::max(listed->term(), state_.term()) <= record().term())) {
    return false;
  }
  auto& members = *next.mutable_members();
  EraseIf(members, [&](const v1::ShardRecord::Member& member) { return member.id() == state_.id(); });
  for (v1::ShardRecord::Member& member : members) {
    if (member.address() == options_.address) member.clear_address();
  }
  const auto oldest = std::ranges::find_if(members, [&](const auto& member) { return !IsInSync(next, member.id()); });
  if (members.size() >= kMostMembers && oldest != members.end()) members.erase(oldest);
  v1::ShardRecord::Member& own = *members.Add();
  own.set_id(state_.id());
  own.set_starts(starts_);
  own.set_term(state_.term());
  own.set_run(options_.run);
  own.set_address(options_.address);
  own.set_holds_data(HoldsData());
  own.set_identity(identity);
  return true;
}

bool Member::Revise(v1::ShardRecord& next) {
  if (!primary_ || primary_->term() != record().term()) return false;
  next.set_used(record().used() || (primary_->established() && !log_.pristine));
  // A standby may fall out only because this server is stopping, and without it the shard would have no successor.
  return (!stopping_ && primary_->Revise(next)) || next.used() != record().used();
}

bool Member::Campaign(v1::ShardRecord& next, Clock::time_point now) const {
  if (primary_ || IsLeaving() || !TakesPart()) return false;
  if (now < promote_until_) {
    if (now < granted_until_) return false;
    TakeTermAlone(next);
    next.set_rewinds(std::max(record().rewinds(), log_.rewinds) + 1);
    next.set_used(true);
    // Those that live register again.
    EraseIf(*next.mutable_members(), [&](const v1::ShardRecord::Member& member) { return member.id() != state_.id(); });
    return true;
  }
  if (record().identity() == 0) {
    if (!MayFound()) return false;
    TakeTermAlone(next);
    return true;
  }
  if (!MayTakeOver(now)) return false;
  TakeTerm(next);
  if (MustYield()) {
    // A member in sync has every acknowledged change, so there has been none.
    next.clear_primary();
    next.clear_primary_run();
    next.clear_in_sync();
    next.clear_identity();
  }
  return true;
}

bool Member::MayFound() const {
  // A member that has seen a later term shows that etcd has lost a history, which an operator must choose.
  const auto is_ahead = [&](const v1::ShardRecord::Member& member) { return member.term() > record().term(); };
  if (std::ranges::any_of(record().members(), is_ahead)) return false;
  // Nothing says how far a former member or a follower was behind, even if it has yet to see a client's change.
  if (HoldsData()) return state_.term() == 0 && !state_.followed();
  return log_.identity == 0 && !HasOtherData(record()) && !surroundings_.has_older_data;
}

bool Member::MayTakeOver(Clock::time_point now) const {
  if (!standby_ || !IsTrusted()) return false;
  if (standby_->is_successor()) return true;
  if (now < granted_until_ && options_.omitted != Rule::kWaitOutLease) return false;
  // While etcd is down it goes on acknowledging, so that a false suspicion does not stop a healthy shard.
  if (!etcd_.IsFresh(now)) return false;
  const bool resigned_to_yield = led_term_ == record().term() && MustYield();
  return resigned_to_yield || standby_->SuspectsPrimary(/*eager=*/log_.open || record().in_sync_size() == 1, now);
}

void Member::TakeTerm(v1::ShardRecord& next) const {
  uint64_t term = std::max({record().term(), state_.term(), led_term_});
  for (const v1::ShardRecord::Member& member : record().members()) term = std::max(term, member.term());
  next.set_term(term + 1);
  next.set_primary(state_.id());
  next.set_primary_run(options_.run);
  const uint64_t leaving = standby_ && standby_->primary_stays() ? 0 : record().primary();
  EraseIf(*next.mutable_in_sync(), [&](uint64_t id) { return id == leaving || id == state_.id(); });
  next.add_in_sync(state_.id());
}

void Member::TakeTermAlone(v1::ShardRecord& next) const {
  next.clear_in_sync();
  TakeTerm(next);
  next.set_identity(log_.identity != 0 ? log_.identity : options_.random_id());
  next.set_rewinds(log_.rewinds);
  next.set_inherited(HoldsData());
  next.set_used(HoldsData());
}

Standby* Member::Following(uint64_t serial) { return serial == assignment_.serial && standby_ ? &*standby_ : nullptr; }

void Member::OnIdle(uint64_t serial, uint64_t last) {
  if (serial == assignment_.serial && primary_) primary_->OnDrained(last);
}

void Member::OnDiscarded(uint64_t serial, Clock::time_point now) {
  if (serial != assignment_.serial) return;
  v1::MemberState fresh;
  fresh.set_cluster(state_.cluster());
  fresh.set_starts(starts_);
  fresh.set_id(options_.random_id());
  state_ = std::move(fresh);
  log_ = {};
  announced_ = false;
  Assign(Assignment::Kind::kIdle);
  UpdateRole(now);
}

void Member::OnStarted(uint64_t serial, const v1::Position& last) {
  if (serial == assignment_.serial && primary_) primary_->OnStarted(last);
}

absl::StatusOr<std::optional<uint64_t>> Member::Reconcile(uint64_t serial, const v1::Lineage& lineage, uint64_t origin,
                                                          const v1::ReplicateReply& reply) {
  const Standby* standby = Following(serial);
  if (standby == nullptr) return absl::CancelledError("the term has ended");
  absl::StatusOr<std::optional<uint64_t>> common =
      FindCommonRecord({lineage, origin, HoldsData(), state_.acknowledged()}, reply);
  if (!common.ok()) return common;
  JoinTerm(standby->term());
  if (*common && options_.omitted == Rule::kCutWhereTermsPart) return std::min(log_.last, reply.appended());
  return common;
}

void Member::OnPreparing(uint64_t serial) {
  if (Standby* standby = Following(serial)) standby->Leave(v1::ReplicateRequest::PREPARING);
}

void Member::OnStreaming(uint64_t serial, uint64_t epoch, uint64_t journaled) {
  Standby* standby = Following(serial);
  if (standby == nullptr) return;
  standby->BeginStreaming(epoch, journaled);
  error_.clear();
}

void Member::OnJournaled(uint64_t serial, uint64_t journaled) {
  Standby* standby = Following(serial);
  if (standby != nullptr && standby->state() == v1::ReplicateRequest::STREAMING) standby->OnJournaled(journaled);
}

void Member::OnUnfit(uint64_t serial, absl::string_view cause) {
  if (serial == assignment_.serial) error_ = std::string(cause);
  if (Standby* standby = Following(serial)) standby->Leave(v1::ReplicateRequest::UNFIT);
}

std::optional<v1::ReplicateRequest> Member::MakeReport() const {
  if (assignment_.kind != Assignment::Kind::kFollow || !announced_ || last_tick_ < promote_until_) return std::nullopt;
  if (fenced_ && options_.omitted != Rule::kFenceBeforePromoting) return std::nullopt;
  v1::ReplicateRequest report = standby_->MakeReport();
  if (IsLeaving()) report.set_state(v1::ReplicateRequest::UNFIT);
  return report;
}

bool Member::OnReply(const v1::ReplicateReply& reply, Clock::time_point now) {
  if (!MakeReport()) return false;
  const bool streamed = standby_->state() == v1::ReplicateRequest::STREAMING;
  if (!standby_->OnReply(reply)) return false;
  granted_until_ = now + kLease;
  if (reply.term() == record().term() && reply.record_version() > record().version()) etcd_.OnOutpaced();
  const bool streams = standby_->state() == v1::ReplicateRequest::STREAMING;
  // The primary has restored a checkpoint.
  if (streamed && !streams) Assign(Assignment::Kind::kFollow);
  return streams && reply.epoch() != 0;
}

void Member::OnRefused(const v1::ReplicateRequest& report) {
  if (standby_ && standby_->term() == report.term()) standby_->OnRefused();
}

absl::Status Member::OnReport(const v1::ReplicateRequest& report, uint64_t appended, Clock::time_point now,
                              v1::ReplicateReply& reply) {
  if (report.term() > record().term() || FindMember(record(), report.member()) == nullptr) etcd_.OnOutpaced();
  const bool resumed = options_.omitted == Rule::kNewTermAtStart;
  if (!primary_ || report.term() != primary_->term() || (report.primary_run() != options_.run && !resumed)) {
    return Refuse(v1::Refusal::NOT_PRIMARY, absl::StrCat("it is not the primary of term ", report.term()));
  }
  primary_->OnReport(report, appended, now, reply);
  return absl::OkStatus();
}

uint64_t Member::replication_limit() const { return primary_ ? primary_->replication_limit() : replicated(); }

uint64_t Member::replicated() const {
  return primary_ ? primary_->replicated() : standby_ ? standby_->replicated() : 0;
}

absl::Status Member::CheckLease(Clock::time_point now) const {
  if (placement_.standing == Placement::Standing::kRetired) return Refuse(v1::Refusal::RESCALED, ExplainIdleness());
  if (!leads()) {
    const bool is_current = placement_.standing == Placement::Standing::kCurrent;
    const bool known = assignment_.kind == Assignment::Kind::kFollow && standby_->hears_primary();
    const std::string redirect =
        absl::StrCat("the primary is ", assignment_.primary, ", which only a client newer than 0.1.0 finds by itself");
    return Refuse(v1::Refusal::NOT_PRIMARY,
                  absl::StrCat("it is a ", is_current ? "standby" : "spare",
                               " of a cluster under etcd: ", known ? redirect : ExplainIdleness()));
  }
  if (primary_->phase() == Primary::Phase::kStarting) return absl::UnavailableError("it is becoming the primary");
  if (now < primary_->lease_end() && primary_->established()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "it waits for a standby", etcd_.error().empty() ? "" : ", and cannot remove it without etcd: ", etcd_.error()));
}

absl::Status Member::CheckCopies() const {
  if (!primary_) return Refuse(v1::Refusal::NOT_PRIMARY, "it is no longer the primary");
  if (primary_->copies() >= options_.min_copies) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "changes need ", options_.min_copies, " members in sync (--min_copies), but the shard has ", primary_->copies()));
}

absl::Status Member::HandOver(uint64_t term, Clock::time_point now) {
  if (term < record().term() || (primary_ && !leads())) return absl::OkStatus();
  if (!primary_) return CheckLease(now);
  if (!etcd_.error().empty()) return absl::FailedPreconditionError("a handover needs etcd: " + etcd_.error());
  if (primary_->term() != record().term()) return absl::FailedPreconditionError(ExplainIdleness());
  if (!primary_->CanHandOver()) return absl::FailedPreconditionError("the shard has no standby that is in sync");
  hand_over_until_ = now + kHandoverWait;
  // An answer from before the request does not show that etcd is there now.
  etcd_.Expire();
  return absl::OkStatus();
}

absl::Status Member::Promote(uint64_t term, Clock::time_point now) {
  if (primary_ && primary_->term() > term) return absl::OkStatus();
  if (!etcd_.error().empty()) return absl::FailedPreconditionError("a promotion needs etcd: " + etcd_.error());
  if (placement_.standing != Placement::Standing::kCurrent) return absl::FailedPreconditionError("it is a spare");
  if (IsLeaving()) return absl::FailedPreconditionError("it is stopping, or has failed");
  if (IsTrusted()) {
    return absl::FailedPreconditionError(
        primary_ ? "it is the primary already"
                 : "it is in sync, so it takes over by itself if the primary is lost; ps_ctl handover loses nothing");
  }
  if (standby_ && standby_->hears_primary() && standby_->term() == record().term() &&
      standby_->state() != v1::ReplicateRequest::UNFIT) {
    return absl::FailedPreconditionError(
        "the shard has a primary, which it is catching up with; wait, and run ps_ctl handover");
  }
  promote_until_ = now + kPromotionWait;
  return absl::OkStatus();
}

void Member::Leave(Clock::time_point now) {
  stopping_ = true;
  TryToHandOver(now);
}

void Member::OnHealth(bool broken, Clock::time_point now) {
  broken_ = broken;
  if (broken && !stopping_) TryToHandOver(now);
}

void Member::TryToHandOver(Clock::time_point now) {
  // A primary that cannot hand over goes on as well as it can.
  if (leads() && now >= hand_over_until_) HandOver(primary_->term(), now).IgnoreError();
}

bool Member::has_left() const {
  if (primary_) return leads() && last_tick_ >= hand_over_until_;
  return !IsInSync(record(), state_.id()) || !standby_ || !standby_->hears_primary() || !etcd_.error().empty();
}

uint64_t Member::active_term() const {
  return leads() && primary_->phase() == Primary::Phase::kActive ? primary_->term() : 0;
}

std::string Member::ExplainIdleness() const {
  if (placement_.standing == Placement::Standing::kRetired) {
    return "it is retired: a rescale has moved the tables to other servers, which ps_ctl status lists";
  }
  if (!placement_.takes_part()) return "the cluster has another number of shards";
  if (IsAheadOfRecord() || IsOutdated(record())) {
    return absl::StrCat("etcd has lost the shard's record; to go on", kAskOperator);
  }
  if (record().identity() == 0) {
    return absl::StrCat("the shard has no primary: it has had data, but no member is known to have all of it; to go on",
                        kAskOperator);
  }
  const bool any_left = std::ranges::any_of(record().in_sync(), [&](uint64_t id) { return HasAddress(record(), id); });
  if (!any_left) return absl::StrCat("the shard has lost its last member that was in sync; to go on", kAskOperator);
  if (IsInSync(record(), state_.id())) return "the shard is changing its primary";
  return absl::StrCat("no member that is in sync answers; if none can come back", kAskOperator);
}

void Member::Describe(v1::MemberStatus& status, Clock::time_point now) const {
  using enum Placement::Standing;
  status.set_role(placement_.standing == kRetired   ? v1::MemberStatus::RETIRED
                  : placement_.standing != kCurrent ? v1::MemberStatus::SPARE
                  : leads()                         ? v1::MemberStatus::PRIMARY
                                                    : v1::MemberStatus::STANDBY);
  v1::RescaleStatus& rescale = *status.mutable_rescale();
  *rescale.mutable_record() = surroundings_.cluster;
  if (placement_.standing != kSpare) rescale.set_set(placement_.set);
  rescale.set_leads(leads());
  status.set_etcd_error(etcd_.error());
  status.set_min_copies(options_.min_copies);
  if (!TakesPart()) return;
  // A switch rests on a seal, so that is reported like an acknowledgement.
  const bool sure = CheckLease(now).ok() && CheckCopies().ok() && replicated() >= log_.last;
  if (leads() && (sure || log_.transit != v1::Transit::SEALED)) {
    rescale.mutable_transit()->set_state(log_.transit);
    rescale.mutable_transit()->set_pause(log_.pause);
  }
  status.set_term(std::max(record().term(), IsAheadOfRecord() ? state_.term() : 0));
  status.set_in_sync(IsTrusted());
  status.set_copies(primary_ ? primary_->copies() : record().in_sync_size());
  status.set_promotions(promotions_);
  status.set_error(error_);
  const bool hears = standby_ && standby_->hears_primary();
  if (standby_) status.set_lag_records(standby_->lag_records());
  status.set_active(hears ? standby_->state() == v1::ReplicateRequest::STREAMING && !IsLeaving()
                          : CheckLease(now).ok());
  if (!error_.empty()) return;
  if (IsAheadOfRecord() || (standby_ && standby_->SuspectsPrimary(/*eager=*/true, now))) {
    status.set_error(ExplainIdleness());
  } else if (broken_) {
    status.set_error("its journal or its store has failed, and it must be restarted");
  } else if (leads()) {
    status.set_error(std::string(CheckCopies().message()));
  }
}

}  // namespace emberps::server
