#include "tools/ps_train/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace emberps::train {
namespace {

constexpr absl::string_view kEraseLine = "\r\033[K";

std::string Bar(double fraction) {
  constexpr size_t kWidth = 20;
  const auto filled = static_cast<size_t>(fraction * kWidth);
  return absl::StrCat("[", std::string(filled, '#'), std::string(kWidth - filled, '-'), "] ");
}

}  // namespace

void Progress::Say(absl::string_view line) {
  EraseBar();
  if (out_ != nullptr) *out_ << absl::StrCat(line, "\n") << std::flush;
}

void Progress::StartEpoch(int epoch, int epochs, uint64_t samples, absl::Time now) {
  epoch_ = epoch;
  epochs_ = epochs;
  samples_ = std::max(static_cast<double>(samples), 1.0);
  start_ = now;
  last_shown_ = now;
}

void Progress::Update(uint64_t done, absl::Time now) {
  const absl::Duration interval = terminal_columns_ > 0 ? absl::Milliseconds(100) : absl::Seconds(10);
  if (out_ == nullptr || done == 0 || now - last_shown_ < interval) return;
  last_shown_ = now;

  const double fraction = std::min(static_cast<double>(done) / samples_, 1.0);
  const double rate = static_cast<double>(done) / absl::ToDoubleSeconds(now - start_);
  const double seconds_left = std::ceil((epochs_ - epoch_ + 1 - fraction) * samples_ / rate);
  const std::string line = absl::StrFormat("epoch %d/%d  %s%3.0f%%  %s samples/s  %s left", epoch_, epochs_,
                                           terminal_columns_ > 0 ? Bar(fraction) : "", std::floor(100 * fraction),
                                           ShortCount(rate), absl::FormatDuration(absl::Seconds(seconds_left)));
  if (terminal_columns_ == 0) {
    Say(line);
    return;
  }
  // A line that wraps cannot be redrawn.
  *out_ << absl::StrCat(kEraseLine, line.substr(0, terminal_columns_ - 1)) << std::flush;
  bar_shown_ = true;
}

void Progress::EraseBar() {
  if (bar_shown_) *out_ << kEraseLine << std::flush;
  bar_shown_ = false;
}

int TerminalColumns() {
  const char* term = std::getenv("TERM");
  if (isatty(STDERR_FILENO) == 0 || (term != nullptr && absl::string_view(term) == "dumb")) return 0;
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string ShortCount(double count) {
  if (count < 999.5) return absl::StrFormat("%.0f", count);
  if (count < 999.5e3) return absl::StrFormat("%.3gk", count / 1e3);
  if (count < 999.5e6) return absl::StrFormat("%.3gM", count / 1e6);
  return absl::StrFormat("%.3gG", count / 1e9);
}

}  // namespace emberps::train
