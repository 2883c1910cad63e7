#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "worker/session.h"

namespace emberps {

// Every worker calls this. When all have flushed and arrived, rank 0 runs `operation` while the others wait, for
// however long it takes, and all return its outcome. Progress goes to standard error as `verb` and `name`.
absl::Status RunOnRankZero(Session& session, const char* verb, const std::string& name,
                           const std::function<absl::Status(const OnProgress&)>& operation);

}  // namespace emberps
