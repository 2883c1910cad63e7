// The start of a safetensors file: a length of 8 bytes, then that much JSON, which says where the tensors lie.
#pragma once

#include <cstdint>
#include <istream>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace emberps {

struct SafetensorsHeader {
  struct Tensor {
    std::string dtype;
    std::vector<uint64_t> shape;
    // The offsets count from the end of the header.
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
  // The size of the header, with its length and padding.
  uint64_t bytes = 0;

  // Padded to `bytes`, if that is more than it needs.
  absl::StatusOr<std::string> Encode() const;

  // Checks that every tensor lies within the file, but not that its size suits its shape.
  static absl::StatusOr<SafetensorsHeader> Read(std::istream& file, uint64_t file_bytes);
};

// Whether the file starts as such a header does, and as no text does.
bool LooksLikeSafetensors(const std::string& path);

}  // namespace emberps
