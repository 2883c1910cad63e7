#include "worker/rpc/calls.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <list>

#include "common/random_id.h"

namespace emberps {
namespace {

using google::protobuf::Message;

constexpr Milliseconds kFirstBackoff(5);
constexpr Milliseconds kLongestBackoff(200);
// How long a server may be unavailable, or silent, before the user hears of it.
constexpr Milliseconds kReportUnavailableAfter(1000);
constexpr Milliseconds kReportSilenceAfter(5000);

std::chrono::system_clock::time_point OnWallClock(Deadline deadline) {
  return std::chrono::system_clock::now() + (deadline - Clock::now());
}

}  // namespace

class Calls::Driver {
 public:
  Driver(Cluster& cluster, const Patience& patience)
      : cluster_(cluster), patience_(patience), open_(cluster.size()), error_(cluster.health().status()) {}

  ~Driver() {
    for (Call& call : calls_) {
      if (call.context) call.context->TryCancel();
    }
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
    for (const Call& call : calls_) cluster_.link(call.server).CloseNumber(call.number);
  }

  const absl::Status& error() const { return error_; }

  void Add(size_t server, const char* method, std::unique_ptr<Exchange> exchange) {
    while (error_.ok() && open_[server] >= patience_.window) Advance();
    if (!error_.ok()) return;
    ++open_[server];
    Call& call = calls_.emplace_back();
    call.server = server;
    call.method = method;
    call.exchange = std::move(exchange);
    if (call.exchange->id != nullptr) call.number = cluster_.link(server).OpenNumber();
    Send(call);
  }

  absl::Status Finish() {
    while (error_.ok() && !calls_.empty()) Advance();
    return error_;
  }

 private:
  struct Call {
    size_t server = 0;
    const char* method = nullptr;
    std::unique_ptr<Exchange> exchange;
    uint64_t number = 0;
    size_t replica = 0;
    size_t failed_tries = 0;
    int64_t retries_used = 0;
    Clock::time_point first_sent = Clock::now();
    std::optional<Clock::time_point> unavailable_since;
    std::string last_cause;
    Milliseconds backoff = kFirstBackoff;
    // When the try in flight was sent, or when the next is due.
    Clock::time_point at;
    Link::View sent_under;
    grpc::Status status;
    // Null between tries.
    std::unique_ptr<grpc::ClientContext> context;
    std::unique_ptr<grpc::ClientAsyncResponseReader<Message>> reader;
  };

  void Send(Call& call) {
    Link& link = cluster_.link(call.server);
    Exchange& exchange = *call.exchange;
    call.at = Clock::now();
    if (exchange.id != nullptr) {
      const std::optional<v1::RequestId> id = link.IdOf(call.number);
      if (!id) {
        // The oldest open request has a deadline, so this ends.
        call.at += kLongestBackoff;
        return;
      }
      *exchange.id = *id;
    }
    call.sent_under = link.view();
    if (exchange.seen != nullptr && !patience_.repairing) *exchange.seen = call.sent_under.seen;
    call.context = std::make_unique<grpc::ClientContext>();
    cluster_.connector().Prepare(*call.context);
    const Deadline deadline = (patience_.retries > 0 ? call.at : call.first_sent) + patience_.deadline;
    // A frozen replica must leave time for the others.
    const auto replicas = static_cast<int64_t>(link.replicas().size());
    call.context->set_deadline(
        OnWallClock(std::min(deadline, call.at + Clock::duration(patience_.deadline) / replicas)));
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
      const absl::Status outcome = cluster_.connector().Outcome(call.status, *call.context);
      call.reader.reset();
      call.context.reset();
      error_ = call.status.ok() || patience_.best_effort ? Complete(call) : PlanRetry(call, outcome);
    }
    const Clock::time_point now = Clock::now();
    if (now < wake || !error_.ok()) return;
    for (Call& call : calls_) {
      if (!call.context && call.at <= now) Send(call);
      if (call.context && now - call.at > kReportSilenceAfter)
        cluster_.link(call.server).ReportWaiting("no answer yet");
    }
    if (now >= next_check_) {
      next_check_ = now + Health::kCheckPeriod;
      error_ = cluster_.health().Check();
    }
  }

