#pragma once

#include <map>
#include <optional>
#include <string>

namespace emberps {

// A copy of environment variables. One that is set to the empty string counts as not set.
class Environment {
 public:
  explicit Environment(std::map<std::string, std::string> variables);
  static Environment OfProcess();

  std::optional<std::string> Get(const std::string& name) const;
  const std::map<std::string, std::string>& variables() const { return variables_; }

 private:
  std::map<std::string, std::string> variables_;
};

}  // namespace emberps
