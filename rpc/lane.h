#pragma once

#include <google/protobuf/message.h>

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "common/deadline.h"
#include "rpc/link.h"

namespace grpc {
class CompletionQueue;
}

namespace emberps {

// Sends requests side by side, each once, and receives their replies on the thread that waits for them. It keeps its
// streams open for later requests, since a new call costs more than a small request does. Not thread-safe.
class Lane {
 public:
  explicit Lane(const Connector& connector);
  // No request may be under way. It waits until gRPC has let go of the abandoned ones.
  ~Lane();

  struct Request {
    std::shared_ptr<const Link::Replica> replica;
    const char* method;
    // It goes on a stream if the server offers one. It may then be sent twice, so that must be harmless.
    bool streamed;
    std::shared_ptr<const google::protobuf::Message> message;
    google::protobuf::Message* reply;
    Deadline deadline;
    void* tag;
  };
  void Send(Request request);

  struct Ending {
    void* tag;
    // As Connector::Outcome gives it.
    absl::Status status;
  };
  // Returns the next request that ends, or nothing at `deadline`.
  std::optional<Ending> Next(Deadline deadline);

  // Ends one request that is under way, without reporting it and without waiting: gRPC holds on to a cancelled call
  // for as long as a frozen server leaves its bytes unread.
  void Abandon(const void* tag);
  // Ends every request that is under way, without reporting it.
  void Cancel();

 private:
  struct Rpc;

  void Open(Request request);
  // Goes on with a busy RPC whose operations have all ended.
  std::optional<Ending> Conclude(std::list<Rpc>::iterator rpc);
  // Counts one ended operation of an abandoned RPC.
  void Reap(Rpc& rpc);

  const Connector& connector_;
  const std::unique_ptr<grpc::CompletionQueue> queue_;
  std::list<Rpc> busy_;
  // Cancelled, with operations that gRPC has yet to report.
  std::list<Rpc> abandoned_;
  // Open streams, by replica and method. The last of each was used last.
  std::map<std::pair<std::shared_ptr<const Link::Replica>, const char*>, std::list<Rpc>> idle_;
};

}  // namespace emberps
