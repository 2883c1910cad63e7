#include "worker/tables/remote_table.h"

#include <algorithm>
#include <cmath>

#include "common/limits.h"
#include "common/math/vector_ops.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"

namespace emberps {

RemoteTable::RemoteTable(const v1::TableInfo& info, Grouping groups, v1::ValueType sparse_wire_type)
    : spec(info.spec()),
      grouping(std::move(groups)),
      owner(info.owner()),
      dim(RowDim(spec)),
      row_bytes(info.row_bytes()),
      wire_type(IsDense(spec) ? v1::FLOAT32 : sparse_wire_type),
      tallied(NeedsTallies(spec)),
      shape(spec.shape().begin(), spec.shape().end()),
      dense_size(IsDense(spec) ? DenseSize(spec) : 0),
      dense_ids(IsDense(spec) ? DenseRowIds(spec) : std::vector<uint64_t>()),
      id(info.id()),
      lr(info.lr()) {}

v1::TableRef RemoteTable::Ref() const {
  v1::TableRef ref;
  ref.set_name(name());
  ref.set_id(id);
  return ref;
}

absl::Status RemoteTable::CheckNotDropped() const {
  return dropped ? absl::NotFoundError(absl::StrCat("table ", Quoted(name()), " has been dropped")) : absl::OkStatus();
}

absl::Status RemoteTable::CheckBuffer(size_t ids, size_t count, absl::string_view what) const {
  EMBER_RETURN_IF_ERROR(CheckNotDropped());
  if (ids > kMaxIdsPerBatch) {
    return absl::InvalidArgumentError(absl::StrCat("a call takes at most ", kMaxIdsPerBatch, " ids"));
  }
  if (count == (dense() ? dense_size : ids * dim)) return absl::OkStatus();
  const std::string expected =
      dense() ? absl::StrCat("it holds ", dense_size) : absl::StrCat(ids, " ids of dim ", dim, " need ", ids * dim);
  return absl::InvalidArgumentError(
      absl::StrCat("table ", Quoted(name()), ": ", expected, " floats, but the ", what, " have ", count));
}

absl::Status RemoteTable::CheckLookup(const SparseLookup& lookup) const {
  const auto invalid = [&](absl::string_view cause) {
    return absl::InvalidArgumentError(absl::StrCat("table ", Quoted(name()), ": ", cause));
  };
  const size_t ids = lookup.ids.size();
  if (!lookup.found.empty() && lookup.found.size() != ids) return invalid("the found mask needs one value an id");
  if (lookup.pooling == Pooling::kNone) {
    if (!lookup.offsets.empty() || !lookup.weights.empty()) return invalid("offsets and weights need pooling");
    return CheckBuffer(ids, lookup.rows.size(), "rows");
  }
  EMBER_RETURN_IF_ERROR(CheckBuffer(ids, ids * dim, "rows"));
  if (lookup.rows.size() != lookup.offsets.size() * dim) {
    return invalid(absl::StrCat(lookup.offsets.size(), " bags of dim ", dim, " need ", lookup.offsets.size() * dim,
                                " floats, but the rows have ", lookup.rows.size()));
  }
  if (lookup.offsets.empty()
          ? ids > 0
          : lookup.offsets.front() != 0 || lookup.offsets.back() > ids || !std::ranges::is_sorted(lookup.offsets)) {
    return invalid(absl::StrCat("the offsets must ascend from 0 to at most the number of ids, ", ids));
  }
  if (!lookup.weights.empty() && (lookup.weights.size() != ids || !AllFinite(lookup.weights))) {
    return invalid("the weights must be one finite number an id");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tally>> RemoteTable::CheckCounts(size_t ids, const Counts& counts) const {
  std::vector<Tally> tallies;
  for (const std::span<const float> given : {counts.occurrences, counts.shows, counts.clicks}) {
    if (given.empty()) continue;
    if (given.size() != ids) {
      return absl::InvalidArgumentError(
          absl::StrCat("table ", Quoted(name()), ": ", ids, " ids have ", given.size(), " counts"));
    }
    tallies.resize(ids);
  }
  for (size_t i = 0; i < tallies.size(); ++i) {
    const float occurrences = counts.occurrences.empty() ? 1 : counts.occurrences[i];
    tallies[i] = {occurrences, counts.shows.empty() ? occurrences : counts.shows[i],
                  counts.clicks.empty() ? 0 : counts.clicks[i]};
    if (tallies[i].valid()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("table ", Quoted(name()), ": a count at position ", i, " is negative or not finite"));
  }
  return tallies;
}

absl::Status RemoteTable::CheckValues(size_t ids, std::span<const float> values, absl::string_view what) const {
  EMBER_RETURN_IF_ERROR(CheckBuffer(ids, values.size(), what));
  if (AllFinite(values)) return absl::OkStatus();
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  return absl::InvalidArgumentError(absl::StrCat("table ", Quoted(name()), ": the ", what, " hold ",
                                                 std::isnan(*bad) ? "a NaN" : "an infinity", " at position ",
                                                 bad - values.begin()));
}

}  // namespace emberps
