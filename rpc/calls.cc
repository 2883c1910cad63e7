#include "rpc/calls.h"

#include <algorithm>
#include <list>

#include "common/random_id.h"
#include "rpc/lane.h"

namespace emberps {
namespace {

// How often a wait looks for a reason to end early.
constexpr Milliseconds kCheckPeriod(100);
// A server that is silent for longer than this is worth telling the user about.
constexpr Milliseconds kLongSilence(5000);

absl::Status Stopped() { return absl::CancelledError("the call was stopped"); }

}  // namespace

class Calls::Driver {
 public:
  Driver(RpcClient& client, const RetryPolicy& policy, std::stop_token stop)
      : client_(client),
        policy_(policy),
        stop_(std::move(stop)),
        lane_(client.TakeLane()),
        open_(client.size()),
        error_(stop_.stop_requested() ? Stopped() : client.CheckBeforeCalls()) {}

  ~Driver() {
    lane_->Cancel();
    client_.ReturnLane(std::move(lane_));
    for (const Call& call : calls_) client_.link(call.server).CloseNumber(call.number);
  }

  const absl::Status& error() const { return error_; }

  void Add(size_t server, const char* method, bool streamed, std::unique_ptr<Exchange> exchange) {
    while (error_.ok() && open_[server] >= policy_.window) Advance(Deadline::max());
    if (!error_.ok()) return;
    ++open_[server];
    const RetrySchedule retries(policy_, client_.link(server).replicas().size(), Clock::now());
    Call& call = calls_.emplace_back(server, method, streamed, std::move(exchange), retries);
    if (call.exchange->id != nullptr) call.number = client_.link(server).OpenNumber();
    Send(call);
  }

  bool Await(Deadline deadline) {
    while (error_.ok() && !calls_.empty()) {
      if (Clock::now() >= deadline) return false;
      Advance(deadline);
    }
    return true;
  }

 private:
  struct Call {
    Call(size_t to, const char* name, bool on_stream, std::unique_ptr<Exchange> messages, RetrySchedule schedule)
        : server(to), method(name), streamed(on_stream), exchange(std::move(messages)), retries(std::move(schedule)) {}

    const size_t server;
    const char* const method;
    const bool streamed;
    const std::unique_ptr<Exchange> exchange;
    RetrySchedule retries;
    // Zero unless the request is numbered.
    uint64_t number = 0;
    size_t replica = 0;
    // When the try in flight was sent, or when the next is due.
    Clock::time_point at;
    Link::View sent_under;
    // False between tries.
    bool in_flight = false;
  };

  void Send(Call& call) {
    Link& link = client_.link(call.server);
    Exchange& exchange = *call.exchange;
    call.at = Clock::now();
    if (exchange.id != nullptr) {
      const std::optional<v1::RequestId> id = link.IdOf(call.number);
      if (!id) {
        // The oldest open request has a deadline, so this ends.
        call.at += RetrySchedule::kLongestBackoff;
        return;
      }
      *exchange.id = *id;
    }
    call.sent_under = link.view();
    if (exchange.seen != nullptr && !policy_.repairing) *exchange.seen = call.sent_under.seen;
    const Deadline deadline = call.retries.TryDeadline(call.at);
    const int64_t timeout_ms = std::chrono::ceil<Milliseconds>(deadline - call.at).count();
    exchange.SetTimeout(std::clamp<int64_t>(timeout_ms, 1, UINT32_MAX));
    call.replica = link.replica();
    call.in_flight = true;
    lane_->Send({&link.replicas()[call.replica], call.method, call.streamed, exchange.request_message,
                 exchange.reply_message, deadline, &call});
  }

  // Handles the next answer, or whatever has fallen due before `deadline`.
  void Advance(Deadline deadline) {
    Deadline wake = std::min(next_check_, deadline);
    for (const Call& call : calls_) {
      if (!call.in_flight) wake = std::min(wake, call.at);
    }
    if (const std::optional<Lane::Ending> ending = lane_->Next(wake)) {
      Call& call = *static_cast<Call*>(ending->tag);
      const absl::Status& outcome = ending->status;
      call.in_flight = false;
      error_ = outcome.ok() || call.exchange->on_failure ? Complete(call, outcome) : PlanRetry(call, outcome);
    }
    const Clock::time_point now = Clock::now();
    if (now < wake || now >= deadline || !error_.ok()) return;
    for (Call& call : calls_) {
      if (!call.in_flight && call.at <= now) Send(call);
      if (call.in_flight && now - call.at > kLongSilence) client_.OnLongWait(call.server, "no answer yet");
    }
    if (now >= next_check_) {
      next_check_ = now + kCheckPeriod;
      error_ = stop_.stop_requested() ? Stopped() : client_.CheckWhileWaiting();
    }
  }

  absl::Status Complete(Call& call, const absl::Status& outcome) {
    Link& link = client_.link(call.server);
    if (call.exchange->position) link.Acknowledged(call.sent_under, call.exchange->position());
    if (!outcome.ok()) call.exchange->on_failure(outcome);
    const absl::Status handled = outcome.ok() ? call.exchange->OnReply() : absl::OkStatus();
    if (call.number != 0) link.CloseNumber(call.number);
    --open_[call.server];
    calls_.remove_if([&](const Call& other) { return &other == &call; });
    return handled.ok() ? handled : WithContext(handled, "server " + link.address());
  }

  // Returns OK if the call will be sent again.
  absl::Status PlanRetry(Call& call, const absl::Status& failure) {
    const RetrySchedule::Decision decision = call.retries.OnFailure(failure, Clock::now(), RandomId());
    call.at = decision.retry_at;
    if (decision.next_replica) client_.link(call.server).FailOver(call.replica);
    if (decision.long_outage) client_.OnLongWait(call.server, failure.message());
    if (decision.error.ok()) return absl::OkStatus();
    return client_.OnGiveUp({call.server, call.replica, call.sent_under, policy_}, decision.error);
  }

  RpcClient& client_;
  const RetryPolicy policy_;
  const std::stop_token stop_;
  std::unique_ptr<Lane> lane_;
  std::list<Call> calls_;
  // The number of unfinished calls per server.
  std::vector<size_t> open_;
  Deadline next_check_ = Clock::now() + kCheckPeriod;
  absl::Status error_;
};

Calls::Calls(RpcClient& client, const RetryPolicy& policy, std::stop_token stop)
    : driver_(std::make_unique<Driver>(client, policy, std::move(stop))) {}

Calls::~Calls() = default;

void Calls::Add(size_t server, const char* method, bool streamed, std::unique_ptr<Exchange> exchange) {
  driver_->Add(server, method, streamed, std::move(exchange));
}

bool Calls::failed() const { return !driver_->error().ok(); }

absl::Status Calls::Finish() {
  driver_->Await(Deadline::max());
  return driver_->error();
}

bool Calls::Await(Deadline deadline) { return driver_->Await(deadline); }

}  // namespace emberps
