#pragma once

#include <cstdint>
#include <string_view>

namespace emberps {

// The id of a string: XXH3 of its bytes, 64 bits, seed 0. It is the same in Python, and will never change.
uint64_t HashString(std::string_view text);

}  // namespace emberps
