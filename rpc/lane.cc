#include "rpc/lane.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/transport.h"
#include "rpc/methods.h"
#include "rpc/wire.h"

namespace emberps {
namespace {

// How long a server that has refused a stream gets single calls.
constexpr std::chrono::seconds kStreamPause(10);
// Per replica and method. A burst of requests must not keep a server's streams from other clients for good.
constexpr size_t kMaxIdleStreams = 5;

std::chrono::system_clock::time_point OnWallClock(Deadline deadline) {
  return std::chrono::system_clock::now() + (deadline - Clock::now());
}

}  // namespace

// A single call, or a stream. On the wire, the first is a stream whose only request is its last.
struct Lane::Rpc {
  void Exchange() {
    const grpc::WriteOptions options =
        request.streamed ? grpc::WriteOptions() : grpc::WriteOptions().set_last_message();
    operations += 2;
    stream->Read(&received, this);
    stream->Write(ToWire(request.message), options, this);
    if (!request.streamed) Finish();
  }
  void Finish() {
    finished = true;
    ++operations;
    stream->Finish(&status, this);
  }

  Request request;
  std::list<Rpc>::iterator place;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  grpc::ByteBuffer received;
  grpc::Status status;
  // Those that gRPC has yet to report.
  int operations = 0;
  bool reused = false;
  bool timed_out = false;
  bool finished = false;
  bool abandoned = false;
};

Lane::Lane(const Connector& connector) : connector_(connector), queue_(std::make_unique<grpc::CompletionQueue>()) {}

Lane::~Lane() {
  void* tag = nullptr;
  // Needs no deadline: at the latest, gRPC's keepalive closes the connection.
  for (bool ok = false; !abandoned_.empty() && queue_->Next(&tag, &ok);) Reap(*static_cast<Rpc*>(tag));
}

void Lane::Send(Request request) {
  if (!request.streamed) return Open(std::move(request));
  std::list<Rpc>& streams = idle_[{request.replica, request.method}];
  if (streams.empty()) return Open(std::move(request));
  busy_.splice(busy_.end(), streams, std::prev(streams.end()));
  Rpc& rpc = busy_.back();
  rpc.request = std::move(request);
  rpc.reused = true;
  rpc.Exchange();
}

void Lane::Open(Request request) {
  std::erase_if(idle_, [](const auto& streams) { return streams.first.first->replaced.load(); });
  request.streamed &= Clock::now() >= request.replica->no_streams_until.load();
  Rpc& rpc = busy_.emplace_back();
  rpc.place = std::prev(busy_.end());
  connector_.Prepare(rpc.context);
  // A stream outlasts its requests, so Next keeps their deadlines.
  if (!request.streamed) rpc.context.set_deadline(OnWallClock(request.deadline));
  // The headers then leave with the first request, and StartCall reports nothing.
  rpc.context.set_initial_metadata_corked(true);
  const std::string path = absl::StrCat(kServicePath, request.method, request.streamed ? kStreamSuffix : "");
  grpc::GenericStub stub(request.replica->channel.ForCall(Clock::now()));
  rpc.stream = stub.PrepareCall(&rpc.context, path, queue_.get());
  rpc.stream->StartCall(nullptr);
  rpc.request = std::move(request);
  rpc.Exchange();
}

std::optional<Lane::Ending> Lane::Next(Deadline deadline) {
  while (true) {
    Deadline wake = deadline;
    for (const Rpc& rpc : busy_) {
      if (rpc.request.streamed && !rpc.timed_out) wake = std::min(wake, rpc.request.deadline);
    }
    void* tag = nullptr;
    bool ok = false;
    if (queue_->AsyncNext(&tag, &ok, OnWallClock(wake)) == grpc::CompletionQueue::GOT_EVENT) {
      Rpc& rpc = *static_cast<Rpc*>(tag);
      if (rpc.abandoned) {
        Reap(rpc);
        continue;
      }
      if (--rpc.operations > 0) continue;
      if (std::optional<Ending> ending = Conclude(rpc.place)) return ending;
      continue;
    }
    const Clock::time_point now = Clock::now();
    for (Rpc& rpc : busy_) {
      if (rpc.request.streamed && rpc.request.deadline <= now && !std::exchange(rpc.timed_out, true)) {
        rpc.context.TryCancel();
      }
    }
    if (now >= deadline) return std::nullopt;
  }
}

std::optional<Lane::Ending> Lane::Conclude(std::list<Rpc>::iterator rpc) {
  const bool answered = rpc->received.Valid() && rpc->status.ok();
  if (!answered && !rpc->finished) {
    rpc->Finish();
    return std::nullopt;
  }
  Request request = std::move(rpc->request);
  absl::Status status = connector_.Outcome(rpc->status, rpc->context);
  if (answered) {
    if (!FromWire(rpc->received, *request.reply)) status = absl::InternalError("its answer cannot be parsed");
  } else if (rpc->timed_out && (status.ok() || absl::IsUnavailable(status))) {
    status = absl::DeadlineExceededError("Deadline Exceeded");
  } else if (status.ok()) {
    status = absl::InternalError("it ended the call without an answer");
  }
  if (status.ok() && request.streamed && !rpc->timed_out) {
    std::list<Rpc>& streams = idle_[{request.replica, request.method}];
    streams.splice(streams.end(), busy_, rpc);
    if (streams.size() > kMaxIdleStreams) streams.pop_front();
    return Ending{request.tag, status};
  }
  const bool no_stream = request.streamed && absl::IsUnimplemented(status);
  // The connection may have broken long ago, which says nothing of the server now.
  const bool stale = rpc->reused && !rpc->timed_out && rpc->finished &&
                     !rpc->context.GetServerTrailingMetadata().contains(kRefusalTrailer);
  busy_.erase(rpc);
  if (!no_stream && !stale) return Ending{request.tag, status};
  if (no_stream) request.replica->no_streams_until = Clock::now() + kStreamPause;
  Open(std::move(request));
  return std::nullopt;
}

void Lane::Abandon(const void* tag) {
  const auto rpc = std::ranges::find(busy_, tag, [](const Rpc& busy) -> const void* { return busy.request.tag; });
  rpc->context.TryCancel();
  rpc->abandoned = true;
  abandoned_.splice(abandoned_.end(), busy_, rpc);
}

void Lane::Reap(Rpc& rpc) {
  if (--rpc.operations == 0) abandoned_.erase(rpc.place);
}

void Lane::Cancel() {
  int operations = 0;
  for (Rpc& rpc : busy_) {
    rpc.context.TryCancel();
    operations += rpc.operations;
  }
  void* tag = nullptr;
  // Needs no deadline: gRPC ends the operations of a cancelled call by itself.
  for (bool ok = false; operations > 0 && queue_->Next(&tag, &ok);) {
    if (Rpc& rpc = *static_cast<Rpc*>(tag); rpc.abandoned) {
      Reap(rpc);
    } else {
      --operations;
    }
  }
  busy_.clear();
}

}  // namespace emberps
