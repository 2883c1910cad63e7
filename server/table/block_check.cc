// Whether a block of a request can be applied.
#include "common/id_index.h"
#include "common/math/vector_ops.h"
#include "common/packed.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "server/table/block_edit.h"

namespace emberps {
namespace {

using Change = v1::RowChange;

absl::Status CheckBytes(size_t ids, size_t bytes_each, const std::string& field, absl::string_view what) {
  if (field.size() == ids * bytes_each) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(ids, " ids need ", ids * bytes_each, " bytes of ", what, ", but have ", field.size()));
}

absl::Status CheckSizes(Change::Operation operation, const v1::RowBlock& block, const Table& table, size_t ids) {
  const bool assigns = operation == Change::ASSIGN;
  const bool only_counts = assigns && block.values().empty() && !block.counts().empty();
  const bool has_values = operation != Change::REMOVE && operation != Change::SHRINK && !only_counts;
  if (!IsWireType(block.value_type())) return absl::InvalidArgumentError("its values have a type that cannot be sent");
  if (assigns && !block.counts().empty() && !table.keeps_counts) {
    return absl::InvalidArgumentError("counts can be assigned only in a table that was made with keep_counts");
  }
  absl::Status status =
      CheckBytes(ids, has_values ? EncodedBytes(block.value_type(), table.dim) : 0, block.values(), "values");
  const auto check_optional = [&](bool allowed, size_t bytes_each, const std::string& field, absl::string_view what) {
    if (!field.empty()) status.Update(CheckBytes(ids, allowed ? bytes_each : 0, field, what));
  };
  check_optional(assigns || operation == Change::PUSH, sizeof(Tally), block.counts(), "counts");
  check_optional(assigns && has_values, table.optimizer.state_floats() * sizeof(float), block.state(),
                 "optimizer state");
  check_optional(assigns, sizeof(uint32_t), block.idle_s(), "idle times");
  return status;
}

absl::Status CheckDistinct(std::span<const uint64_t> ids) {
  IdIndex seen;
  seen.Reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (seen.Insert(ids[i]) != i) return absl::InvalidArgumentError(absl::StrCat("id ", ids[i], " repeats"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BlockEdit> BlockEdit::Check(const Change& change, const v1::RowBlock& block, Table& table) {
  if (table.serving_copy) return absl::FailedPreconditionError("it is from a serving copy, and cannot be changed");
  if (change.operation() == Change::SHRINK) EMBER_RETURN_IF_ERROR(ValidateShrink(table.spec, change.shrink()));
  BlockEdit edit(change, table);
  edit.ids_ = Unpacked<uint64_t>(block.ids());
  EMBER_RETURN_IF_ERROR(CheckSizes(change.operation(), block, table, edit.ids_.size()));
  edit.values_ = UnpackedFloats(block.value_type(), block.values(), edit.decoded_);
  edit.tallies_ = Unpacked<Tally>(block.counts());
  edit.state_ = Unpacked<float>(block.state());
  edit.idle_s_ = Unpacked<uint32_t>(block.idle_s());
  if (!AllFinite(edit.values_)) return absl::InvalidArgumentError("a value is NaN or infinite");
  if (!std::ranges::all_of(edit.tallies_, &Tally::valid))
    return absl::InvalidArgumentError("a count is negative or not finite");
  if (!table.optimizer.IsValidState(edit.state_))
    return absl::InvalidArgumentError("no update could leave that optimizer state");
  EMBER_RETURN_IF_ERROR(CheckDistinct(edit.ids_));
  return edit;
}

}  // namespace emberps
