#pragma once

#include <functional>
#include <optional>
#include <thread>

#include "common/deadline.h"
#include "common/mutex.h"

namespace emberps {

// A thread that runs one function on request, or after a pause. Thread-safe.
class BackgroundTask {
 public:
  // When to run next if nobody asks sooner. With no value, the task runs only on request.
  using Pause = std::optional<Milliseconds>;

  BackgroundTask(Pause first_pause, std::function<Pause()> run);
  ~BackgroundTask() { Stop(); }

  // Asks for a run that starts after this call. Requests that pile up are served by one run.
  void Request();

  // Waits for the run in progress. There will be no other. Only the owner calls this.
  void Stop();

 private:
  void Loop(Pause pause);

  const std::function<Pause()> run_;
  Mutex mutex_;
  CondVar wake_;
  bool requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace emberps
