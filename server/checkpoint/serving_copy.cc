#include "server/checkpoint/serving_copy.h"

#include "common/table_spec.h"

namespace emberps::server {
namespace {

v1::StoredTable WithServingType(v1::StoredTable stored, v1::ValueType type) {
  stored.set_serving_type(IsDense(stored.spec()) ? v1::FLOAT32 : type);
  return stored;
}

}  // namespace

ServingCopy::ServingCopy(const v1::StoredTable& stored, v1::ValueType type)
    : from_(stored), to_(WithServingType(stored, type)), weights_(from_.dim), row_(to_.KeyAt(0).row_bytes(), '\0') {}

absl::string_view ServingCopy::Convert(absl::string_view row) {
  if (!HeaderOf(row).has_weights()) return {};
  row.copy(row_.data(), sizeof(Row));
  if (from_.value_type == to_.value_type) {
    row.copy(&row_[sizeof(Row)], EncodedBytes(to_.value_type, to_.dim), sizeof(Row) + from_.weights_at * sizeof(float));
  } else {
    from_.ReadWeights(row.data() + sizeof(Row), weights_.data());
    Encode(to_.value_type, weights_, &row_[sizeof(Row)]);
  }
  return row_;
}

}  // namespace emberps::server
