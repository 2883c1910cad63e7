#pragma once

#include <csignal>

#include "absl/status/status.h"

// Signals are held back and looked for between steps, so that an interrupted run still removes its files.
namespace emberps::peers {

// Call before any thread starts.
inline void HoldStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

inline absl::Status CheckNotStopped() {
  sigset_t pending;
  sigemptyset(&pending);
  sigpending(&pending);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (sigismember(&pending, signal) == 1) return absl::CancelledError("stopped by a signal");
  }
  return absl::OkStatus();
}

}  // namespace emberps::peers
