#include "tools/support/relay.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <deque>
#include <vector>

#include "common/deadline.h"
#include "common/status.h"
#include "common/text.h"
#include "config/addresses.h"
#include "tools/support/reserved_port.h"

namespace emberps {
namespace {

// Beyond this the sender has to wait, as on a real link.
constexpr size_t kMostQueuedBytes = size_t{64} << 20;
// How soon an idle relay notices that it has been let go or stopped.
constexpr Milliseconds kLongestSleep(10);

// Follows the HTTP/2 frames that a server sends.
class ReplyFinder {
 public:
  // Whether a frame of a reply begins in these next bytes. On a stream, only the first reply has a HEADERS frame.
  bool Find(absl::string_view bytes) {
    constexpr uint8_t kDataFrame = 0;
    constexpr uint8_t kHeadersFrame = 1;
    bool found = false;
    while (!bytes.empty()) {
      const size_t skipped = std::min(payload_left_, bytes.size());
      payload_left_ -= skipped;
      bytes.remove_prefix(skipped);
      for (; !bytes.empty() && filled_ < header_.size(); bytes.remove_prefix(1)) header_[filled_++] = bytes.front();
      if (filled_ < header_.size()) break;
      filled_ = 0;
      payload_left_ = header_[0] << 16 | header_[1] << 8 | header_[2];
      found |= header_[3] == kDataFrame || header_[3] == kHeadersFrame;
    }
    return found;
  }

 private:
  std::array<uint8_t, 9> header_{};
  size_t filled_ = 0;
  size_t payload_left_ = 0;
};

}  // namespace

class Relay::Connection {
 public:
  Connection(Relay& relay, FileDescriptor client, FileDescriptor server)
      : relay_(relay),
        client_(std::move(client)),
        server_(std::move(server)),
        flows_{Flow{relay.requests_, client_.get(), server_.get()},
               Flow{relay.replies_, server_.get(), client_.get()}} {}

  // Moves what it can, and adds what it waits for next. False once the connection has ended.
  bool Pump(std::vector<pollfd>& awaited, Deadline& wake) {
    for (Flow& flow : flows_) {
      if (relay_.cuts_ != cuts_at_start_) return false;
      if (!Receive(flow) || !Send(flow) || (flow.closed && flow.queue.empty())) return false;
      if (!flow.closed && flow.queued_bytes < kMostQueuedBytes) awaited.push_back({flow.from, POLLIN});
      if (flow.queue.empty() || flow.direction.held) continue;
      if (flow.queue.front().due <= Clock::now()) {
        awaited.push_back({flow.to, POLLOUT});
      } else {
        wake = std::min(wake, flow.queue.front().due);
      }
    }
    return true;
  }

 private:
  struct Chunk {
    Deadline due;
    std::string bytes;
  };
  struct Flow {
    Direction& direction;
    int from;
    int to;
    std::deque<Chunk> queue;
    size_t queued_bytes = 0;
    bool closed = false;
  };

  bool Receive(Flow& flow) {
    if (flow.closed || flow.queued_bytes >= kMostQueuedBytes) return true;
    std::array<char, 256 << 10> buffer;
    const ssize_t count = recv(flow.from, buffer.data(), buffer.size(), MSG_DONTWAIT);
    flow.closed = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
    if (count <= 0) return true;
    flow.direction.bytes += count;
    flow.queued_bytes += count;
    flow.queue.push_back({Clock::now() + relay_.delay_.load(), std::string(buffer.data(), count)});
    return !(flow.from == server_.get() && finder_.Find(flow.queue.back().bytes) && relay_.TakeLoss());
  }

  static bool Send(Flow& flow) {
    while (!flow.queue.empty() && !flow.direction.held && flow.queue.front().due <= Clock::now()) {
      std::string& bytes = flow.queue.front().bytes;
      const ssize_t count = send(flow.to, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count < 0) return errno == EAGAIN || errno == EINTR;
      flow.queued_bytes -= count;
      if (bytes.erase(0, count).empty()) flow.queue.pop_front();
    }
    return true;
  }

  Relay& relay_;
  const uint64_t cuts_at_start_ = relay_.cuts_;
  const FileDescriptor client_;
  const FileDescriptor server_;
  std::array<Flow, 2> flows_;
  ReplyFinder finder_;
};

absl::StatusOr<std::unique_ptr<Relay>> Relay::Start(const std::string& server) {
  EMBER_ASSIGN_OR_RETURN(const Address parsed, ParseAddress(server));
  sockaddr_in target{.sin_family = AF_INET, .sin_port = htons(parsed.port)};
  if (inet_pton(AF_INET, parsed.host.c_str(), &target.sin_addr) != 1 ||
      ntohl(target.sin_addr.s_addr) >> 24 != IN_LOOPBACKNET) {
    return absl::InvalidArgumentError("a relay needs a server at 127.x.y.z, not " + Quoted(server));
  }
  EMBER_ASSIGN_OR_RETURN(ReservedPort port, ReservedPort::Take());
  if (listen(port.socket.get(), SOMAXCONN) != 0) return absl::ErrnoToStatus(errno, "a relay cannot listen");
  std::string address = port.address();
  return std::unique_ptr<Relay>(new Relay(std::move(port.socket), std::move(address), target));
}

Relay::Relay(FileDescriptor listener, std::string address, sockaddr_in server)
    : listener_(std::move(listener)),
      address_(std::move(address)),
      server_(server),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Relay::~Relay() = default;

void Relay::Run(const std::stop_token& stop) {
  std::list<Connection> connections;
  while (!stop.stop_requested()) {
    Accept(connections);
    std::vector<pollfd> awaited = {{listener_.get(), POLLIN}};
    Deadline wake = Clock::now() + kLongestSleep;
    connections.remove_if([&](Connection& connection) { return !connection.Pump(awaited, wake); });
    const timespec timeout{.tv_nsec = std::max<int64_t>(0, std::chrono::nanoseconds(wake - Clock::now()).count())};
    ppoll(awaited.data(), awaited.size(), &timeout, nullptr);
  }
}

void Relay::Accept(std::list<Connection>& connections) {
  FileDescriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!client.valid()) return;
  FileDescriptor server(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  // A refusal shows at the first read, which ends the client's connection too.
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&server_), sizeof server_) != 0 && errno != EINPROGRESS) {
    return;
  }
  const int on = 1;
  for (const int end : {client.get(), server.get()}) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  connections.emplace_back(*this, std::move(client), std::move(server));
}

bool Relay::TakeLoss() {
  int left = replies_to_lose_;
  while (left > 0 && !replies_to_lose_.compare_exchange_weak(left, left - 1)) {
  }
  if (left > 0) ++replies_lost_;
  return left > 0;
}

}  // namespace emberps
