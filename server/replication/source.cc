#include "server/replication/source.h"

#include <set>

#include "common/refusal.h"
#include "common/table_spec.h"
#include "config/addresses.h"
#include "rpc/calls.h"
#include "rpc/discovery.h"
#include "server/storage/row.h"

namespace emberps::server {
namespace {

constexpr Milliseconds kDiscoveryWait(500);
constexpr Milliseconds kTryTimeout(10'000);
constexpr RetryPolicy kCopyRetries{.deadline = std::chrono::minutes(10), .try_timeout = kTryTimeout};

absl::Status CheckPoint(const v1::RecoveryPoint& point) {
  if (point.epochs().empty() || point.sequence() > kHighestSequence) {
    return absl::InternalError("its answer names no history");
  }
  std::set<uint32_t> key_prefixes;
  for (const v1::StoredTable& table : point.tables()) {
    EMBER_RETURN_IF_ERROR(ValidateSpec(table.spec()));
    if (!v1::ValueType_IsValid(table.serving_type())) return absl::InternalError("a table has an unknown type");
    if (!key_prefixes.insert(table.key_prefix()).second) return absl::InternalError("two tables have the same keys");
  }
  return absl::OkStatus();
}

}  // namespace

Source::Source(Directory directory, Shard heir)
    : connector_(directory.connector),
      shard_(directory.only.value()),
      kind_(Kind::kRescaled),
      range_(shard_.range().Within(heir.range())),
      client_(std::make_shared<RpcClient>(std::move(directory))),
      discovered_(true) {}

void Source::Sign(v1::FollowRequest& request) const {
  request.set_standby(kind_ == Kind::kOwnPrimary);
  if (kind_ != Kind::kRescaled) return;
  request.mutable_range()->set_first_hash(range_.first);
  request.mutable_range()->set_last_hash(range_.last);
}

absl::StatusOr<std::shared_ptr<RpcClient>> Source::Client(const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  if (discovered_) return client_;
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> listed, ResolveServers({address_}, Environment({})));
  if (client_ == nullptr) client_ = std::make_shared<RpcClient>(std::vector{listed.front()}, connector_);
  if (kind_ == Kind::kOwnPrimary) return client_;
  const auto check = [&] {
    return stop.stop_requested() ? absl::CancelledError("the server is stopping") : absl::OkStatus();
  };
  absl::StatusOr<Directory> found = Discover(listed, connector_, {{.deadline = kDiscoveryWait}, shard_, check});
  // A call to a lone address then says more exactly what is wrong.
  if (absl::IsDeadlineExceeded(found.status()) && listed.size() == 1) return client_;
  EMBER_RETURN_IF_ERROR(found.status());
  if (!found->map && listed.size() > 1) {
    return absl::InvalidArgumentError("--follow takes several addresses only of a cluster under etcd");
  }
  if (found->map) client_ = std::make_shared<RpcClient>(*std::move(found));
  discovered_ = true;
  return client_;
}

absl::StatusOr<v1::FollowReply> Source::Check(const RpcClient& client, absl::StatusOr<v1::FollowReply> reply) {
  const bool is_standby = ReasonOf(reply.status()) == v1::Refusal::NOT_PRIMARY;
  if (!client.routed() && kind_ == Kind::kFollowed && (IsRetryable(reply.status()) || is_standby)) {
    // It may come back under etcd, or has.
    const MutexLock lock(mutex_);
    discovered_ = false;
    if (is_standby) return absl::UnavailableError(reply.status().message());
  }
  if (!reply.ok()) return reply;
  if (const Shard actual{reply->shard(), reply->num_shards()}; actual != shard_) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is shard ", actual.ToString(), ", but this server is shard ", shard_.ToString()));
  }
  return reply;
}

absl::StatusOr<v1::FollowReply> Source::Try(v1::FollowRequest request, const std::stop_token& stop) {
  Sign(request);
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<RpcClient> client, Client(stop));
  return Check(*client, TryOne(*client, 0, kFollow, request, kTryTimeout, stop));
}

absl::StatusOr<v1::FollowReply> Source::Call(v1::FollowRequest request, const std::stop_token& stop) {
  Sign(request);
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<RpcClient> client, Client(stop));
  return Check(*client, CallOne(*client, 0, kFollow, request, kCopyRetries, stop));
}

absl::StatusOr<v1::FollowReply> Source::Begin(uint64_t as_of, const std::stop_token& stop) {
  v1::FollowRequest request;
  request.mutable_begin()->set_as_of(as_of);
  while (true) {
    // A follower or a standby starts over after a failure, but a failed import cancels its rescale.
    EMBER_ASSIGN_OR_RETURN(v1::FollowReply reply, kind_ == Kind::kRescaled ? Call(request, stop) : Try(request, stop));
    request.mutable_begin()->set_as_of(reply.as_of());
    if (!reply.has_point()) continue;
    EMBER_RETURN_IF_ERROR(CheckPoint(reply.point()));
    return reply;
  }
}

}  // namespace emberps::server
