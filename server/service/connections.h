#pragma once

#include <sys/types.h>

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "common/mutex.h"

namespace emberps::server {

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
  void ForgetClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EvictSilent() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  absl::flat_hash_map<int, ino_t> sockets_ ABSL_GUARDED_BY(mutex_);
  Counts counts_ ABSL_GUARDED_BY(mutex_);
  Deadline next_sweep_ ABSL_GUARDED_BY(mutex_);
  Deadline next_warning_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps::server
