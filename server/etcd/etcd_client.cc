#include "server/etcd/etcd_client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/status.h"
#include "etcd.pb.h"
#include "server/etcd/etcd_endpoints.h"

namespace emberps::server {
namespace {

// It outlasts an election at etcd's default settings, which begins within 2 seconds.
constexpr Milliseconds kCallTimeout{3000};
// etcd hashes a password slowly on purpose, and goes on with that after the caller has given up.
constexpr Milliseconds kLoginTimeout(10'000);
// A token under which no call has been answered for this long is replaced.
constexpr Milliseconds kLongestTokenSilence(5000);
constexpr Milliseconds kHedgeAfter{250};
constexpr Milliseconds kHedgeLoginAfter{700};

constexpr const char* kRangePath = "/etcdserverpb.KV/Range";
constexpr const char* kTxnPath = "/etcdserverpb.KV/Txn";
constexpr const char* kAuthenticatePath = "/etcdserverpb.Auth/Authenticate";

absl::Status Malformed() { return absl::UnavailableError("etcd sent a malformed response"); }

template <class Response>
absl::StatusOr<Response> ResponseOf(const EtcdEndpoints::Outcome& outcome) {
  if (const auto* failure = std::get_if<EtcdFailure>(&outcome)) return failure->status;
  Response response;
  if (!response.ParseFromString(std::get<std::string>(outcome))) return Malformed();
  return response;
}

bool FailedAs(const EtcdEndpoints::Outcome& outcome, EtcdFailure::Kind kind) {
  const auto* failure = std::get_if<EtcdFailure>(&outcome);
  return failure != nullptr && failure->kind == kind;
}

std::optional<std::string> OnlyValue(const etcd::RangeResponse& range) {
  return range.kvs().empty() ? std::nullopt : std::optional(range.kvs(0).value());
}

// The range of the keys that begin with `prefix`.
etcd::RangeRequest PrefixRange(const std::string& prefix) {
  const std::string unbounded(1, '\0');
  std::string end = prefix.substr(0, prefix.find_last_not_of('\xFF') + 1);
  if (!end.empty()) end.back() = static_cast<char>(end.back() + 1);
  etcd::RangeRequest range;
  range.set_key(prefix.empty() ? unbounded : prefix);
  range.set_range_end(end.empty() ? unbounded : end);
  return range;
}

}  // namespace

// Makes calls as the user, and logs in whenever etcd asks for that.
class EtcdClient::Session {
 public:
  explicit Session(EtcdOptions options) : options_(std::move(options)), endpoints_(options_.endpoints, options_.tls) {}

  template <class Response>
  absl::StatusOr<Response> Call(const char* path, const google::protobuf::MessageLite& message,
                                const std::stop_token& stop) {
    const auto send = [&] {
      const Deadline deadline = Clock::now() + kCallTimeout;
      return endpoints_.Call({path, message.SerializeAsString(), token_.value_or(""), kHedgeAfter}, deadline, stop);
    };
    if (options_.user.empty()) return ResponseOf<Response>(send());
    if (token_) {
      const EtcdEndpoints::Outcome outcome = send();
      // A token names a place in etcd's log. An etcd that has lost its data waits for that place, and does not refuse.
      // But a login is costly for etcd, so one that is merely slow must not get another for every call.
      if (!FailedAs(outcome, EtcdFailure::Kind::kTransient)) worked_at_ = Clock::now();
      if (Clock::now() - worked_at_ > kLongestTokenSilence) token_.reset();
      if (!FailedAs(outcome, EtcdFailure::Kind::kNeedsToken)) return ResponseOf<Response>(outcome);
    }
    EMBER_RETURN_IF_ERROR(LogIn(Clock::now() + kLoginTimeout, stop));
    worked_at_ = Clock::now();
    const EtcdEndpoints::Outcome outcome = send();
    if (FailedAs(outcome, EtcdFailure::Kind::kNeedsToken) && token_ == "") {
      return absl::UnavailableError("etcd has just turned authentication on");
    }
    return ResponseOf<Response>(outcome);
  }

 private:
  absl::Status LogIn(Deadline deadline, const std::stop_token& stop) {
    token_.reset();
    etcd::AuthenticateRequest request;
    request.set_name(options_.user);
    request.set_password(options_.password);
    const EtcdEndpoints::Outcome outcome =
        endpoints_.Call({kAuthenticatePath, request.SerializeAsString(), "", kHedgeLoginAfter}, deadline, stop);
    // So the servers can get their password before etcd begins to ask for it.
    if (FailedAs(outcome, EtcdFailure::Kind::kAuthDisabled)) {
      token_ = "";
      return absl::OkStatus();
    }
    EMBER_ASSIGN_OR_RETURN(const auto response, ResponseOf<etcd::AuthenticateResponse>(outcome));
    // gRPC aborts on other characters in metadata.
    if (!std::ranges::all_of(response.token(), absl::ascii_isprint)) return Malformed();
    token_ = response.token();
    return absl::OkStatus();
  }

  const EtcdOptions options_;
  EtcdEndpoints endpoints_;
  // Nothing until a login, and empty while etcd has authentication off.
  std::optional<std::string> token_;
  Clock::time_point worked_at_;
};

EtcdClient::EtcdClient(EtcdOptions options) : session_(std::make_unique<Session>(std::move(options))) {}

EtcdClient::~EtcdClient() = default;

absl::StatusOr<std::optional<std::string>> EtcdClient::Get(const std::string& key, const std::stop_token& stop) {
  etcd::RangeRequest request;
  request.set_key(key);
  EMBER_ASSIGN_OR_RETURN(const auto range, session_->Call<etcd::RangeResponse>(kRangePath, request, stop));
  return OnlyValue(range);
}

absl::StatusOr<std::map<std::string, std::string>> EtcdClient::List(const std::string& prefix,
                                                                    const std::stop_token& stop) {
  EMBER_ASSIGN_OR_RETURN(const auto range, session_->Call<etcd::RangeResponse>(kRangePath, PrefixRange(prefix), stop));
  std::map<std::string, std::string> values;
  for (const etcd::KeyValue& entry : range.kvs()) values.emplace(entry.key(), entry.value());
  return values;
}

absl::StatusOr<std::optional<std::string>> EtcdClient::Swap(const std::string& key,
                                                            const std::optional<std::string>& expected,
                                                            const std::string& value, const std::stop_token& stop) {
  etcd::TxnRequest request;
  etcd::Compare& compare = *request.add_compare();
  compare.set_key(key);
  if (expected) {
    compare.set_target(etcd::Compare::VALUE);
    compare.set_value(*expected);
  } else {
    compare.set_target(etcd::Compare::CREATE);
    compare.set_create_revision(0);
  }
  etcd::PutRequest& put = *request.add_success()->mutable_put();
  put.set_key(key);
  put.set_value(value);
  // A transaction that may write goes through etcd's log, so this read is not stale.
  request.add_failure()->mutable_range()->set_key(key);

  EMBER_ASSIGN_OR_RETURN(const auto response, session_->Call<etcd::TxnResponse>(kTxnPath, request, stop));
  if (response.succeeded()) return std::optional(value);
  if (response.responses_size() != 1 || !response.responses(0).has_range()) return Malformed();
  return OnlyValue(response.responses(0).range());
}

}  // namespace emberps::server
