#include "server/table/table.h"

#include "common/random_id.h"
#include "common/table_spec.h"
#include "server/storage/cache/row_arena.h"

namespace emberps::server {

Table::Table(const v1::StoredTable& stored, std::optional<RowCounts> stored_counts)
    : spec(stored.spec()),
      id(stored.id()),
      owner(stored.owner()),
      key_prefix(stored.key_prefix()),
      dim(RowDim(spec)),
      optimizer(spec, dim),
      initializer(spec),
      was_stored(stored_counts.has_value()),
      serving_copy(stored.has_serving_type()),
      keeps_counts(KeepsCounts(spec) && !serving_copy),
      has_admission(HasAdmission(spec)),
      value_type(serving_copy ? stored.serving_type() : spec.value_type()),
      weights_at(keeps_counts ? sizeof(Tally) / sizeof(float) : 0),
      state_at(weights_at + (EncodedBytes(value_type, dim) + sizeof(float) - 1) / sizeof(float)),
      row_floats(state_at + (serving_copy ? 0 : optimizer.state_floats())),
      lr(stored.lr()),
      filled(stored.filled()),
      rows(stored_counts.value_or(RowCounts()).present),
      waiting_rows(stored_counts.value_or(RowCounts()).waiting),
      version(RandomId() / 2 + 1),
      expiry(std::chrono::seconds(spec.expire_after_s())) {}

v1::TableRef Table::Ref() const {
  v1::TableRef ref;
  ref.set_name(spec.name());
  ref.set_id(id);
  return ref;
}

v1::StoredTable Table::Save() const {
  v1::StoredTable stored;
  *stored.mutable_spec() = spec;
  stored.set_id(id);
  stored.set_key_prefix(key_prefix);
  stored.set_lr(lr);
  stored.set_owner(owner);
  stored.set_filled(filled);
  if (serving_copy) stored.set_serving_type(value_type);
  return stored;
}

v1::TableInfo Table::Describe() const {
  v1::TableInfo info;
  *info.mutable_spec() = spec;
  info.set_id(id);
  info.set_lr(lr);
  info.set_owner(owner);
  info.set_filled(filled);
  // The two are not read at one instant.
  info.set_rows(std::max<int64_t>(counts().with_weights(), 0));
  info.set_waiting_rows(waiting_rows);
  if (serving_copy) info.set_serving_type(value_type);
  info.set_overflows(overflows);
  info.set_row_bytes(Slot::BytesFor(row_floats));
  info.set_expiry_backlog_s(std::chrono::duration<double>(expiry.Backlog(Clock::now())).count());
  return info;
}

}  // namespace emberps::server
