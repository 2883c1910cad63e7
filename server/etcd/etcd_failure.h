#pragma once

#include <grpcpp/support/status.h>

#include "absl/status/status.h"

namespace emberps::server {

// Why a request to an endpoint of etcd failed. gRPC and etcd tell most causes only in words.
struct EtcdFailure {
  enum class Kind {
    kTransient,      // Another endpoint may answer, or this one later.
    kHangUp,         // The same, unless ProbeTlsMismatch finds a cause.
    kMisconfigured,  // This endpoint will never answer with these flags. Another may.
    kNeedsToken,     // The token is missing, unknown or expired.
    kAuthDisabled,   // etcd has no use for a password.
    kRefused,        // Every endpoint would say the same.
  };

  static EtcdFailure From(const grpc::Status& status);

  // Whether another attempt could end differently.
  bool IsRetryable() const { return kind == Kind::kTransient || kind == Kind::kHangUp; }

  Kind kind = Kind::kTransient;
  // As EtcdClient reports it.
  absl::Status status;
};

}  // namespace emberps::server
