#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace emberps::train {

// Tells the user what is going on: a bar that redraws itself on a terminal, and plain lines elsewhere. One thread at a
// time may use it.
class Progress {
 public:
  // A null `out` shows nothing. `terminal_columns` is 0 if `out` is not a terminal.
  Progress(std::ostream* out, int terminal_columns) : out_(out), terminal_columns_(terminal_columns) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { EraseBar(); }

  // Writes a line that stays.
  void Say(absl::string_view line);

  // `samples` may be an estimate.
  void StartEpoch(int epoch, int epochs, uint64_t samples, absl::Time now);

  // Cheap enough for every step: it writes only now and then. The time left covers the later epochs too.
  void Update(uint64_t done, absl::Time now);

 private:
  void EraseBar();

  std::ostream* out_;
  int terminal_columns_;
  bool bar_shown_ = false;
  int epoch_ = 1;
  int epochs_ = 1;
  double samples_ = 1;
  absl::Time start_;
  absl::Time last_shown_;
};

// The width of the terminal on standard error, or 0 if there is none that can redraw a line.
int TerminalColumns();

// Such as "950", "12.3k" or "4.56M".
std::string ShortCount(double count);

}  // namespace emberps::train
