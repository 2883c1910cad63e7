#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "common/status.h"

namespace emberps {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether a status or a result is an error of `code` whose message holds `text`.
template <class Result>
testing::AssertionResult FailsWith(const Result& result, absl::StatusCode code, const std::string& text) {
  const absl::Status& status = StatusOf(result);
  if (status.code() == code && std::string(status.message()).find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status.ToString();
}

}  // namespace emberps

#define EXPECT_OK(result) EXPECT_EQ(::emberps::StatusOf(result), absl::OkStatus())
#define ASSERT_OK(result) ASSERT_EQ(::emberps::StatusOf(result), absl::OkStatus())
#define EXPECT_ERROR(result, code, text) EXPECT_TRUE(::emberps::FailsWith(result, absl::StatusCode::code, text))

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, expression)             \
  auto EMBER_CONCAT(ember_result_, __LINE__) = (expression); \
  ASSERT_OK(EMBER_CONCAT(ember_result_, __LINE__));          \
  target = *std::move(EMBER_CONCAT(ember_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
