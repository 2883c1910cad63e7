#include "config/command_line.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <span>

#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"

// Abseil holds and converts the values, but its own parser is not used: that one reports errors on several lines, lists
// its internal flags in --help, and takes an id such as -1 for a flag.
namespace emberps {
namespace {

// Separates the values of a RepeatedFlag. No argument can hold a NUL.
constexpr absl::string_view kBetweenRepeats("\0", 1);

std::string HelpEntry(const absl::CommandLineFlag& flag) {
  constexpr size_t kIndent = 22;
  constexpr size_t kWidth = 100;
  std::string text = flag.Help();
  if (const std::string fallback = flag.DefaultValue(); !fallback.empty() && fallback != "false") {
    absl::StrAppend(&text, " Default: ", fallback, ".");
  }
  std::string entry;
  std::string line = absl::StrFormat("  --%-*s", kIndent - 4, flag.Name());
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (line.size() + word.size() >= kWidth) {
      absl::StrAppend(&entry, line, "\n");
      line.assign(kIndent, ' ');
    }
    absl::StrAppend(&line, " ", word);
  }
  return absl::StrCat(entry, line, "\n");
}

// An argument such as --name or --name=value.
struct FlagText {
  std::string name;
  std::optional<std::string> value;
};

std::optional<FlagText> SplitFlag(const std::string& argument) {
  if (argument.size() < 2 || argument[0] != '-' || absl::ascii_isdigit(argument[1])) return std::nullopt;
  const size_t start = argument[1] == '-' ? 2 : 1;
  const size_t equals = argument.find('=');
  FlagText text{.name = argument.substr(start, equals - start)};
  std::ranges::replace(text.name, '-', '_');
  if (equals != std::string::npos) text.value = argument.substr(equals + 1);
  return text;
}

absl::CommandLineFlag* FindFlag(const CommandSyntax& syntax, const std::string& name) {
  return std::ranges::count(syntax.flags, name) > 0 ? absl::FindCommandLineFlag(name) : nullptr;
}

bool IsSwitch(const absl::CommandLineFlag& flag) {
  return flag.IsOfType<bool>() || flag.IsOfType<std::optional<bool>>();
}

// Also finds a Boolean flag by --noname, and then gives `text` its value.
absl::CommandLineFlag* ResolveFlag(const CommandSyntax& syntax, FlagText& text) {
  if (absl::CommandLineFlag* flag = FindFlag(syntax, text.name)) return flag;
  if (!text.name.starts_with("no") || text.value.has_value()) return nullptr;
  absl::CommandLineFlag* flag = FindFlag(syntax, text.name.substr(2));
  if (flag == nullptr || !IsSwitch(*flag)) return nullptr;
  text.value = "false";
  return flag;
}

// Takes the value from the front of `rest` if the flag's own argument had none. `list` is what the command line has
// given the flag so far.
absl::Status SetFlag(absl::CommandLineFlag& flag, std::optional<std::string> value, std::span<const std::string>& rest,
                     std::string& list) {
  if (!value.has_value() && IsSwitch(flag)) value = "true";
  if (!value.has_value()) {
    if (rest.empty() || rest.front().starts_with("--")) {
      return absl::InvalidArgumentError(absl::StrCat("--", flag.Name(), " needs a value"));
    }
    value = rest.front();
    rest = rest.subspan(1);
  }
  const bool repeated = flag.IsOfType<RepeatedFlag>();
  const bool adds = (repeated || flag.IsOfType<std::vector<std::string>>()) && !list.empty() && !value->empty();
  list = adds ? absl::StrCat(list, repeated ? kBetweenRepeats : ",", *value) : *value;
  std::string error;
  if (flag.ParseFrom(list, &error)) return absl::OkStatus();
  // A flag's type may explain itself at the end of Abseil's message.
  const std::pair<std::string, std::string> parts = absl::StrSplit(error, absl::StrCat("flag '", flag.Name(), "'; "));
  return absl::InvalidArgumentError(absl::StrCat("--", flag.Name(), " cannot be ", Quoted(*value),
                                                 parts.second.empty() ? "; see --help" : ": ", parts.second));
}

absl::StatusOr<CommandArguments> SetFlags(std::span<const std::string> rest, const CommandSyntax& syntax) {
  CommandArguments result;
  std::map<const absl::CommandLineFlag*, std::string> given;
  while (!rest.empty() && rest.front() != "--") {
    const std::string& argument = rest.front();
    rest = rest.subspan(1);
    std::optional<FlagText> text = SplitFlag(argument);
    if (text.has_value()) {
      if (absl::CommandLineFlag* flag = ResolveFlag(syntax, *text)) {
        EMBER_RETURN_IF_ERROR(SetFlag(*flag, text->value, rest, given[flag]));
        continue;
      }
      if (!syntax.forwards) {
        const std::string name = argument.substr(0, argument.find('='));
        return absl::InvalidArgumentError(absl::StrCat("unknown flag ", Quoted(name), "; see --help"));
      }
    }
    (syntax.forwards ? result.forwarded : result.words).push_back(argument);
  }
  if (!rest.empty()) result.words.insert(result.words.end(), rest.begin() + 1, rest.end());
  return result;
}

void ExitIfAskedAboutItself(absl::string_view program, const std::vector<std::string>& arguments,
                            const CommandSyntax& syntax) {
  for (const std::string& argument : arguments) {
    if (argument == "--") return;
    if (argument == "--help" || argument == "-help" || argument == "-h") {
      std::cout << syntax.usage << (syntax.flags.empty() ? "\n" : "\n\nFlags:\n");
      for (const std::string& name : syntax.flags) std::cout << HelpEntry(*absl::FindCommandLineFlag(name));
      std::exit(0);
    }
    if (argument == "--version" || argument == "-version") {
      std::cout << program << " " EMBERPS_VERSION "\n";
      std::exit(0);
    }
  }
}

}  // namespace

bool AbslParseFlag(absl::string_view text, RepeatedFlag* flag, std::string* /*error*/) {
  flag->values = absl::StrSplit(text, kBetweenRepeats, absl::SkipEmpty());
  return true;
}

std::string AbslUnparseFlag(const RepeatedFlag& flag) { return absl::StrJoin(flag.values, kBetweenRepeats); }

std::vector<std::string> ParseCommandLine(int argc, char** argv, absl::string_view usage) {
  CommandSyntax syntax{.usage = std::string(usage)};
  for (const auto& [name, flag] : absl::GetAllFlags()) syntax.flags.emplace_back(name);
  std::ranges::sort(syntax.flags);
  return ParseCommandLine(std::filesystem::path(argv[0]).filename().string(), {argv + 1, argv + argc}, syntax).words;
}

CommandArguments ParseCommandLine(absl::string_view program, const std::vector<std::string>& arguments,
                                  const CommandSyntax& syntax) {
  ExitIfAskedAboutItself(program, arguments, syntax);
  absl::StatusOr<CommandArguments> result = SetFlags(arguments, syntax);
  if (!result.ok()) std::exit(ExitCode(program, result.status()));
  return *std::move(result);
}

int ExitCode(absl::string_view program, const absl::Status& status) {
  if (status.ok()) return 0;
  std::cerr << absl::StrCat(program, ": ", absl::StrReplaceAll(status.message(), {{"\n", " "}}), "\n");
  return 1;
}

}  // namespace emberps
