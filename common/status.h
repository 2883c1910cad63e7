#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define EMBER_RETURN_IF_ERROR(expression)                               \
  do {                                                                  \
    if (absl::Status ember_status = (expression); !ember_status.ok()) { \
      return ember_status;                                              \
    }                                                                   \
  } while (false)

#define EMBER_CONCAT_INNER(a, b) a##b
#define EMBER_CONCAT(a, b) EMBER_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define EMBER_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                    \
  if (!result.ok()) return std::move(result).status();           \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define EMBER_ASSIGN_OR_RETURN(target, expression) \
  EMBER_ASSIGN_OR_RETURN_INNER(EMBER_CONCAT(ember_result_, __LINE__), target, expression)

namespace emberps {

// `status` with "context: " before its message. It keeps its code and its payloads.
inline absl::Status WithContext(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  absl::Status longer(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload([&](absl::string_view type, const absl::Cord& payload) { longer.SetPayload(type, payload); });
  return longer;
}

}  // namespace emberps
