// Python's values as the worker library's arguments. A value of the wrong type raises an error that names it.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <chrono>
#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "common/value_type_names.h"
#include "emberps/transfer.h"
#include "emberps/worker.h"
#include "worker/python/call.h"

namespace emberps::python {

[[noreturn]] inline void Refuse(const std::string& what, py::handle value) {
  Raise(absl::InvalidArgumentError(what + " cannot be " + std::string(py::repr(value))));
}

template <class T>
T As(py::handle value, const std::string& what) {
  py::detail::make_caster<T> caster;
  if (!caster.load(value, /*convert=*/true)) Refuse(what, value);
  return py::detail::cast_op<T>(std::move(caster));
}

// Borrows the memory of a contiguous array. The buffer protocol keeps this module free of NumPy's binary interface.
template <class T>
class Array {
 public:
  // None is an empty array.
  explicit Array(py::handle array) {
    if (array.is_none()) return;
    const int flags = PyBUF_C_CONTIGUOUS | (std::is_const_v<T> ? 0 : PyBUF_WRITABLE);
    if (PyObject_GetBuffer(array.ptr(), &view_, flags) != 0) throw py::error_already_set();
  }
  Array(Array&& other) noexcept : view_(std::exchange(other.view_, {})) {}
  ~Array() { PyBuffer_Release(&view_); }

  std::span<T> span() const { return {static_cast<T*>(view_.buf), view_.len / sizeof(T)}; }

 private:
  Py_buffer view_{};
};

using IdArray = Array<const uint64_t>;

inline Ids IdsOf(const IdArray& array) { return {array.span().data(), array.span().size()}; }

// A list of (table, ids, rows), which must outlive this.
class Reads {
 public:
  explicit Reads(const py::list& parts) {
    for (const py::handle item : parts) {
      const auto part = item.cast<py::tuple>();
      reads_.push_back(
          {part[0].cast<const SparseTable&>(), IdsOf(ids_.emplace_back(part[1])), rows_.emplace_back(part[2]).span()});
    }
  }

  std::span<const SparseRead> span() const { return reads_; }

 private:
  std::vector<IdArray> ids_;
  std::vector<Array<float>> rows_;
  std::vector<SparseRead> reads_;
};

inline Pooling ToPooling(py::handle value) {
  if (value.is_none()) return Pooling::kNone;
  const auto word = As<std::string>(value, "pooling");
  if (word == "sum") return Pooling::kSum;
  if (word == "mean") return Pooling::kMean;
  Refuse("pooling is 'sum', 'mean' or None, and", value);
}

// A list of emberps._native_slot.NativeSlot, or of its first three fields, which must outlive this.
class Lookups {
 public:
  explicit Lookups(const py::list& slots) {
    integers_.reserve(slots.size());
    rows_.reserve(slots.size());
    lookups_.reserve(slots.size());
    for (const py::handle item : slots) {
      const auto slot = item.cast<py::tuple>();
      SparseLookup& lookup =
          lookups_.emplace_back(SparseLookup{slot[0].cast<const SparseTable&>(), IdsOf(integers_.emplace_back(slot[1])),
                                             rows_.emplace_back(slot[2]).span()});
      if (slot.size() == 3) continue;
      lookup.found = found_.emplace_back(slot[3]).span();
      lookup.padding_id = slot[4].cast<std::optional<int64_t>>();
      lookup.pooling = ToPooling(slot[5]);
      lookup.offsets = integers_.emplace_back(slot[6]).span();
      lookup.weights = weights_.emplace_back(slot[7]).span();
    }
  }

  std::span<const SparseLookup> span() const { return lookups_; }

 private:
  std::vector<IdArray> integers_;
  std::vector<Array<float>> rows_;
  std::vector<Array<uint8_t>> found_;
  std::vector<Array<const float>> weights_;
  std::vector<SparseLookup> lookups_;
};

// A tuple of occurrences, shows and clicks.
class CountArrays {
 public:
  explicit CountArrays(const py::tuple& counts) : occurrences_(counts[0]), shows_(counts[1]), clicks_(counts[2]) {}

