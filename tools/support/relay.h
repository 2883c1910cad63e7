#pragma once

#include <netinet/in.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace emberps {

// A TCP relay on loopback in front of one gRPC server, which makes the network between them slow or lossy. It outlasts
// restarts of the server. Thread-safe; a setting governs all that is sent after the call.
class Relay {
 public:
  // `server` is 127.x.y.z:PORT.
  static absl::StatusOr<std::unique_ptr<Relay>> Start(const std::string& server);
  ~Relay();

  // What clients connect to.
  const std::string& address() const { return address_; }

  // Of each direction, so a round trip takes twice as long.
  void SetDelay(std::chrono::microseconds delay) { delay_ = delay; }

  // Held traffic waits in the relay, and goes on when it is let go.
  void HoldRequests(bool hold) { requests_.held = hold; }
  void HoldReplies(bool hold) { replies_.held = hold; }

  // The next `count` times that the server begins a reply, its connection is cut instead. That loses the replies to the
  // connection's other calls too.
  void LoseReplies(int count) { replies_to_lose_ = count; }
  int replies_lost() const { return replies_lost_; }

  // Ends every connection, and discards what it holds or delays.
  void CutConnections() { ++cuts_; }

  // Taken in from the clients and from the server, including what is held.
  uint64_t request_bytes() const { return requests_.bytes; }
  uint64_t reply_bytes() const { return replies_.bytes; }

 private:
  struct Direction {
    std::atomic<bool> held = false;
    std::atomic<uint64_t> bytes = 0;
  };
  class Connection;

  Relay(FileDescriptor listener, std::string address, sockaddr_in server);

  void Run(const std::stop_token& stop);
  void Accept(std::list<Connection>& connections);
  bool TakeLoss();

  const FileDescriptor listener_;
  const std::string address_;
  const sockaddr_in server_;
  std::atomic<std::chrono::microseconds> delay_{};
  Direction requests_;
  Direction replies_;
  std::atomic<int> replies_to_lose_ = 0;
  std::atomic<int> replies_lost_ = 0;
  std::atomic<uint64_t> cuts_ = 0;
  std::jthread thread_;
};

}  // namespace emberps
