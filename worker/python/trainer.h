// The binding of a training handle.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "common/mutex.h"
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
      .def("step", [](SharedTrainer& self) { self.Use([](auto& trainer) { return trainer->Step(); }); })
      .def("close", [](SharedTrainer& self) {
        self.Use([](auto& trainer) {
          trainer.reset();
          return absl::OkStatus();
        });
      });
}

}  // namespace emberps::python
