#include "server/etcd/etcd_endpoints.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <list>
#include <memory>
#include <optional>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/transport.h"
#include "server/etcd/tls_probe.h"

namespace emberps::server {
namespace {

// The least time between two attempts at one endpoint.
constexpr Milliseconds kRetryPause{50};
// How often a waiting call looks at its stop token.
constexpr Milliseconds kStopPeriod{20};

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
  // etcd sends GOAWAY for pings that come within 5 seconds of each other, or while no call is open. The shared
  // keepalive does neither, but gRPC's probes of the bandwidth do both.
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : ClientChannelSettings()) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  return grpc::CreateCustomChannel("dns:///" + address, credentials, arguments);
}

gpr_timespec SpanUntil(Deadline deadline) {
  return gpr_time_from_millis(std::chrono::ceil<Milliseconds>(deadline - Clock::now()).count(), GPR_TIMESPAN);
}

// The open attempts of one call. Those that are left are cancelled with it.
class Attempts {
 public:
  struct Attempt {
    size_t endpoint = 0;
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer response;
    grpc::Status status;
  };
  struct Result {
    size_t endpoint;
    grpc::Status status;
    std::string response;
  };

  Attempts(const EtcdEndpoints::Request& request, Deadline deadline) : request_(request), deadline_(deadline) {}
  ~Attempts() {
    for (Attempt& attempt : open_) attempt.context.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) {
    }
  }

  void Start(size_t endpoint, std::shared_ptr<grpc::Channel> channel) {
    Attempt& attempt = open_.emplace_back();
    attempt.endpoint = endpoint;
    attempt.context.set_deadline(SpanUntil(deadline_));
    // A member without a leader then fails at once.
    attempt.context.AddMetadata("hasleader", "true");
    if (!request_.token.empty()) attempt.context.AddMetadata("token", request_.token);
    const grpc::Slice message(request_.message);
    attempt.reader = grpc::GenericStub(std::move(channel))
                         .PrepareUnaryCall(&attempt.context, request_.path, grpc::ByteBuffer(&message, 1), &queue_);
    attempt.reader->StartCall();
    attempt.reader->Finish(&attempt.response, &attempt.status, &attempt);
  }

  // The next attempt to end, if one does by `until`.
  std::optional<Result> Next(Deadline until) {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, SpanUntil(until)) != grpc::CompletionQueue::GOT_EVENT) return std::nullopt;
    const auto attempt = std::ranges::find(open_, tag, [](Attempt& open) -> void* { return &open; });
    Result result{attempt->endpoint, attempt->status};
    grpc::Slice bytes;
    if (result.status.ok()) result.status = attempt->response.DumpToSingleSlice(&bytes);
    result.response.assign(bytes.begin(), bytes.end());
    open_.erase(attempt);
    return result;
  }

 private:
  const EtcdEndpoints::Request& request_;
  const Deadline deadline_;
  grpc::CompletionQueue queue_;
  std::list<Attempt> open_;
};

}  // namespace

EtcdEndpoints::EtcdEndpoints(const std::vector<std::string>& addresses, const TlsFiles& tls)
    : addresses_(addresses), tls_(tls) {
  const auto credentials =
      tls.ca.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({.pem_root_certs = tls.ca, .pem_private_key = tls.key, .pem_cert_chain = tls.cert});
  for (const std::string& address : addresses) {
    channels_.emplace_back([address, credentials] { return OpenChannel(address, credentials); });
  }
}

EtcdEndpoints::Outcome EtcdEndpoints::Call(const Request& request, Deadline deadline, const std::stop_token& stop) {
  using Kind = EtcdFailure::Kind;
  const size_t count = addresses_.size();
  std::vector<EtcdFailure> failures(count, {Kind::kTransient, absl::UnavailableError("it does not answer")});
  std::vector<Deadline> paused_until(count);
  std::vector<bool> probed(count);
  Attempts attempts(request, deadline);
  size_t next = preferred_;
  Deadline hedge_at = Clock::now();
  for (Deadline now = hedge_at; now < deadline; now = Clock::now()) {
    if (stop.stop_requested())
      return EtcdFailure{Kind::kRefused, absl::UnavailableError("the call to etcd is stopped")};
    if (now >= std::max(hedge_at, paused_until[next])) {
      attempts.Start(next, channels_[next].ForCall(now));
      paused_until[next] = now + kRetryPause;
      hedge_at = now + request.hedge_after;
      next = (next + 1) % count;
    }
    std::optional<Attempts::Result> result =
        attempts.Next(std::min({std::max(hedge_at, paused_until[next]), now + kStopPeriod, deadline}));
    if (!result) continue;
    const size_t endpoint = result->endpoint;
    if (result->status.ok()) {
      preferred_ = endpoint;
      return std::move(result->response);
    }
    // The call is over, and an earlier failure says more.
    if (result->status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED) continue;

    EtcdFailure failure = EtcdFailure::From(result->status);
    if (failure.kind == Kind::kHangUp) {
      // A probe holds the call up, so the other endpoints have had their turn before it.
      if (failures[endpoint].kind == Kind::kMisconfigured) {
        failure = failures[endpoint];
      } else if (failures[endpoint].kind == Kind::kHangUp && !probed[endpoint]) {
        probed[endpoint] = true;
        const absl::Status mismatch = ProbeTlsMismatch(result->status.error_message(), tls_);
        if (!mismatch.ok()) failure = {Kind::kMisconfigured, mismatch};
      }
    }
    if (!failure.IsRetryable() && failure.kind != Kind::kMisconfigured) {
      preferred_ = endpoint;
      return EtcdFailure{failure.kind, WithContext(failure.status, "etcd at " + addresses_[endpoint])};
    }
    failures[endpoint] = std::move(failure);
    if (std::ranges::none_of(failures, &EtcdFailure::IsRetryable)) break;
    if ((endpoint + 1) % count == next) hedge_at = now;
  }
  // With many silent endpoints, the next call goes on where this one ends.
  preferred_ = next;
  return Summarize(failures);
}

EtcdFailure EtcdEndpoints::Summarize(const std::vector<EtcdFailure>& failures) const {
  std::vector<std::string> causes;
  for (size_t i = 0; i < failures.size(); ++i) {
    causes.push_back(absl::StrCat("etcd at ", addresses_[i], ": ", failures[i].status.message()));
  }
  // Trying again may help as long as it may at one endpoint.
  const auto retryable = std::ranges::find_if(failures, &EtcdFailure::IsRetryable);
  const EtcdFailure& chosen = retryable != failures.end() ? *retryable : failures.front();
  return {chosen.kind, absl::Status(chosen.status.code(), absl::StrJoin(causes, "; "))};
}

}  // namespace emberps::server
