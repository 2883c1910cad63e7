#include "config/environment.h"

#include <unistd.h>

#include "absl/strings/str_split.h"

namespace emberps {

Environment::Environment(std::map<std::string, std::string> variables) : variables_(std::move(variables)) {
  std::erase_if(variables_, [](const auto& variable) { return variable.second.empty(); });
}

Environment Environment::OfProcess() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable = absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    variables.insert(variable);
  }
  return Environment(std::move(variables));
}

std::optional<std::string> Environment::Get(const std::string& name) const {
  const auto found = variables_.find(name);
  if (found == variables_.end()) return std::nullopt;
  return found->second;
}

}  // namespace emberps
