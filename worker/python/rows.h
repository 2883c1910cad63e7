// The loops over a lookup's ids and gradients that the PyTorch layer needs. They are brief, and keep the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <optional>

#include "common/id_index.h"
#include "common/math/vector_ops.h"
#include "worker/python/arguments.h"

namespace emberps::python {

// Fills the start of `distinct` with the ids in order of first appearance, and returns their count. Each id gets its
// place there in `indices`. The padding id is left out, and gets the count. All three arrays have one size.
inline size_t NumberIds(py::handle id_array, std::optional<int64_t> padding, py::handle distinct_array,
                        py::handle index_array) {
  const Array<const int64_t> all(id_array);
  const Array<uint64_t> distinct(distinct_array);
  const Array<int64_t> places(index_array);
  const std::span<const int64_t> ids = all.span();
  const std::span<int64_t> indices = places.span();
  if (ids.size() >= UINT32_MAX) Raise(absl::InvalidArgumentError("a lookup has 2^32 ids or more: split the batch"));
  IdIndex index;
  index.Reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) indices[i] = ids[i] == padding ? -1 : int64_t{index.Insert(ids[i])};
  if (padding) std::ranges::replace(indices, -1, static_cast<int64_t>(index.size()));
  std::ranges::copy(index.ids(), distinct.span().begin());
  return index.size();
}

// Adds row `i` of `rows` to row `indices[i]` of `sums`, unless that is beyond the last.
inline void AddRowsAt(py::handle index_array, py::handle row_array, py::handle sum_array) {
  const Array<const uint64_t> indices(index_array);
  const Array<const float> rows(row_array);
  const Array<float> sums(sum_array);
  ScatterAdd(sums.span(), indices.span(), rows.span());
}

inline bool AllBelow(py::handle id_array, uint64_t limit) {
  const IdArray ids(id_array);
  return std::ranges::all_of(ids.span(), [&](uint64_t id) { return id < limit; });
}

inline void BindRows(py::module_& module) {
  module.def("number_ids", &NumberIds).def("add_rows_at", &AddRowsAt).def("all_below", &AllBelow);
}

}  // namespace emberps::python
