#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "emberps_v1/checkpoint.pb.h"

// A checkpoint's manifest, which is stored as one frame.
namespace emberps::server {

inline constexpr uint32_t kManifestVersion = 1;

// Whether it has valid tables, the same ones in every shard, and chains of parts without a gap.
absl::Status ValidateManifest(const v1::Manifest& manifest);

absl::StatusOr<v1::Manifest> ReadManifestFile(const std::filesystem::path& path);
absl::Status WriteManifestFile(const std::filesystem::path& path, const v1::Manifest& manifest);

}  // namespace emberps::server
