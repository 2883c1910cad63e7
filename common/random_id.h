#pragma once

#include <cstdint>
#include <random>

namespace emberps {

// A name for a client, a table or an epoch that no other will draw. Never 0, which stands for none.
inline uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

}  // namespace emberps
