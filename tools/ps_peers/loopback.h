#pragma once

#include <utility>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace emberps::peers {

// The two blocking ends of one TCP connection over 127.0.0.1, without Nagle's delay.
absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> LoopbackConnection();

}  // namespace emberps::peers
