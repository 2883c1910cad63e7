#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/command_line.h"

namespace emberps {

// A command of ps_ctl. main.cc lists them all.
struct Command {
  std::string name;
  std::string summary;  // One line of `ps_ctl --help`.
  CommandSyntax syntax;
  // Called once the flags are set. Returns the exit code, or an error for main to print.
  absl::StatusOr<int> (*run)(const CommandArguments& arguments);
};

Command LaunchCommand();
Command StatusCommand();
Command WaitCommand();
Command HandoverCommand();
Command PromoteCommand();
Command RescaleCommand();
Command GetCommand();
Command DropCommand();
Command FlagsCommand();
Command ShrinkCommand();
std::vector<Command> CheckpointCommands();
std::vector<Command> TransferCommands();

}  // namespace emberps
