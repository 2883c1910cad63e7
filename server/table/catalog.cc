#include "server/table/catalog.h"

#include "common/limits.h"
#include "common/refusal.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"

namespace emberps::server {

Catalog::Catalog(const v1::RecoveryPoint& point, std::map<uint32_t, RowCounts> stored_rows)
    : stored_rows_at_start_(std::move(stored_rows)), next_key_prefix_(std::max(point.next_key_prefix(), 1U)) {
  for (const v1::StoredTable& stored : point.tables()) Add(stored);
  // Without a journal, the store may hold rows of a table that the recovery point never heard of.
  if (!stored_rows_at_start_.empty()) {
    next_key_prefix_ = std::max(next_key_prefix_, stored_rows_at_start_.rbegin()->first + 1);
  }
}

void Catalog::Save(v1::RecoveryPoint& point) const {
  const MutexLock lock(mutex_);
  for (const auto& [name, table] : tables_) *point.add_tables() = table->Save();
  point.set_next_key_prefix(next_key_prefix_);
}

absl::StatusOr<std::shared_ptr<Table>> Catalog::Find(const v1::TableRef& ref) const {
  const MutexLock lock(mutex_);
  const auto found = tables_.find(ref.name());
  if (found == tables_.end()) return Refuse(v1::Refusal::NO_SUCH_TABLE, "there is no table " + Quoted(ref.name()));
  if (ref.id() != 0 && ref.id() != found->second->id) {
    return Refuse(v1::Refusal::NO_SUCH_TABLE,
                  absl::StrCat("table ", Quoted(ref.name()), " has been replaced since it was opened"));
  }
  return found->second;
}

std::vector<std::shared_ptr<Table>> Catalog::tables() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Table>> all;
  all.reserve(tables_.size());
  for (const auto& [name, table] : tables_) all.push_back(table);
  return all;
}

bool Catalog::empty() const {
  const MutexLock lock(mutex_);
  return tables_.empty();
}

void Catalog::AwaitFilled(const Table& table, Deadline deadline) const {
  const MutexLock lock(mutex_);
  while (!table.filled && !table.dropped && changed_.WaitUntil(mutex_, deadline)) {
  }
}

uint32_t Catalog::TakeKeyPrefix() {
  const MutexLock lock(mutex_);
  return next_key_prefix_++;
}

absl::StatusOr<bool> Catalog::WouldCreate(const v1::CreateTable& create) const {
  EMBER_RETURN_IF_ERROR(ValidateSpec(create.spec()));
  if (create.id() == 0) return absl::InvalidArgumentError("a new table needs an id");
  const MutexLock lock(mutex_);
  const auto found = tables_.find(create.spec().name());
  if (found == tables_.end()) {
    if (tables_.size() < kMaxTables) return true;
    return absl::ResourceExhaustedError(absl::StrCat("a server holds at most ", kMaxTables, " tables"));
  }
  const bool own = create.owner() != 0 && create.owner() == found->second->owner;
  if (!own && create.if_exists() == v1::CreateTable::RESET) return true;
  if (!own && create.if_exists() == v1::CreateTable::ERROR) {
    return absl::AlreadyExistsError(absl::StrCat("table ", Quoted(create.spec().name()), " exists already"));
  }
  EMBER_RETURN_IF_ERROR(CheckSameDefinition(found->second->spec, create.spec()));
  return false;
}

absl::StatusOr<bool> Catalog::WouldChange(const v1::WriteRequest& request) const {
  if (request.has_create_table()) return WouldCreate(request.create_table());
  if (request.has_drop_table()) return Find(request.drop_table()).ok();
  if (request.has_set_learning_rate()) {
    EMBER_RETURN_IF_ERROR(ValidateLearningRate(request.set_learning_rate().lr()));
    EMBER_RETURN_IF_ERROR(Find(request.set_learning_rate().table()).status());
    // Even the same rate is recorded, or a late repeat could undo another worker's change.
    return true;
  }
  if (request.has_mark_filled()) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, Find(request.mark_filled()));
    return !table->filled;
  }
  return absl::InvalidArgumentError("the request holds no change that this server knows");
}

Catalog::Effects Catalog::Apply(const v1::Record& record) {
  const v1::WriteRequest& request = record.request();
  const MutexLock lock(mutex_);
  Effects effects;
  if (request.has_create_table()) {
    v1::StoredTable stored;
    *stored.mutable_spec() = request.create_table().spec();
    stored.set_id(request.create_table().id());
    stored.set_key_prefix(record.key_prefix());
    stored.set_lr(InitialLearningRate(stored.spec()));
    stored.set_owner(request.create_table().owner());
    effects.dropped = Drop(stored.spec().name());
    effects.created = Add(stored);
    next_key_prefix_ = std::max(next_key_prefix_, record.key_prefix() + 1);
  } else if (request.has_drop_table()) {
    effects.dropped = Drop(request.drop_table().name());
  } else if (request.has_set_learning_rate()) {
    tables_.at(request.set_learning_rate().table().name())->lr = request.set_learning_rate().lr();
  } else if (request.has_mark_filled()) {
    tables_.at(request.mark_filled().name())->filled = true;
  }
  changed_.NotifyAll();
  return effects;
}

std::shared_ptr<Table> Catalog::Add(const v1::StoredTable& stored) {
  const auto rows = stored_rows_at_start_.find(stored.key_prefix());
  return tables_[stored.spec().name()] = std::make_shared<Table>(
             stored, rows == stored_rows_at_start_.end() ? std::nullopt : std::optional(rows->second));
}

std::shared_ptr<Table> Catalog::Drop(const std::string& name) {
  const auto node = tables_.extract(name);
  if (node.empty()) return nullptr;
  node.mapped()->dropped = true;
  return node.mapped();
}

}  // namespace emberps::server
