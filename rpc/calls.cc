#include "rpc/calls.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <list>

#include "common/random_id.h"

namespace emberps {
namespace {

using google::protobuf::Message;

// How often a wait looks for a reason to end early.
constexpr Milliseconds kCheckPeriod(100);
// A server that is silent for longer than this is worth telling the user about.
constexpr Milliseconds kLongSilence(5000);

std::chrono::system_clock::time_point OnWallClock(Deadline deadline) {
  return std::chrono::system_clock::now() + (deadline - Clock::now());
}

absl::Status Stopped() { return absl::CancelledError("the call was stopped"); }

}  // namespace

class Calls::Driver {
 public:
  Driver(RpcClient& client, const RetryPolicy& policy, std::stop_token stop)
      : client_(client),
        policy_(policy),
        stop_(std::move(stop)),
        open_(client.size()),
        error_(stop_.stop_requested() ? Stopped() : client.CheckBeforeCalls()) {}

  ~Driver() {
    for (Call& call : calls_) {
      if (call.context) call.context->TryCancel();
    }
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
    for (const Call& call : calls_) client_.link(call.server).CloseNumber(call.number);
  }

  const absl::Status& error() const { return error_; }

  void Add(size_t server, const char* method, std::unique_ptr<Exchange> exchange) {
    while (error_.ok() && open_[server] >= policy_.window) Advance();
    if (!error_.ok()) return;
    ++open_[server];
    const RetrySchedule retries(policy_, client_.link(server).replicas().size(), Clock::now());
    Call& call = calls_.emplace_back(server, method, std::move(exchange), retries);
    if (call.exchange->id != nullptr) call.number = client_.link(server).OpenNumber();
    Send(call);
  }

  absl::Status Finish() {
    while (error_.ok() && !calls_.empty()) Advance();
    return error_;
  }

 private:
  struct Call {
    Call(size_t to, const char* name, std::unique_ptr<Exchange> messages, RetrySchedule schedule)
        : server(to), method(name), exchange(std::move(messages)), retries(std::move(schedule)) {}

    const size_t server;
    const char* const method;
    const std::unique_ptr<Exchange> exchange;
    RetrySchedule retries;
    // Zero unless the request is numbered.
    uint64_t number = 0;
    size_t replica = 0;
    // When the try in flight was sent, or when the next is due.
    Clock::time_point at;
    Link::View sent_under;
    grpc::Status status;
    // Null between tries.
    std::unique_ptr<grpc::ClientContext> context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<Message>> reader;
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
    call.context = std::make_unique<grpc::ClientContext>();
    client_.connector().Prepare(*call.context);
    call.context->set_deadline(OnWallClock(call.retries.TryDeadline(call.at)));
    call.replica = link.replica();
    call.reader = grpc::TemplatedGenericStub<Message, Message>(link.replicas()[call.replica].channel)
                      .PrepareUnaryCall(call.context.get(), absl::StrCat("/emberps.v1.ParameterServer/", call.method),
                                        *exchange.request_message, &queue_);
    call.reader->StartCall();
    call.reader->Finish(exchange.reply_message, &call.status, &call);
  }

  // Handles the next answer, or whatever has fallen due.
  void Advance() {
    Deadline wake = next_check_;
    for (const Call& call : calls_) {
      if (!call.context) wake = std::min(wake, call.at);
    }
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, OnWallClock(wake)) == grpc::CompletionQueue::GOT_EVENT) {
      Call& call = *static_cast<Call*>(tag);
      const absl::Status outcome = client_.connector().Outcome(call.status, *call.context);
      call.reader.reset();
      call.context.reset();
      error_ = outcome.ok() || call.exchange->on_failure ? Complete(call, outcome) : PlanRetry(call, outcome);
    }
    const Clock::time_point now = Clock::now();
    if (now < wake || !error_.ok()) return;
    for (Call& call : calls_) {
      if (!call.context && call.at <= now) Send(call);
      if (call.context && now - call.at > kLongSilence) client_.OnLongWait(call.server, "no answer yet");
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
  grpc::CompletionQueue queue_;
  std::list<Call> calls_;
  // The number of unfinished calls per server.
  std::vector<size_t> open_;
  Deadline next_check_ = Clock::now() + kCheckPeriod;
  absl::Status error_;
};

Calls::Calls(RpcClient& client, const RetryPolicy& policy, std::stop_token stop)
    : driver_(std::make_unique<Driver>(client, policy, std::move(stop))) {}

Calls::~Calls() = default;

void Calls::Add(size_t server, const char* method, std::unique_ptr<Exchange> exchange) {
  driver_->Add(server, method, std::move(exchange));
}

bool Calls::failed() const { return !driver_->error().ok(); }

absl::Status Calls::Finish() { return driver_->Finish(); }

}  // namespace emberps
