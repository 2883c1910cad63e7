#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "common/hashing.h"
#include "emberps_v1/table.pb.h"
#include "google/protobuf/text_format.h"

namespace emberps {

// Around every vector width, so that each kind of tail occurs.
inline constexpr std::array<size_t, 17> kTestDims = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 32, 33, 64, 100, 1024};

inline v1::TableSpec ParseSpec(const std::string& text) {
  v1::TableSpec spec;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &spec)) << text;
  return spec;
}

// Runs `body` with each SIMD target that this CPU supports.
template <class Body>
void ForEachSimdTarget(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// In [-1, 1). Unlike the standard distributions, the same with every standard library.
inline std::vector<float> RandomFloats(std::mt19937& random, size_t size) {
  std::vector<float> values(size);
  for (float& value : values) value = static_cast<float>(random() >> 8) * 0x1p-23F - 1;
  return values;
}

// Equal for equal bits: it tells 0 from -0.
inline uint64_t Fingerprint(std::span<const float> values) {
  return HashBytes({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

}  // namespace emberps
