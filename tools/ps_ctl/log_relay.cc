#include "tools/ps_ctl/log_relay.h"

#include <fstream>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace emberps {
namespace {

// A line of glog starts with the severity's initial and the date.
bool IsWarningOrError(const std::string& line) {
  return line.size() > 1 && (line[0] == 'W' || line[0] == 'E') && absl::ascii_isdigit(line[1]);
}

}  // namespace

LogRelay::LogRelay(std::filesystem::path log_file, std::string label)
    : log_file_(std::move(log_file)), label_(std::move(label)) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(log_file_, error);
  if (!error) offset_ = static_cast<std::streamoff>(size);
}

void LogRelay::Relay() {
  std::ifstream log(log_file_);
  log.seekg(offset_);
  // A line that the file ends in is still being written.
  for (std::string line; std::getline(log, line) && !log.eof();) {
    offset_ += std::ssize(line) + 1;
    if (IsWarningOrError(line)) std::cerr << absl::StrCat(label_, ": ", line, "\n");
  }
}

}  // namespace emberps
