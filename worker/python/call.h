// How Python calls the worker library: without the GIL, open to Ctrl-C, and with statuses raised as exceptions.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace emberps::python {

namespace py = pybind11;

[[noreturn]] inline void Raise(const absl::Status& status) {
  const py::object error =
      py::module_::import("emberps._errors")
          .attr("from_status")(absl::StatusCodeToString(status.code()), py::bytes(std::string(status.message())));
  PyErr_SetObject(py::type::of(error).ptr(), error.ptr());
  throw py::error_already_set();
}

// Gives up the GIL while it lives. Whatever may take a lock of the library needs one, because the main thread asks for
// the GIL while it holds such locks.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // An exiting interpreter ends a daemon thread by unwinding it, which would free Python objects without the GIL.
      while (true) pause();
    }
  }

 private:
  PyThreadState* const state_;
};

// Runs a function once, before this thread's next call of the library. Lookups that wait use it to go first.
class BeforeNextCall {
 public:
  // None takes it back, which the thread must do before it ends.
  static void Set(py::object function) {
    const py::object earlier = Take();
    if (!function.is_none()) function_ = function.release().ptr();
  }

  static void Run() {
    if (const py::object function = Take()) function();
  }

 private:
  static py::object Take() { return py::reinterpret_steal<py::object>(std::exchange(function_, nullptr)); }

  static inline thread_local PyObject* function_ = nullptr;
};

// Marks a call from Python that is in progress on this thread.
class ActiveCall {
 public:
  ActiveCall() {
    if (current_ != nullptr) {
      Raise(
          absl::FailedPreconditionError("a signal handler cannot call Ember while it interrupts another call, nor can "
                                        "a progress function: set a flag or raise an exception"));
    }
    current_ = this;
  }
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;
  ~ActiveCall() { current_ = nullptr; }

  // For Options::interrupted. On the main thread it runs Python's signal handlers, and is true once one has raised.
  static bool Interrupted() {
    if (current_ == nullptr) return false;
    if (gettid() != getpid()) return current_->raised_.has_value();
    const py::gil_scoped_acquire gil;
    if (!current_->raised_ && PyErr_CheckSignals() != 0) current_->raised_.emplace();
    return current_->raised_.has_value();
  }

  // Calls the user's `progress`, unless it is None, from within a call. False once it or a signal handler has raised.
  template <class... Arguments>
  static bool Report(py::handle progress, const Arguments&... arguments) {
    if (current_ == nullptr) return true;
    const py::gil_scoped_acquire gil;
    try {
      if (!current_->raised_ && PyErr_CheckSignals() != 0) throw py::error_already_set();
      if (!current_->raised_ && !progress.is_none()) progress(arguments...);
    } catch (const py::error_already_set& error) {
      current_->raised_.emplace(error);
    }
    return !current_->raised_;
  }

  void RethrowFromHandler() const {
    if (raised_) throw py::error_already_set(*raised_);
  }

 private:
  static inline thread_local ActiveCall* current_ = nullptr;
  std::optional<py::error_already_set> raised_;
};

inline void Unwrap(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <class T>
T Unwrap(absl::StatusOr<T> result) {
  Unwrap(result.status());
  return *std::move(result);
}

// Runs `work`, which returns a Status or a StatusOr and touches no Python object.
template <class Work>
auto Call(Work work) {
  BeforeNextCall::Run();
  const ActiveCall call;
  auto result = [&] {
    const WithoutGil released;
    return work();
  }();
  call.RethrowFromHandler();
  return Unwrap(std::move(result));
}

// For pybind11's holders of objects whose destructors may wait.
struct DeleteWithoutGil {
  template <class T>
  void operator()(T* doomed) const {
    const WithoutGil released;
    delete doomed;
  }
};

template <class T>
using Owned = std::unique_ptr<T, DeleteWithoutGil>;

}  // namespace emberps::python
