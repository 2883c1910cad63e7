// The step with nothing around it: raw arrays over a socket, and one thread at each end.

#include <sys/socket.h>

#include <cerrno>
#include <thread>
#include <vector>

#include "common/status.h"
#include "tools/ps_peers/floor_table.h"
#include "tools/ps_peers/loopback.h"
#include "tools/ps_peers/peer.h"

namespace emberps::peers {
namespace {

template <class T>
bool Put(const FileDescriptor& socket, std::span<T> data) {
  return send(socket.get(), data.data(), data.size_bytes(), MSG_NOSIGNAL) == static_cast<ssize_t>(data.size_bytes());
}

template <class T>
bool Take(const FileDescriptor& socket, std::span<T> data) {
  return recv(socket.get(), data.data(), data.size_bytes(), MSG_WAITALL) == static_cast<ssize_t>(data.size_bytes());
}

// Pulls and pushes alternate and have one size, so they need no header. Ends when the client closes or a call fails;
// the client learns of that from the closed socket.
void Serve(const FileDescriptor socket, FloorTable table, const Workload workload) {
  std::vector<uint64_t> id_buffer(workload.batch);
  std::vector<float> row_buffer(workload.batch * workload.dim);
  const std::span ids(id_buffer);
  const std::span rows(row_buffer);
  const char applied = 1;
  while (Take(socket, ids)) {
    table.Read(ids, rows);
    if (!Put(socket, rows) || !Take(socket, ids) || !Take(socket, rows)) return;
    table.Update(ids, rows);
    if (!Put(socket, std::span(&applied, 1))) return;
  }
}

class Floor : public Peer {
 public:
  Floor(FileDescriptor client, FileDescriptor server, FloorTable table, const Workload& workload)
      : server_(Serve, std::move(server), std::move(table), workload), socket_(std::move(client)) {}

  absl::Status Pull(std::span<const uint64_t> ids, std::span<float> weights) override {
    return StatusOf(Put(socket_, ids) && Take(socket_, weights));
  }

  absl::Status Push(std::span<const uint64_t> ids, std::span<const float> gradients) override {
    char applied = 0;
    return StatusOf(Put(socket_, ids) && Put(socket_, gradients) && Take(socket_, std::span(&applied, 1)));
  }

 private:
  static absl::Status StatusOf(bool answered) {
    return answered ? absl::OkStatus() : absl::UnavailableError("the floor's server does not answer");
  }

  std::jthread server_;
  FileDescriptor socket_;  // Closed first, which ends the server.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Peer>> StartFloor(const Workload& workload) {
  EMBER_ASSIGN_OR_RETURN(FloorTable table, FloorTable::Filled(workload.rows, workload.dim));
  EMBER_ASSIGN_OR_RETURN(auto ends, LoopbackConnection());
  const timeval timeout = {.tv_sec = kCallTimeoutSeconds};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (setsockopt(ends.first.get(), SOL_SOCKET, option, &timeout, sizeof(timeout)) != 0) {
      return absl::ErrnoToStatus(errno, "cannot set the socket's timeout");
    }
  }
  return std::make_unique<Floor>(std::move(ends.first), std::move(ends.second), std::move(table), workload);
}

}  // namespace emberps::peers
