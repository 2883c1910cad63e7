#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "absl/strings/string_view.h"

namespace emberps {

// What users call each ValueType. The public enum and the protocol's have the same order.
inline constexpr std::array kValueTypeNames = {"fp32", "fp16", "bf16", "int8"};
// Those that can be trained and sent. Only a serving copy has int8.
inline constexpr auto kFloatTypeNames = std::span(kValueTypeNames).first<3>();

template <class ValueType>
std::optional<ValueType> FindValueType(absl::string_view name, std::span<const char* const> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<ValueType>(found - names.begin()));
}

}  // namespace emberps
