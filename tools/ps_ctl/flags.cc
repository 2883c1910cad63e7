#include <algorithm>
#include <iostream>

#include "absl/flags/flag.h"
#include "absl/strings/ascii.h"
#include "config/communicator_settings.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/connection.h"
#include "tools/support/report.h"

namespace emberps {
namespace {

absl::StatusOr<int> Run(const CommandArguments& arguments) {
  EMBER_RETURN_IF_ERROR(CheckWords(arguments.words, 0, 0, "flags"));
  EMBER_ASSIGN_OR_RETURN(const CommunicatorSettings settings, ResolveSettings({}, Environment::OfProcess()));
  for (const std::string& warning : settings.warnings) std::cerr << "ps_ctl: warning: " << warning << "\n";
  std::vector<std::pair<std::string, std::string>> fields;
  for (const CommunicatorSettings::Line& line : settings.lines) {
    const bool number = std::ranges::all_of(line.value, absl::ascii_isdigit);
    fields.emplace_back(line.name, JsonObject({{"value", number ? line.value : JsonString(line.value)},
                                               {"source", JsonString(line.source)}}));
  }
  std::cout << (absl::GetFlag(FLAGS_json) ? JsonObject(fields) + "\n" : settings.Describe());
  return 0;
}

}  // namespace

Command FlagsCommand() {
  return {"flags",
          "Show the settings that a worker would use here.",
          {.usage = "Usage: ps_ctl flags\n\nShows the communicator settings that a worker started in this environment "
                    "would use, and where\neach comes from.",
           .flags = {"json"}},
          &Run};
}

}  // namespace emberps
