#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "config/credentials.h"

namespace emberps::server {

// gRPC reports most mismatches of TLS with etcd as a bare hang-up, like that of a killed etcd or of a proxy before one.
// This connects to the address in gRPC's message to tell them apart. It returns UNAUTHENTICATED if it proves a
// mismatch, and OK otherwise. It takes at most 300 ms, and sends no secret.
absl::Status ProbeTlsMismatch(absl::string_view grpc_message, const TlsFiles& tls);

}  // namespace emberps::server
