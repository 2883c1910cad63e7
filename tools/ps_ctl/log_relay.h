#pragma once

#include <filesystem>
#include <ios>
#include <string>

namespace emberps {

// Tails a server's log, so that its warnings reach the user while its routine lines stay out of the workers' output.
class LogRelay {
 public:
  // Relays what is written from now on. A log that cannot be read gives no lines.
  LogRelay(std::filesystem::path log_file, std::string label);

  // Writes the new warnings and errors to standard error, each after the label.
  void Relay();

 private:
  std::filesystem::path log_file_;
  std::string label_;
  std::streamoff offset_ = 0;
};

}  // namespace emberps
