#include "config/communicator_settings.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"
#include "common/value_type_names.h"

namespace emberps {
namespace {

using Settings = CommunicatorSettings;

constexpr absl::string_view kPrefix = "FLAGS_communicator_";
constexpr const char* kModeVariable = "EMBERPS_MODE";
constexpr std::array kModes = {Mode::kSync, Mode::kHalfAsync, Mode::kAsync, Mode::kGeo};
constexpr std::array kGeoAverages = {"workers", "writers"};
constexpr std::array kRetired = {"fake_rpc", "merge_sparse_grad", "merge_sparse_bucket",
                                 "max_send_grad_num_before_recv"};

constexpr int64_t kCpuNum = -1;  // As a default: the value of CPU_NUM.
constexpr int64_t kMost = 1'000'000;
constexpr int64_t kWeekMs = int64_t{7} * 24 * 3600 * 1000;
constexpr int64_t kReaderDeadlineMs = 10'000;

struct Declaration {
  const char* name;
  int64_t Settings::* field;
  int64_t fallback;
  int64_t lowest;
  int64_t highest;
  std::optional<Mode> only_in;
  const char* own_variable;  // If it is not the name after kPrefix.
  // For a setting that takes a word. Its value is the word's position.
  std::span<const char* const> words;

  bool is_switch() const { return highest == 1; }
  std::string variable() const { return own_variable != nullptr ? own_variable : absl::StrCat(kPrefix, name); }
};

// docs/reference.md says what each does. A setting stands after those that its value depends on.
constexpr std::array kDeclarations = std::to_array<Declaration>({
    {"cpu_num", &Settings::cpu_num, 1, 1, 4096, {}, "CPU_NUM"},
    {"geo_steps", &Settings::geo_steps, 100, 1, kMost, Mode::kGeo, "EMBERPS_GEO_STEPS"},
    {"max_merge_var_num", &Settings::max_merge_var_num, kCpuNum, 1, kMost},
    {"send_queue_size", &Settings::send_queue_size, kCpuNum, 1, kMost},
    {"send_wait_times", &Settings::send_wait_times, 5, 0, kMost},
    {"thread_pool_size", &Settings::thread_pool_size, 5, 1, 256},
    {"independent_recv_thread", &Settings::independent_recv_thread, 1, 0, 1, Mode::kAsync},
    {"min_send_grad_num_before_recv", &Settings::min_send_grad_num_before_recv, kCpuNum, 1, kMost, Mode::kAsync},
    {"is_sgd_optimizer", &Settings::is_sgd_optimizer, 1, 0, 1, Mode::kAsync},
    {"max_staleness", &Settings::max_staleness, kNoLimit, 0, kMost, Mode::kAsync},
    {"geo_cache_mb", &Settings::geo_cache_mb, 1024, 1, kMost, Mode::kGeo},
    {.name = "geo_average", .field = &Settings::geo_average, .only_in = Mode::kGeo, .words = kGeoAverages},
    {"worker_lease", &Settings::worker_lease, 30'000, 100, kWeekMs},
    {"straggler_timeout", &Settings::straggler_timeout, 3'600'000, 1, kWeekMs},
    {"allow_data_loss", &Settings::allow_data_loss, 0, 0, 1},
    {.name = "wire_type", .field = &Settings::wire_type, .words = kFloatTypeNames},
    {"rpc_deadline", &Settings::rpc_deadline, 180'000, 1, kWeekMs, {}, "FLAGS_rpc_deadline"},
    {"rpc_retry_times", &Settings::rpc_retry_times, 3, 0, 1000, {}, "FLAGS_rpc_retry_times"},
});

std::string Shown(const SettingValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return "the text " + Quoted(*text);
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? "true" : "false";
  if (const auto* real = std::get_if<double>(&value)) return "the floating-point number " + ExactText(*real);
  return absl::StrCat(std::get<int64_t>(value));
}

absl::StatusOr<Mode> ToMode(const std::string& source, const SettingValue& value) {
  for (const Mode mode : kModes) {
    const auto* text = std::get_if<std::string>(&value);
    if (text != nullptr && absl::EqualsIgnoreCase(*text, ModeName(mode))) return mode;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(source, " must be sync, half_async, async or geo, but is ", Shown(value)));
}

absl::StatusOr<int64_t> ToNumber(const Declaration& declaration, const std::string& source, const SettingValue& value) {
  if (const auto words = declaration.words; !words.empty()) {
    const auto* text = std::get_if<std::string>(&value);
    const auto found = std::ranges::find(words, text != nullptr ? absl::AsciiStrToLower(*text) : "");
    if (found != words.end()) return found - words.begin();
    return absl::InvalidArgumentError(absl::StrCat(source, " must be ",
                                                   absl::StrJoin(words.first(words.size() - 1), ", "), " or ",
                                                   words.back(), ", but is ", Shown(value)));
  }
  if (const auto* truth = std::get_if<bool>(&value); truth != nullptr && declaration.is_switch()) return *truth ? 1 : 0;
  const auto* number = std::get_if<int64_t>(&value);
  if (number != nullptr && *number >= declaration.lowest && *number <= declaration.highest) return *number;
  const std::string expected = declaration.is_switch()
                                   ? "a boolean (1, 0, true or false)"
                                   : absl::StrCat("an integer from ", declaration.lowest, " to ", declaration.highest);
  return absl::InvalidArgumentError(absl::StrCat(source, " must be ", expected, ", but is ", Shown(value)));
}

SettingValue FromText(const std::string& text) {
  if (int64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  return text;
}

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

void WarnOfStrayVariables(const Environment& environment, Settings& settings) {
  for (const auto& variable : environment.variables()) {
    absl::string_view name = variable.first;
    if (!absl::ConsumePrefix(&name, kPrefix)) continue;
    const Declaration& nearest = *std::ranges::min_element(
        kDeclarations, {}, [&](const Declaration& declaration) { return EditDistance(name, declaration.name); });
    if (std::ranges::find(kRetired, name) != kRetired.end()) {
      settings.warnings.push_back(variable.first + " has no effect");
    } else if (nearest.variable() != variable.first) {
      settings.warnings.push_back(
          absl::StrCat(Quoted(variable.first), " is not a setting; the nearest is ", nearest.variable()));
    }
  }
}

// In every mode but async, the sizes of a merge and of the queue follow from another setting.
void ApplyModeRules(const Declaration& declaration, Settings& settings, std::string& source) {
  if (settings.mode == Mode::kAsync) return;
  if (declaration.field == &Settings::send_wait_times ||
      (declaration.field == &Settings::wire_type && settings.mode == Mode::kGeo)) {
    source += " (no effect in this mode)";
  }
  if (declaration.field != &Settings::max_merge_var_num && declaration.field != &Settings::send_queue_size) return;
  const bool geo = settings.mode == Mode::kGeo;
  const int64_t asked = std::exchange(settings.*declaration.field, geo ? settings.geo_steps : settings.cpu_num);
  if (!geo && asked != settings.cpu_num) {
    settings.warnings.push_back(absl::StrCat(declaration.name, " is ", asked, ", but in ", ModeName(settings.mode),
                                             " mode it must equal CPU_NUM: using ", settings.cpu_num));
  }
  source = geo ? "follows geo_steps" : "follows cpu_num";
}

}  // namespace

std::string ModeName(Mode mode) { return std::array{"sync", "half_async", "async", "geo"}[static_cast<size_t>(mode)]; }

std::string CommunicatorSettings::Describe() const {
  std::string table = absl::StrFormat("%-31s %-11s %s\n", "SETTING", "VALUE", "SOURCE");
  for (const Line& line : lines) absl::StrAppendFormat(&table, "%-31s %-11s %s\n", line.name, line.value, line.source);
  return table;
}

absl::Status CheckSetting(const std::string& key, const SettingValue& value) {
  if (key == "mode") return ToMode(key, value).status();
  std::vector<std::string> names = {"mode"};
  for (const Declaration& declaration : kDeclarations) {
    if (key == declaration.name) return ToNumber(declaration, key, value).status();
    names.emplace_back(declaration.name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(key), " is not a setting; the settings are ", absl::StrJoin(names, ", ")));
}

absl::StatusOr<Settings> ResolveSettings(const std::map<std::string, SettingValue>& code,
                                         const Environment& environment, bool read_only) {
  // The value in force, and its source.
  const auto find = [&](const std::string& name, const std::string& variable, const SettingValue& fallback) {
    if (code.contains(name)) return std::pair<SettingValue, std::string>(code.at(name), "code");
    if (const std::optional<std::string> text = environment.Get(variable)) return std::pair(FromText(*text), variable);
    return std::pair<SettingValue, std::string>(fallback, "default");
  };
  for (const auto& [key, value] : code) EMBER_RETURN_IF_ERROR(CheckSetting(key, value));

  Settings settings{};
  const auto [mode, mode_source] = find("mode", kModeVariable, ModeName(Mode::kAsync));
  EMBER_ASSIGN_OR_RETURN(settings.mode, ToMode(mode_source, mode));
  settings.lines.push_back({"mode", ModeName(settings.mode), mode_source});
  for (const Declaration& declaration : kDeclarations) {
    int64_t fallback = declaration.fallback == kCpuNum ? settings.cpu_num : declaration.fallback;
    if (read_only && declaration.field == &Settings::rpc_deadline) fallback = kReaderDeadlineMs;
    const bool takes_words = !declaration.words.empty();
    auto [value, source] = find(declaration.name, declaration.variable(),
                                takes_words ? SettingValue(declaration.words[fallback]) : fallback);
    if (fallback == kNoLimit && source == "default") {
      settings.*declaration.field = kNoLimit;
      continue;
    }
    EMBER_ASSIGN_OR_RETURN(settings.*declaration.field, ToNumber(declaration, source, value));
    ApplyModeRules(declaration, settings, source);
    if (declaration.only_in.value_or(settings.mode) != settings.mode) continue;
    const int64_t number = settings.*declaration.field;
    settings.lines.push_back(
        {declaration.name, takes_words ? declaration.words[number] : absl::StrCat(number), source});
  }
  WarnOfStrayVariables(environment, settings);
  return settings;
}

}  // namespace emberps
