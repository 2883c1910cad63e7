// The binding of a training handle.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <utility>
#include <vector>

#include "common/math/vector_ops.h"
#include "common/mutex.h"
#include "common/status.h"
#include "emberps/hash.h"
#include "emberps/trainer.h"
#include "worker/python/arguments.h"
#include "worker/python/call.h"

namespace emberps::python {

// A Trainer that Python may close at any time, and use from any thread.
class SharedTrainer {
 public:
  explicit SharedTrainer(Trainer trainer) : trainer_(std::move(trainer)) {}

  template <class Work>
  void Use(Work work) {
    Call([&] {
      if (!mutex_.TryLock())
        return absl::FailedPreconditionError("another thread is using this trainer: give each its own");
      const MutexLock lock(mutex_, std::adopt_lock);
      return trainer_ ? work(trainer_) : absl::FailedPreconditionError("the trainer is closed");
    });
  }

 private:
  Mutex mutex_;
  std::optional<Trainer> trainer_ ABSL_GUARDED_BY(mutex_);
};

// The gradients of one step, in lists that must outlive this: `sparse` of (table, ids, rows, counts), `dense` of
// (table, values), and `others` of arrays that are only checked.
class StepGradients {
 public:
  StepGradients(const py::list& sparse, const py::list& dense, const py::list& others) {
    for (const py::handle item : sparse) {
      const auto part = item.cast<py::tuple>();
      sparse_.push_back({&part[0].cast<const SparseTable&>(), IdArray(part[1]), CountArrays(part[3])});
      values_.emplace_back(part[2]);
    }
    for (const py::handle item : dense) {
      const auto part = item.cast<py::tuple>();
      dense_.push_back(&part[0].cast<const DenseTable&>());
      values_.emplace_back(part[1]);
    }
    for (const py::handle item : others) values_.emplace_back(item);
  }

  // The index, through all three lists, of the first array with a NaN or an infinity.
  std::optional<size_t> FirstNotFinite() const {
    for (size_t index = 0; index < values_.size(); ++index) {
      if (!AllFinite(values_[index].span())) return index;
    }
    return std::nullopt;
  }

  absl::Status Push(Trainer& trainer) const {
    auto values = values_.begin();
    for (const Sparse& each : sparse_) {
      EMBER_RETURN_IF_ERROR(trainer.Push(*each.table, IdsOf(each.ids), (values++)->span(), each.counts.get()));
    }
    for (const DenseTable* table : dense_) EMBER_RETURN_IF_ERROR(trainer.Push(*table, (values++)->span()));
    return absl::OkStatus();
  }

 private:
  struct Sparse {
    const SparseTable* table;
    IdArray ids;
    CountArrays counts;
  };

  std::vector<Sparse> sparse_;
  std::vector<const DenseTable*> dense_;
  std::vector<Array<const float>> values_;
};

// Pushes everything, or nothing if an array is not finite: then the result is that array's index.
inline std::optional<size_t> PushAll(SharedTrainer& self, const py::list& sparse, const py::list& dense,
                                     const py::list& others) {
  const StepGradients gradients(sparse, dense, others);
  std::optional<size_t> not_finite;
  self.Use([&](auto& trainer) {
    not_finite = gradients.FirstNotFinite();
    return not_finite ? absl::OkStatus() : gradients.Push(*trainer);
  });
  return not_finite;
}

// Pulls dense tables. `reads` is a list of (table, values, hashed). For each that is hashed, the result has the hashes
// of its values before and after, by which the caller notices that someone else has written to them.
inline std::vector<std::pair<uint64_t, uint64_t>> RefreshDense(SharedTrainer& self, const py::list& reads) {
  struct Read {
    const DenseTable* table;
    Array<float> values;
    bool hashed;

    uint64_t Hash() const {
      return HashString({reinterpret_cast<const char*>(values.span().data()), values.span().size_bytes()});
    }
  };
  std::vector<Read> parts;
  for (const py::handle item : reads) {
    const auto part = item.cast<py::tuple>();
    parts.push_back({&part[0].cast<const DenseTable&>(), Array<float>(part[1]), part[2].cast<bool>()});
  }
  std::vector<std::pair<uint64_t, uint64_t>> hashes;
  self.Use([&](auto& trainer) -> absl::Status {
    for (const Read& read : parts) {
      const uint64_t before = read.hashed ? read.Hash() : 0;
      EMBER_RETURN_IF_ERROR(trainer->Pull(*read.table, read.values.span()));
      if (read.hashed) hashes.emplace_back(before, read.Hash());
    }
    return absl::OkStatus();
  });
  return hashes;
}

inline void BindTrainer(py::module_& module) {
  py::class_<SharedTrainer, Owned<SharedTrainer>>(module, "Trainer")
      .def("pull",
           [](SharedTrainer& self, const py::list& parts) {
             self.Use([reads = Reads(parts)](auto& trainer) { return trainer->Pull(reads.span()); });
           })
      .def(
          "pull_dense",
          [](SharedTrainer& self, const DenseTable& table, py::handle values) {
            self.Use([&, values = Array<float>(values)](auto& trainer) { return trainer->Pull(table, values.span()); });
          })
      .def("push",
           [](SharedTrainer& self, const SparseTable& table, py::handle ids, py::handle gradients,
              const py::tuple& counts) {
             self.Use([&, ids = IdArray(ids), gradients = Array<const float>(gradients), counts = CountArrays(counts)](
                          auto& trainer) { return trainer->Push(table, IdsOf(ids), gradients.span(), counts.get()); });
           })
      .def("push_dense",
           [](SharedTrainer& self, const DenseTable& table, py::handle gradients) {
             self.Use([&, gradients = Array<const float>(gradients)](auto& trainer) {
               return trainer->Push(table, gradients.span());
             });
           })
      .def("push_all", &PushAll)
      .def("refresh_dense", &RefreshDense)
      .def("step", [](SharedTrainer& self) { self.Use([](auto& trainer) { return trainer->Step(); }); })
      .def("close", [](SharedTrainer& self) {
        self.Use([](auto& trainer) {
          trainer.reset();
          return absl::OkStatus();
        });
      });
}

}  // namespace emberps::python
