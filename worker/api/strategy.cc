#include "common/status.h"
#include "config/communicator_settings.h"
#include "emberps/options.h"

namespace emberps {

Strategy Strategy::Sync() { return Strategy({{"mode", ModeName(Mode::kSync)}}); }
Strategy Strategy::HalfAsync() { return Strategy({{"mode", ModeName(Mode::kHalfAsync)}}); }
Strategy Strategy::Async() { return Strategy({{"mode", ModeName(Mode::kAsync)}}); }

Strategy Strategy::Geo(std::optional<int> geo_steps) {
  Strategy strategy({{"mode", ModeName(Mode::kGeo)}});
  // Connect reports a value out of range.
  if (geo_steps) strategy.values_["geo_steps"] = int64_t{*geo_steps};
  return strategy;
}

absl::Status Strategy::Set(const std::string& key, const Value& value) {
  EMBER_RETURN_IF_ERROR(CheckSetting(key, value));
  values_[key] = value;
  return absl::OkStatus();
}

absl::StatusOr<std::string> Strategy::Describe() const {
  EMBER_ASSIGN_OR_RETURN(const CommunicatorSettings settings, ResolveSettings(values_, Environment::OfProcess()));
  return settings.Describe();
}

}  // namespace emberps