  Counts get() const { return {occurrences_.span(), shows_.span(), clicks_.span()}; }

 private:
  Array<const float> occurrences_, shows_, clicks_;
};

// Reads one of the dataclasses of emberps._specs.
class Spec {
 public:
  explicit Spec(py::handle object) : object_(object) {}

  bool Is(const char* type) const { return py::isinstance(object_, py::module_::import("emberps._specs").attr(type)); }

  template <class T = double>
  T Get(const char* field) const {
    return As<T>(object_.attr(field), field);
  }

 private:
  py::handle object_;
};

inline Optimizer ToOptimizer(py::handle value) {
  const Spec spec(value);
  if (spec.Is("SGD")) return SGD{spec.Get("lr"), spec.Get("momentum"), spec.Get("weight_decay")};
  if (spec.Is("Adagrad")) {
    return Adagrad{spec.Get("lr"), spec.Get("initial_accumulator_value"), spec.Get("eps"), spec.Get("weight_decay")};
  }
  if (spec.Is("RowwiseAdagrad")) {
    return RowwiseAdagrad{spec.Get("lr"), spec.Get("initial_accumulator_value"), spec.Get("eps"),
                          spec.Get("weight_decay")};
  }
  if (const bool decoupled = spec.Is("AdamW"); decoupled || spec.Is("Adam")) {
    return Adam{spec.Get("lr"), spec.Get<std::array<double, 2>>("betas"), spec.Get("eps"), spec.Get("weight_decay"),
                decoupled};
  }
  if (spec.Is("Ftrl")) return Ftrl{spec.Get("lr"), spec.Get("beta"), spec.Get("l1"), spec.Get("l2")};
  Refuse("an optimizer is one of emberps.SGD, Adagrad, RowwiseAdagrad, Adam, AdamW and Ftrl, and", value);
}

inline Initializer ToInitializer(py::handle value) {
  const Spec spec(value);
  if (spec.Is("Zeros")) return Zeros{};
  if (spec.Is("Uniform")) return Uniform{spec.Get("scale"), spec.Get<uint64_t>("seed")};
  if (spec.Is("Normal")) return Normal{spec.Get("stddev"), spec.Get<uint64_t>("seed")};
  Refuse("an initializer is one of emberps.Zeros, Uniform and Normal, and", value);
}

inline IfExists ToIfExists(py::handle value) {
  const auto word = As<std::string>(value, "if_exists");
  if (word == "resume") return IfExists::kResume;
  if (word == "reset") return IfExists::kReset;
  if (word == "error") return IfExists::kError;
  Refuse("if_exists is 'resume', 'reset' or 'error', and", value);
}

inline ValueType ToValueType(py::handle value, const std::string& what) {
  const auto found = FindValueType<ValueType>(As<std::string>(value, what), kValueTypeNames);
  if (!found) Refuse(what + " is 'fp32', 'fp16', 'bf16' or for a serving copy 'int8', and", value);
  return *found;
}

inline Admission ToAdmission(py::handle value) {
  const Spec spec(value);
  if (spec.Is("AdmitByCount")) return AdmitByCount{spec.Get<uint64_t>("count")};
  if (spec.Is("AdmitByProbability")) return AdmitByProbability{spec.Get("probability")};
  if (spec.Is("AdmitByScore")) return AdmitByScore{spec.Get("score")};
  Refuse("an admission is one of emberps.AdmitByCount, AdmitByProbability and AdmitByScore, and", value);
}

// `value` is seconds or a timedelta, and None is 0.
inline std::chrono::seconds ToSeconds(py::handle value, const std::string& what) {
  if (value.is_none()) return {};
  const auto seconds =
      py::hasattr(value, "total_seconds") ? value.attr("total_seconds")().cast<double>() : As<double>(value, what);
  if (!(seconds > 0 && seconds < 1e15)) Refuse(what + " is a positive number of seconds or None, and", value);
  return std::chrono::seconds(static_cast<int64_t>(std::ceil(seconds)));
}

// `options` are emberps._specs.TableOptions, of which None is the default.
inline void SetTableOptions(const py::dict& options, SparseSpec& spec) {
  for (const auto& [key, value] : options) {
    const auto name = key.cast<std::string>();
    const auto set = [&, value = value](auto& field, const auto& convert) {
      if (!value.is_none()) field = convert(value, name);
    };
    if (name == "value_type") {
      set(spec.value_type, ToValueType);
    } else if (name == "average_occurrences") {
      set(spec.average_occurrences, As<bool>);
    } else if (name == "min_weight") {
      set(spec.min_weight, As<double>);
    } else if (name == "max_weight") {
      set(spec.max_weight, As<double>);
    } else if (name == "keep_counts") {
      set(spec.keep_counts, As<bool>);
    } else if (name == "admission") {
      if (!value.is_none()) spec.admission = ToAdmission(value);
    } else if (name == "expire_after") {
      set(spec.expire_after, ToSeconds);
    } else {
      Refuse(
          "a table's options are value_type, average_occurrences, min_weight, max_weight, keep_counts, admission and "
          "expire_after, and one",
          key);
    }
  }
}

// `progress` is None or takes a stage, a count and a total, and must outlive the result.
inline OnTransfer ToOnTransfer(py::handle progress) {
  return [progress](const TransferProgress& state) {
    const bool go_on = ActiveCall::Report(progress, state.checking ? "checking" : "copying", state.done, state.total);
    return go_on ? absl::OkStatus() : absl::CancelledError("interrupted");
  };
}

inline std::optional<FileFormat> ToFileFormat(py::handle value) {
  if (value.is_none()) return std::nullopt;
  const auto word = As<std::string>(value, "format");
  if (word == "text") return FileFormat::kText;
  if (word == "safetensors") return FileFormat::kSafetensors;
  Refuse("format is 'text' or 'safetensors', and", value);
}

inline std::optional<IdKind> ToIdKind(py::handle value) {
  if (value.is_none()) return std::nullopt;
  const auto word = As<std::string>(value, "ids");
  if (word == "numbers") return IdKind::kNumbers;
  if (word == "strings") return IdKind::kStrings;
  if (word == "rows") return IdKind::kRows;
  Refuse("ids is 'numbers', 'strings' or 'rows', and", value);
}

inline Sharing ToSharing(py::handle value) {
  const auto word = As<std::string>(value, "sharing");
  if (word == "all") return Sharing::kAll;
  if (word == "consecutive") return Sharing::kConsecutive;
  if (word == "orthogonal") return Sharing::kOrthogonal;
  Refuse("sharing is 'all', 'consecutive' or 'orthogonal', and", value);
}

inline Strategy ToStrategy(const py::dict& settings) {
  Strategy strategy;
  for (const auto& [key, value] : settings) {
    const auto name = key.cast<std::string>();
    // Left to itself, pybind11 would take a NumPy integer for a bool.
    const bool integer = !py::isinstance<py::bool_>(value) && PyIndex_Check(value.ptr()) != 0;
    if (!integer && !py::isinstance<py::bool_>(value) && !py::isinstance<py::float_>(value) &&
        !py::isinstance<py::str>(value)) {
      Refuse(name, value);
    }
    Unwrap(strategy.Set(name, integer ? As<int64_t>(value, name) : As<Strategy::Value>(value, name)));
  }
  return strategy;
}

// `timeout` is seconds or None.
inline LookupOptions ToLookupOptions(py::handle timeout, bool initial_values) {
  if (timeout.is_none()) return {.initial_values = initial_values};
  const auto seconds = As<double>(timeout, "timeout");
  if (!(seconds > 0)) Refuse("timeout is a positive number of seconds, and", timeout);
  return {std::chrono::milliseconds(static_cast<int64_t>(std::ceil(std::min(seconds, 1e12) * 1000))), initial_values};
}

}  // namespace emberps::python
