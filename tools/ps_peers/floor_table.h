#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "tools/ps_bench/id_source.h"
#include "tools/ps_peers/adagrad.h"

namespace emberps::peers {

// The least that a hash table of Adagrad rows can be: on huge pages, of a fixed size, with no lock, and asked only for
// ids that it holds.
class FloorTable {
 public:
  static absl::StatusOr<FloorTable> Filled(uint64_t rows, size_t dim) {
    const size_t buckets = std::bit_ceil(rows + rows / 2 + 1);
    FloorTable table(dim, buckets, rows * 2 * dim);
    if (!table.buckets_ || !table.floats_) return absl::ResourceExhaustedError("the table does not fit in memory");
    for (uint64_t row = 0; row < rows; ++row) {
      const uint64_t id = IdSource::IdOf(row);
      size_t at = table.FirstBucket(id);
      while (table.buckets_.get()[at].row != nullptr) at = (at + 1) & table.mask_;
      table.buckets_.get()[at] = {id, table.floats_.get() + row * 2 * dim};
    }
    return table;
  }

  void Read(std::span<const uint64_t> ids, std::span<float> weights) const {
    Visit(ids, dim_, [&](size_t i, const float* row) { std::copy(row, row + dim_, &weights[i * dim_]); });
  }

  void Update(std::span<const uint64_t> ids, std::span<const float> gradients) {
    Visit(ids, 2 * dim_, [&](size_t i, float* row) { ApplyAdagrad(dim_, &gradients[i * dim_], row); });
  }

 private:
  struct Bucket {
    uint64_t id = 0;
    float* row = nullptr;
  };
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  // Null if there is no memory.
  template <class T>
  static std::unique_ptr<T, Free> Allocate(size_t count, T value) {
    constexpr size_t kHugePage = size_t{2} << 20;
    const size_t bytes = (count * sizeof(T) / kHugePage + 1) * kHugePage;
    std::unique_ptr<T, Free> memory(static_cast<T*>(std::aligned_alloc(kHugePage, bytes)));
    if (!memory) return memory;
    madvise(memory.get(), bytes, MADV_HUGEPAGE);  // Only a hint: small pages work too.
    std::uninitialized_fill_n(memory.get(), count, value);
    return memory;
  }

  FloorTable(size_t dim, size_t buckets, size_t floats)
      : dim_(dim),
        mask_(buckets - 1),
        buckets_(Allocate(buckets, Bucket{})),
        floats_(Allocate(floats, kInitialValue)) {}

  size_t FirstBucket(uint64_t id) const { return (id * 0x9e3779b97f4a7c15) >> std::countl_zero(mask_); }

  float* Find(uint64_t id) const {
    size_t at = FirstBucket(id);
    while (buckets_.get()[at].id != id) at = (at + 1) & mask_;
    return buckets_.get()[at].row;
  }

  // A pipeline of three stages, kLead ids apart: fetch the bucket, fetch the row's first `floats`, and use them.
  template <class Use>
  void Visit(std::span<const uint64_t> ids, size_t floats, Use use) const {
    constexpr size_t kLead = 16;
    constexpr size_t kFloatsInLine = 16;
    std::array<float*, kLead> found{};
    for (size_t i = 0; i < ids.size() + 2 * kLead; ++i) {
      float*& row = found[i % kLead];
      if (i >= 2 * kLead) use(i - 2 * kLead, row);
      if (i >= kLead && i - kLead < ids.size()) {
        row = Find(ids[i - kLead]);
        for (size_t k = 0; k < floats; k += kFloatsInLine) __builtin_prefetch(row + k);
      }
      if (i < ids.size()) __builtin_prefetch(buckets_.get() + FirstBucket(ids[i]));
    }
  }

  size_t dim_;
  size_t mask_;
  std::unique_ptr<Bucket, Free> buckets_;
  std::unique_ptr<float, Free> floats_;
};

}  // namespace emberps::peers