  absl::Status Complete(Call& call) {
    Link& link = cluster_.link(call.server);
    if (call.exchange->position) link.Acknowledged(call.sent_under, call.exchange->position());
    const absl::Status handled = call.status.ok() ? call.exchange->OnReply() : absl::OkStatus();
    if (call.number != 0) link.CloseNumber(call.number);
    --open_[call.server];
    calls_.remove_if([&](const Call& other) { return &other == &call; });
    return handled.ok() ? handled : WithContext(handled, "server " + link.address());
  }

  absl::Status PlanRetry(Call& call, const absl::Status& outcome) {
    Link& link = cluster_.link(call.server);
    const Clock::time_point now = Clock::now();
    const auto give_up = [&](absl::StatusCode code, const std::string& cause) {
      return absl::Status(code, absl::StrCat("server ", link.replicas()[call.replica].address, ": ", cause));
    };
    const bool has_replicas = link.replicas().size() > 1;
    const absl::StatusCode code =
        has_replicas && absl::IsDeadlineExceeded(outcome) ? absl::StatusCode::kUnavailable : outcome.code();
    const std::string cause(outcome.message());
    call.at = now;
    if (++call.failed_tries % link.replicas().size() == 0) {
      // At random, so that clients that were turned away together do not come back together.
      const Clock::duration backoff = std::exchange(call.backoff, std::min(call.backoff * 2, kLongestBackoff));
      call.at += backoff / 2 + backoff * static_cast<int>(RandomId() % 64) / 128;
    }
    switch (code) {
      case absl::StatusCode::kDataLoss:
        return cluster_.OnDataLoss(call.server, call.sent_under, cause);
      case absl::StatusCode::kUnavailable: {
        link.MoveOn(call.replica);
        const Clock::time_point since = call.unavailable_since.value_or(patience_.retries > 0 ? now : call.first_sent);
        call.unavailable_since = since;
        if (now - since > kReportUnavailableAfter) link.ReportWaiting(cause);
        call.last_cause = cause;
        if (call.at < since + patience_.deadline) return absl::OkStatus();
        return give_up(absl::StatusCode::kDeadlineExceeded,
                       absl::StrCat("unavailable for ", patience_.deadline.count(), " ms: ", cause));
      }
      case absl::StatusCode::kDeadlineExceeded:
      case absl::StatusCode::kInternal:
      case absl::StatusCode::kUnknown:
        call.unavailable_since.reset();
        if (call.retries_used++ < patience_.retries) return absl::OkStatus();
        if (code != absl::StatusCode::kDeadlineExceeded) return give_up(code, cause);
        return give_up(code,
                       absl::StrCat("no answer within ", patience_.deadline.count(), " ms",
                                    patience_.retries > 0 ? absl::StrCat(", in ", call.retries_used, " tries") : "",
                                    call.last_cause.empty() ? "" : "; before that: ", call.last_cause));
      default:
        return give_up(code, cause);
    }
  }

  Cluster& cluster_;
  const Patience patience_;
  grpc::CompletionQueue queue_;
  std::list<Call> calls_;
  // By server.
  std::vector<size_t> open_;
  Deadline next_check_ = Clock::now() + Health::kCheckPeriod;
  absl::Status error_;
};

Calls::Calls(Cluster& cluster, const Patience& patience) : driver_(std::make_unique<Driver>(cluster, patience)) {}

Calls::~Calls() = default;

void Calls::Add(size_t server, const char* method, std::unique_ptr<Exchange> exchange) {
  driver_->Add(server, method, std::move(exchange));
}

bool Calls::failed() const { return !driver_->error().ok(); }

absl::Status Calls::Finish() { return driver_->Finish(); }

}  // namespace emberps
