#include "server/etcd/etcd_failure.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/text.h"

namespace emberps::server {
namespace {

using Kind = EtcdFailure::Kind;

bool Mentions(const grpc::Status& status, std::initializer_list<absl::string_view> phrases) {
  // BoringSSL writes OpenSSL's words in capitals with underscores.
  const std::string text = absl::StrReplaceAll(absl::AsciiStrToLower(status.error_message()), {{"_", " "}});
  return std::ranges::any_of(phrases, [&](absl::string_view phrase) { return absl::StrContains(text, phrase); });
}

EtcdFailure OfConnection(const grpc::Status& status) {
  const auto mismatch = [](absl::string_view cause) {
    return EtcdFailure{Kind::kMisconfigured, absl::UnauthenticatedError(cause)};
  };
  if (Mentions(status, {"wrong version number"})) return mismatch("it does not use TLS, but --etcd_ca is given");
  if (Mentions(status, {"certificate verify failed"})) {
    return mismatch("its certificate has expired, or --etcd_ca does not vouch for it");
  }
  if (Mentions(status, {"is not in peer certificate", "hostname verification check failed"})) {
    return mismatch("its certificate is not for the host that --etcd names");
  }
  if (Mentions(status, {"http1.x server"})) {
    return mismatch("it does not answer in gRPC: check that --etcd names etcd's client port, and --etcd_ca");
  }
  if (Mentions(status, {"socket closed", "connection reset by peer", "broken pipe", "handshake", "read failed",
                        "write failed", "wrap failed"})) {
    return {Kind::kHangUp, absl::UnavailableError("it hangs up; if that lasts, check --etcd and the flags for TLS")};
  }
  // The cause is at the end of gRPC's long message. Newer releases append a status that says nothing.
  const std::string message(absl::StripSuffix(status.error_message(), ": OK"));
  const size_t colon = message.rfind(": ");
  return {Kind::kTransient, absl::UnavailableError(colon == std::string::npos ? message : message.substr(colon + 2))};
}

}  // namespace

EtcdFailure EtcdFailure::From(const grpc::Status& status) {
  if (Mentions(status, {"last error: "})) return OfConnection(status);
  if (Mentions(status, {"user name is empty"})) {
    return {Kind::kNeedsToken,
            absl::UnauthenticatedError("it wants a password: give --etcd_user and --etcd_password_file")};
  }
  // A change to any user or role makes signed tokens old.
  if (Mentions(status, {"invalid auth token", "revision of auth store is old", "revision in header is old"})) {
    return {Kind::kNeedsToken, absl::UnavailableError("it does not accept the token that etcd has just issued")};
  }
  if (Mentions(status, {"authentication is not enabled"})) {
    return {Kind::kAuthDisabled, absl::UnavailableError("it has just turned authentication off")};
  }
  if (Mentions(status, {"authentication failed"})) {
    return {Kind::kRefused,
            absl::UnauthenticatedError("it refuses the user or password: check --etcd_user and --etcd_password_file")};
  }
  if (Mentions(status, {"database space exceeded"})) {
    return {Kind::kRefused, absl::UnavailableError("it is out of space and has raised its NOSPACE alarm: compact and "
                                                   "defragment it, and then run etcdctl alarm disarm")};
  }
  switch (status.error_code()) {
    case grpc::StatusCode::PERMISSION_DENIED:
      return {Kind::kRefused, absl::PermissionDeniedError("it denies permission: the user of --etcd_user or "
                                                          "--etcd_cert must be able to read and write Ember's keys")};
    case grpc::StatusCode::INVALID_ARGUMENT:
      return {Kind::kRefused, absl::InvalidArgumentError("it refuses the request: " + Quoted(status.error_message()))};
    case grpc::StatusCode::UNIMPLEMENTED:
      return {Kind::kMisconfigured, absl::FailedPreconditionError("it does not serve etcd's v3 API: check --etcd")};
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return {Kind::kTransient, absl::UnavailableError("it does not answer")};
    default:
      return {Kind::kTransient, absl::UnavailableError(Quoted(status.error_message()))};
  }
}

}  // namespace emberps::server
