#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

// What every Ember program does with its command line. Flags are Abseil's, declared by the program itself.
namespace emberps {

// The type of a flag that takes one value each time it is given, which unlike std::vector<std::string> may hold commas.
struct RepeatedFlag {
  std::vector<std::string> values;
};
bool AbslParseFlag(absl::string_view text, RepeatedFlag* flag, std::string* error);
std::string AbslUnparseFlag(const RepeatedFlag& flag);

// Sets the flags and returns the other arguments, without the program's name. Answers --help with `usage` and the
// program's own flags, and --version; both exit with 0. A bad flag exits non-zero with one line.
// A flag given again adds to its list, unless its value is empty, or else takes the last value. Negative numbers, and
// all that follows "--", are not flags.
std::vector<std::string> ParseCommandLine(int argc, char** argv, absl::string_view usage);

// One command of a program that has several, and so accepts only some of the program's flags.
struct CommandSyntax {
  std::string usage;
  std::vector<std::string> flags;
  // Whether everything else before "--" is meant for another program.
  bool forwards = false;
};

struct CommandArguments {
  std::vector<std::string> words;
  std::vector<std::string> forwarded;
};

// The same as above for one command. `arguments` hold neither the program's name nor the command's.
CommandArguments ParseCommandLine(absl::string_view program, const std::vector<std::string>& arguments,
                                  const CommandSyntax& syntax);

// What main returns: 0, or 1 after writing "program: cause" to standard error as one line.
int ExitCode(absl::string_view program, const absl::Status& status);

}  // namespace emberps
