// Redis as the store: binary keys and rows, in pipelined MGET and MSET commands.

#include <hiredis/hiredis.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "absl/strings/match.h"
#include "common/deadline.h"
#include "common/status.h"
#include "tools/ps_bench/id_source.h"
#include "tools/ps_peers/adagrad.h"
#include "tools/ps_peers/key_value_peer.h"
#include "tools/ps_peers/stop_signals.h"
#include "tools/ps_peers/temporary_folder.h"
#include "tools/support/child_process.h"
#include "tools/support/reserved_port.h"

namespace emberps::peers {
namespace {

// Small enough that the server works on one command while the client writes the next.
constexpr size_t kKeysInCommand = 256;

using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

class Redis : public KeyValuePeer {
 public:
  explicit Redis(size_t dim) : KeyValuePeer(dim) {}

  absl::Status Start() {
    // Empty, so that the server finds no dump to load.
    EMBER_RETURN_IF_ERROR(folder_.Create());
    EMBER_ASSIGN_OR_RETURN(const ReservedPort port, ReservedPort::Take());
    EMBER_ASSIGN_OR_RETURN(
        server_, ChildProcess::Start(
                     {.command = {"redis-server", "--bind", "127.0.0.1", "--port", absl::StrCat(port.number), "--dir",
                                  folder_.path(), "--logfile", "log", "--save", "", "--appendonly", "no",
                                  "--latency-tracking", "no", "--slowlog-log-slower-than", "-1", "--disable-thp", "no"},
                      // Huge pages harm Redis only when it forks to save.
                      .environment = {{"MALLOC_CONF", "thp:always"}},
                      .stdout_fd = STDERR_FILENO}));
    EMBER_RETURN_IF_ERROR(Connect(port.number));
    return CheckServerIsOurs();
  }

  absl::Status Fill(uint64_t rows) {
    constexpr size_t kBatch = 16 * kKeysInCommand;
    const std::vector<float> values(kBatch * row_floats(), kInitialValue);
    std::vector<uint64_t> ids;
    for (uint64_t row = 0; row < rows;) {
      EMBER_RETURN_IF_ERROR(CheckNotStopped());
      for (ids.clear(); ids.size() < kBatch && row < rows; ++row) ids.push_back(IdSource::IdOf(row));
      EMBER_RETURN_IF_ERROR(Set(ids, values));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Connect(uint16_t port) {
    const timeval timeout = {.tv_sec = kCallTimeoutSeconds};
    for (const auto start = Clock::now(); SecondsSince(start) < kCallTimeoutSeconds;) {
      if (const auto end = server_->Poll()) return absl::UnavailableError("redis-server " + end->ToString());
      context_.reset(redisConnectWithTimeout("127.0.0.1", port, timeout));
      if (context_ != nullptr && context_->err == 0) return Check(redisSetTimeout(context_.get(), timeout));
      std::this_thread::sleep_for(Milliseconds(10));
    }
    return absl::DeadlineExceededError("redis-server does not listen");
  }

  // Another program may have taken the port first, and must not be written to.
  absl::Status CheckServerIsOurs() {
    EMBER_RETURN_IF_ERROR(Check(redisAppendCommand(context_.get(), "INFO server")));
    EMBER_ASSIGN_OR_RETURN(const Reply info, Receive(REDIS_REPLY_STRING));
    if (absl::StrContains(info->str, absl::StrCat("process_id:", server_->pid(), "\r"))) return absl::OkStatus();
    return absl::UnavailableError("another Redis took the port");
  }

  absl::Status Get(std::span<const uint64_t> ids, std::span<float> rows) override {
    EMBER_RETURN_IF_ERROR(Send("MGET", ids, {}));
    for (size_t first = 0; first < ids.size(); first += kKeysInCommand) {
      EMBER_ASSIGN_OR_RETURN(const Reply reply, Receive(REDIS_REPLY_ARRAY));
      if (reply->elements != std::min(kKeysInCommand, ids.size() - first)) return absl::InternalError("a short MGET");
      for (size_t i = 0; i < reply->elements; ++i) {
        if (reply->element[i]->len != row_bytes()) return absl::DataLossError("Redis lacks a row");
        std::memcpy(&rows[(first + i) * row_floats()], reply->element[i]->str, row_bytes());
      }
    }
    return absl::OkStatus();
  }

  absl::Status Set(std::span<const uint64_t> ids, std::span<const float> rows) override {
    EMBER_RETURN_IF_ERROR(Send("MSET", ids, rows));
    for (size_t first = 0; first < ids.size(); first += kKeysInCommand) {
      EMBER_RETURN_IF_ERROR(Receive(REDIS_REPLY_STATUS).status());
    }
    return absl::OkStatus();
  }

  // Writes one command for every kKeysInCommand ids, each id followed by its row if there are any.
  absl::Status Send(const char* verb, std::span<const uint64_t> ids, std::span<const float> rows) {
    std::vector<const char*> words;
    std::vector<size_t> lengths;
    for (size_t first = 0; first < ids.size(); first += kKeysInCommand) {
      words = {verb};
      lengths = {std::strlen(verb)};
      for (size_t i = first; i < std::min(first + kKeysInCommand, ids.size()); ++i) {
        words.push_back(reinterpret_cast<const char*>(&ids[i]));
        lengths.push_back(sizeof(uint64_t));
        if (rows.empty()) continue;
        words.push_back(reinterpret_cast<const char*>(&rows[i * row_floats()]));
        lengths.push_back(row_bytes());
      }
      EMBER_RETURN_IF_ERROR(Check(redisAppendCommandArgv(context_.get(), words.size(), words.data(), lengths.data())));
      for (int done = 0; done == 0;) EMBER_RETURN_IF_ERROR(Check(redisBufferWrite(context_.get(), &done)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Reply> Receive(int type) {
    void* received = nullptr;
    EMBER_RETURN_IF_ERROR(Check(redisGetReply(context_.get(), &received)));
    Reply reply(static_cast<redisReply*>(received), &freeReplyObject);
    if (reply->type == type) return reply;
    return absl::InternalError(absl::StrCat("Redis: ", reply->type == REDIS_REPLY_ERROR ? reply->str : "an odd reply"));
  }

  absl::Status Check(int result) const {
    return result == REDIS_OK ? absl::OkStatus() : absl::UnavailableError(std::string("Redis: ") + context_->errstr);
  }

  TemporaryFolder folder_;
  std::unique_ptr<ChildProcess> server_;
  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, &redisFree};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Peer>> StartRedis(const Workload& workload) {
  auto redis = std::make_unique<Redis>(workload.dim);
  EMBER_RETURN_IF_ERROR(redis->Start());
  EMBER_RETURN_IF_ERROR(redis->Fill(workload.rows));
  return redis;
}

}  // namespace emberps::peers
