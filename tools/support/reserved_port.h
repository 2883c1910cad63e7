#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace emberps {

// A free port of 127.0.0.1, which the kernel gives to nobody else while the socket is open. It refuses connections
// until somebody listens: on this socket, or on another that sets SO_REUSEADDR, as servers do.
struct ReservedPort {
  static absl::StatusOr<ReservedPort> Take();

  // HOST:PORT.
  std::string address() const { return "127.0.0.1:" + std::to_string(number); }

  FileDescriptor socket;  // Non-blocking.
  uint16_t number = 0;
};

}  // namespace emberps
