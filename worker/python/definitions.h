// Tables' definitions as the values of emberps._specs. It is the reverse of arguments.h.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <variant>

#include "emberps/worker.h"
#include "worker/python/arguments.h"

namespace emberps::python {

using pybind11::literals::operator""_a;

inline py::object SpecClass(const char* name) { return py::module_::import("emberps._specs").attr(name); }

inline py::object ToPython(const SGD& sgd) {
  return SpecClass("SGD")(sgd.lr, "momentum"_a = sgd.momentum, "weight_decay"_a = sgd.weight_decay);
}

inline py::object AdagradToPython(const char* name, const auto& adagrad) {
  return SpecClass(name)(adagrad.lr, "initial_accumulator_value"_a = adagrad.initial_accumulator_value,
                         "eps"_a = adagrad.eps, "weight_decay"_a = adagrad.weight_decay);
}

inline py::object ToPython(const Adam& adam) {
  const char* name = adam.decoupled_weight_decay ? "AdamW" : "Adam";
  return SpecClass(name)(adam.lr, "betas"_a = py::make_tuple(adam.betas[0], adam.betas[1]), "eps"_a = adam.eps,
                         "weight_decay"_a = adam.weight_decay);
}

inline py::object ToPython(const Adagrad& adagrad) { return AdagradToPython("Adagrad", adagrad); }
inline py::object ToPython(const RowwiseAdagrad& adagrad) { return AdagradToPython("RowwiseAdagrad", adagrad); }

inline py::object ToPython(const Ftrl& ftrl) {
  return SpecClass("Ftrl")(ftrl.lr, "beta"_a = ftrl.beta, "l1"_a = ftrl.l1, "l2"_a = ftrl.l2);
}

inline py::object ToPython(const Zeros& /*zeros*/) { return SpecClass("Zeros")(); }
inline py::object ToPython(const Uniform& uniform) { return SpecClass("Uniform")(uniform.scale, uniform.seed); }
inline py::object ToPython(const Normal& normal) { return SpecClass("Normal")(normal.stddev, normal.seed); }

inline py::object ToPython(const AdmitAll& /*all*/) { return py::none(); }
inline py::object ToPython(const AdmitByCount& by) { return SpecClass("AdmitByCount")(by.count); }
inline py::object ToPython(const AdmitByProbability& by) { return SpecClass("AdmitByProbability")(by.probability); }
inline py::object ToPython(const AdmitByScore& by) { return SpecClass("AdmitByScore")(by.score); }

template <class... Choices>
py::object ToPython(const std::variant<Choices...>& chosen) {
  return std::visit([](const auto& choice) { return ToPython(choice); }, chosen);
}

// The TableOptions that differ from their defaults.
inline py::dict OptionsOf(const SparseSpec& spec) {
  const SparseSpec plain;
  py::dict options;
  if (spec.value_type != plain.value_type)
    options["value_type"] = kValueTypeNames.at(static_cast<size_t>(spec.value_type));
  if (spec.average_occurrences) options["average_occurrences"] = true;
  if (spec.min_weight != plain.min_weight) options["min_weight"] = spec.min_weight;
  if (spec.max_weight != plain.max_weight) options["max_weight"] = spec.max_weight;
  if (spec.keep_counts) options["keep_counts"] = true;
  if (!std::holds_alternative<AdmitAll>(spec.admission)) options["admission"] = ToPython(spec.admission);
  if (spec.expire_after != plain.expire_after) options["expire_after"] = spec.expire_after.count();
  return options;
}

inline py::object ToPython(const TableInfo& table) {
  const py::object make = SpecClass("TableInfo");
  if (const auto* spec = std::get_if<SparseSpec>(&table.spec)) {
    return make(spec->name, "sparse", spec->dim, py::none(), ToPython(spec->optimizer), ToPython(spec->initializer),
                OptionsOf(*spec), table.lr, table.rows);
  }
  const auto& spec = std::get<DenseSpec>(table.spec);
  return make(spec.name, "dense", py::none(), py::tuple(py::cast(spec.shape)), ToPython(spec.optimizer), py::none(),
              py::dict(), table.lr, table.rows);
}

}  // namespace emberps::python
