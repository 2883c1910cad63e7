#include "worker/communicator/local_table.h"

#include <algorithm>
#include <cmath>

#include "common/math/vector_ops.h"
#include "common/text.h"
#include "worker/notice.h"

namespace emberps {
namespace {

double SquaredLength(std::span<const float> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

}  // namespace

LocalTable::LocalTable(std::shared_ptr<RemoteTable> table, GeoAverage average)
    : table_(std::move(table)),
      by_writers_(average == GeoAverage::kWriters),
      dim_(table_->dim),
      optimizer_(table_->spec, dim_) {}

size_t LocalTable::row_bytes() const {
  // The vectors and the map, with their spare room, and the allocator's own header.
  constexpr size_t kOverhead = 96;
  return kOverhead + row_floats() * sizeof(float);
}

size_t LocalTable::bytes() const {
  const MutexLock lock(mutex_);
  return rows_.size() * row_bytes();
}

std::vector<uint64_t> LocalTable::Locate(const Rows& fetched, std::span<const uint64_t> ids, std::vector<Row*>& found) {
  for (size_t i = 0; i < fetched.ids.size(); ++i) {
    if (!index_of_.try_emplace(fetched.ids[i], rows_.size()).second) continue;
    const Row& row = rows_.emplace_back(Row{fetched.ids[i], std::make_unique<float[]>(row_floats())});
    std::copy_n(&fetched.values[i * dim_], dim_, row.floats.get());
    std::copy_n(&fetched.values[i * dim_], dim_, Old(row));
    optimizer_.InitState(row.floats.get());
  }
  std::vector<uint64_t> missing;
  found.reserve(ids.size());
  for (const uint64_t id : ids) {
    const auto entry = index_of_.find(id);
    if (entry == index_of_.end()) {
      missing.push_back(id);
      continue;
    }
    Row& row = rows_[entry->second];
    MarkUsed(row);
    row.referenced = true;
    found.push_back(&row);
  }
  return missing;
}

void LocalTable::MarkUsed(Row& row) {
  if (!std::exchange(row.used, true)) used_ids_.push_back(row.id);
}

std::vector<uint64_t> LocalTable::Read(const Rows& fetched, std::span<const uint64_t> ids, std::span<float> rows) {
  std::vector<Row*> found;
  const MutexLock lock(mutex_);
  std::vector<uint64_t> missing = Locate(fetched, ids, found);
  for (size_t i = 0; i < ids.size() && missing.empty(); ++i) {
    std::copy_n(found[i]->floats.get(), std::min(dim_, rows.size() - i * dim_), &rows[i * dim_]);
  }
  return missing;
}

std::vector<uint64_t> LocalTable::Update(const Rows& fetched, std::span<const uint64_t> ids,
                                         std::span<const float> gradients, std::span<const Tally> tallies) {
  std::vector<Row*> found;
  const MutexLock lock(mutex_);
  if (std::vector<uint64_t> missing = Locate(fetched, ids, found); !missing.empty()) return missing;
  std::vector<float*> targets(ids.size());
  std::vector<const float*> sources(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    found[i]->updated = true;
    found[i]->writers.AddStep();
    targets[i] = found[i]->floats.get();
    sources[i] = &gradients[i * dim_];
  }
  if (const size_t overflows = optimizer_.Update(table_->lr, targets, sources, tallies); overflows > 0 && !warned_) {
    warned_ = true;
    Notice("warning: updates that would overflow rows of table ", Quoted(table_->name()), " are being left out");
  }
  return {};
}

void LocalTable::OmitHeld(std::vector<uint64_t>& ids) const {
  // The lock is released now and then, so that a long list does not hold up the trainers.
  constexpr size_t kIdsPerLock = 1024;
  size_t kept = 0;
  for (size_t i = 0; i < ids.size();) {
    const MutexLock lock(mutex_);
    for (const size_t end = std::min(i + kIdsPerLock, ids.size()); i < end; ++i) {
      if (!index_of_.contains(ids[i])) ids[kept++] = ids[i];
    }
  }
  ids.resize(kept);
}

void LocalTable::BeginRound(bool want_all, Rows& deltas, std::vector<uint64_t>& wanted) {
  const int workers = table_->grouping.size;
  std::vector<float> delta(dim_);
  const MutexLock lock(mutex_);
  const size_t others = want_all || table_->dense() ? rows_.size() : std::min(rows_.size(), used_ids_.size());
  for (size_t i = 0; i < others; ++i) {
    rotation_ = rotation_ + 1 < rows_.size() ? rotation_ + 1 : 0;
    if (!rows_[rotation_].used) wanted.push_back(rows_[rotation_].id);
  }
  for (const uint64_t id : std::exchange(used_ids_, {})) {
    const auto entry = index_of_.find(id);
    if (entry == index_of_.end() || !std::exchange(rows_[entry->second].used, false)) continue;
    Row& row = rows_[entry->second];
    wanted.push_back(id);
    if (!std::exchange(row.updated, false)) continue;
    float* old = Old(row);
    std::transform(row.floats.get(), row.floats.get() + dim_, old, delta.begin(), std::minus<>());
    const float divisor =
        by_writers_ ? row.writers.TakeDivisor(SquaredLength(delta), workers) : static_cast<float>(workers);
    for (float& value : delta) value /= divisor;
    if (!AddIfFinite({old, dim_}, delta)) continue;
    if (by_writers_) std::ranges::transform(delta, Rest(row), [&](float value) { return value * (divisor - 1); });
    deltas.ids.push_back(id);
    deltas.values.insert(deltas.values.end(), delta.begin(), delta.end());
  }
}

size_t LocalTable::Receive(std::span<const uint64_t> ids, std::span<const uint32_t> positions,
                           std::span<const float> server) {
  std::vector<float> change(dim_);
  size_t rests = 0;
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < positions.size(); ++i) {
    Row& row = rows_[index_of_.at(ids[positions[i]])];
    const float* values = &server[i * dim_];
    std::transform(values, values + dim_, Old(row), change.begin(), std::minus<>());
    if (by_writers_ && ReplaceRest(row, change)) ++rests;
    if (!AddIfFinite({row.floats.get(), dim_}, change)) std::copy_n(values, dim_, row.floats.get());
    std::copy_n(values, dim_, Old(row));
  }
  return rests;
}

// Kept beside the others' change, the rest would correct the same error twice.
bool LocalTable::ReplaceRest(Row& row, std::span<const float> change) {
  const double size = SquaredLength(change);
  row.writers.AddOthers(size);
  if (row.writers.DividedInVain(table_->grouping.size)) {
    row.updated = true;
    MarkUsed(row);
    return true;
  }
  float* rest = Rest(row);
  const double rest_size = SquaredLength({rest, dim_});
  const auto part = static_cast<float>(size < rest_size ? std::sqrt(size / rest_size) : 1);
  for (size_t i = 0; i < dim_; ++i) {
    row.floats[i] -= part * rest[i];
    rest[i] -= part * rest[i];
  }
  return false;
}

void LocalTable::Evict(size_t wanted_bytes) {
  const MutexLock lock(mutex_);
  size_t freed = 0;
  for (size_t looks = 2 * rows_.size(); looks > 0 && freed < wanted_bytes && !rows_.empty(); --looks) {
    hand_ = hand_ + 1 < rows_.size() ? hand_ + 1 : 0;
    if (rows_[hand_].updated || std::exchange(rows_[hand_].referenced, false)) continue;
    Remove(hand_);
    freed += row_bytes();
  }
}

void LocalTable::Erase(std::span<const uint64_t> ids) {
  const MutexLock lock(mutex_);
  for (const uint64_t id : ids) {
    if (const auto entry = index_of_.find(id); entry != index_of_.end()) Remove(entry->second);
  }
}

void LocalTable::Remove(size_t index) {
  std::swap(rows_[index], rows_.back());
  index_of_[rows_[index].id] = index;
  index_of_.erase(rows_.back().id);
  rows_.pop_back();
}

}  // namespace emberps
