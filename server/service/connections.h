#pragma once

#include <sys/types.h>

#include <cstdint>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "common/deadline.h"

namespace emberps {

// Keeps the number of a server's connections within the limit. gRPC owns the sockets and closes them without a word,
// so each is remembered by its descriptor and its inode. Thread-safe.
class Connections {
 public:
  // The limit is kMaxConnections, or half the files that the process may open.
  Connections();

  // Whether a new socket may stay. At the limit, those that have long been silent are shut down to make room for it:
  // their clients connect again when they have something to say.
  bool Admit(int socket);

  struct Counts {
    uint64_t open = 0;
    uint64_t limit = 0;
    uint64_t evicted = 0;
    uint64_t refused = 0;
  };
  Counts counts();

 private:
  void ForgetClosed();
  void EvictSilent();

  std::mutex mutex_;
  absl::flat_hash_map<int, ino_t> sockets_;
  Counts counts_;
  Deadline next_sweep_;
  Deadline next_warning_;
};

}  // namespace emberps
