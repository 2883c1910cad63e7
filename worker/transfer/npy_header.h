// The start of NumPy's .npy file, which is one tensor.
#pragma once

#include <istream>
#include <string>

#include "absl/status/statusor.h"
#include "worker/transfer/safetensors_header.h"

namespace emberps {

bool LooksLikeNpy(const std::string& path);

// Describes a matrix of floats as the tensor "weights" of a safetensors file, whose bytes lie the same way.
absl::StatusOr<SafetensorsHeader> ReadNpyHeader(std::istream& file, uint64_t file_bytes);

}  // namespace emberps
