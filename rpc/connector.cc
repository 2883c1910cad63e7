#include "rpc/connector.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/refusal.h"
#include "common/status.h"
#include "common/transport.h"
#include "config/access_options.h"
#include "config/credentials.h"

namespace emberps {
namespace {

// A server's own message may quote a user's text, which must not be taken for gRPC's.
bool IsFailedConnection(const grpc::Status& status, const grpc::ClientContext& context) {
  return status.error_code() == grpc::StatusCode::UNAVAILABLE &&
         !context.GetServerTrailingMetadata().contains(kRefusalTrailer) &&
         absl::StrContains(status.error_message(), "last error: ");
}

// The cause at the end of gRPC's long message for a failed connection. Newer releases append a status that says
// nothing.
absl::string_view ShortCause(absl::string_view message) {
  absl::ConsumeSuffix(&message, ": OK");
  const size_t colon = message.rfind(": ");
  return colon == absl::string_view::npos ? message : message.substr(colon + 2);
}

bool IsBusyTransport(const grpc::Status& status, const grpc::ClientContext& context) {
  return status.error_code() == grpc::StatusCode::RESOURCE_EXHAUSTED &&
         !context.GetServerTrailingMetadata().contains(kLimitTrailer) &&
         !absl::StrContains(status.error_message(), "larger than max");
}

// What is wrong, if a connection failed in a way that waiting will not mend. gRPC tells this only in words,
// whose place in the message differs between releases. BoringSSL writes OpenSSL's words in capitals with underscores.
std::optional<absl::string_view> TlsMismatch(absl::string_view message) {
  const std::string text = absl::StrReplaceAll(absl::AsciiStrToLower(message), {{"_", " "}});
  constexpr std::array<std::pair<const char*, const char*>, 5> kMeanings = {{
      {"wrong version number", "it does not use TLS, but EMBERPS_TLS_CA is set"},
      {"http1.x server", "it wants TLS: set EMBERPS_TLS_CA"},
      {"certificate verify failed", "its certificate has expired, or EMBERPS_TLS_CA does not vouch for it"},
      {"is not in peer certificate", "its certificate is not for this host name"},
      {"hostname verification check failed", "its certificate is not for this host name"},
  }};
  for (const auto& [words, meaning] : kMeanings) {
    if (absl::StrContains(text, words)) return meaning;
  }
  return std::nullopt;
}

bool IsHangUp(absl::string_view message) {
  return std::ranges::any_of(std::array{"Socket closed", "Connection reset by peer", "Broken pipe"},
                             [&](const char* words) { return absl::StrContains(message, words); });
}

// What a server of release 0.1.0 means by a code. It uses the same codes for other causes, such as NOT_FOUND for a
// missing checkpoint, so a caller acts only on the reasons that its RPC can have.
v1::Refusal::Reason InferReason(const grpc::Status& status, const grpc::ClientContext& context) {
  switch (status.error_code()) {
    case grpc::StatusCode::DATA_LOSS:
      return v1::Refusal::HISTORY_LOST;
    case grpc::StatusCode::OUT_OF_RANGE:
      return v1::Refusal::JOURNAL_TRIMMED;
    case grpc::StatusCode::NOT_FOUND:
      return v1::Refusal::NO_SUCH_TABLE;
    default:
      return context.GetServerTrailingMetadata().contains(kLimitTrailer) ? v1::Refusal::OVER_LIMIT
                                                                         : v1::Refusal::UNSPECIFIED;
  }
}

v1::Refusal::Reason ReceivedReason(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto trailer = trailers.find(kRefusalTrailer);
  if (trailer == trailers.end()) return InferReason(status, context);
  v1::Refusal refusal;
  const bool known = refusal.ParseFromArray(trailer->second.data(), static_cast<int>(trailer->second.size())) &&
                     v1::Refusal::Reason_IsValid(refusal.reason());
  return known ? refusal.reason() : v1::Refusal::UNSPECIFIED;
}

}  // namespace

struct Connector::State {
  TlsFiles tls;
  // Empty without a token.
  std::string authorization;
};

absl::StatusOr<Connector> Connector::From(const Environment& environment) { return ForPeers(environment, {}); }

absl::StatusOr<Connector> Connector::ForPeers(const Environment& environment, const AccessOptions& access) {
  SkipDeadlockDetection();
  const auto file = [&](const char* name) { return NamedFile{name, environment.Get(name).value_or("")}; };
  auto state = std::make_shared<State>();
  EMBER_ASSIGN_OR_RETURN(state->tls,
                         ReadTlsFiles(file("EMBERPS_TLS_CA"), file("EMBERPS_TLS_CERT"), file("EMBERPS_TLS_KEY")));
  const TlsFiles& own = access.tls;
  if (state->tls.ca.empty() && !own.cert.empty()) state->tls.ca = own.ca.empty() ? own.cert : own.ca;
  if (state->tls.cert.empty() && !own.ca.empty()) {
    state->tls.cert = own.cert;
    state->tls.key = own.key;
  }
  if (state->tls.ca.empty() && !state->tls.cert.empty()) {
    return absl::InvalidArgumentError("EMBERPS_TLS_CERT needs EMBERPS_TLS_CA, to check the servers with");
  }
  EMBER_ASSIGN_OR_RETURN(std::string token, ReadToken(file("EMBERPS_TOKEN_FILE")));
  if (token.empty()) token = access.token;
  if (!token.empty()) state->authorization = kTokenPrefix + token;
  return Connector(std::move(state));
}

std::shared_ptr<grpc::Channel> Connector::Open(const std::string& address) const {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : ClientChannelSettings()) arguments.SetInt(name, value);
  const TlsFiles& tls = state_->tls;
  const auto credentials =
      tls.ca.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({.pem_root_certs = tls.ca, .pem_private_key = tls.key, .pem_cert_chain = tls.cert});
  // The scheme keeps a host named "unix" from being read as one.
  return grpc::CreateCustomChannel("dns:///" + address, credentials, arguments);
}

void Connector::Prepare(grpc::ClientContext& context) const {
  if (!state_->authorization.empty()) context.AddMetadata(kTokenKey, state_->authorization);
}

absl::Status Connector::Outcome(const grpc::Status& status, const grpc::ClientContext& context) const {
  if (status.ok()) return absl::OkStatus();
  const std::string message = status.error_message();
  if (IsFailedConnection(status, context)) {
    if (const auto mismatch = TlsMismatch(message)) return absl::UnauthenticatedError(*mismatch);
    // A server refuses a client's certificate by hanging up, but so does one that is full or is being killed.
    if (!state_->tls.ca.empty() && IsHangUp(message)) {
      return absl::UnavailableError(
          state_->tls.cert.empty() ? "it hangs up; if it has --tls_ca, set EMBERPS_TLS_CERT and EMBERPS_TLS_KEY"
                                   : "it hangs up; if it has --tls_ca, check that it vouches for EMBERPS_TLS_CERT");
    }
    return absl::UnavailableError(ShortCause(message));
  }
  if (IsBusyTransport(status, context)) return absl::UnavailableError("it is busy: gRPC is out of buffers or threads");
  if (const auto reason = ReceivedReason(status, context); reason != v1::Refusal::UNSPECIFIED) {
    return Refuse(reason, message);
  }
  // A server that is stopping cancels its calls.
  const bool cancelled = status.error_code() == grpc::StatusCode::CANCELLED;
  return {cancelled ? absl::StatusCode::kUnavailable : static_cast<absl::StatusCode>(status.error_code()), message};
}

}  // namespace emberps
