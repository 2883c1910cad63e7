// The server as its fuzzers call it. A whole server takes tens of milliseconds to start and stop, mostly in RocksDB. So
// every input gets a new light server, and only some get a whole one as well.
#pragma once

#include <filesystem>
#include <memory>

#include "server/service/node.h"

namespace emberps::fuzz {

enum class Build {
  // The journal, the ledger, the applier and the cache. Nothing is written back, so a change that would have to wait
  // for room is UNAVAILABLE, and it refuses to scan or save. Only one may be open at a time.
  kLight,
  // A Node.
  kWhole,
};

// For OnceIn.
inline constexpr uint64_t kInputsPerWholeServer = 1000;

// A lone server in a FreshFolder, with the smallest cache.
ServerOptions SmallServer();
// The same for a light server, in a folder that is never emptied. It adds nothing to its journal.
ServerOptions ServerInLastingFolder();
std::filesystem::path JournalFolder(const ServerOptions& options);

// A primary, or a server of a checkpoint. To destroy it without Close is like a crash.
class FuzzedServer {
 public:
  // Recovers the journal, or loads the checkpoint that the options name.
  static absl::StatusOr<std::unique_ptr<FuzzedServer>> Open(Build build, const ServerOptions& options);
  virtual ~FuzzedServer() = default;

  virtual absl::Status Write(const v1::WriteRequest& request) = 0;
  virtual absl::Status Read(const v1::ReadRequest& request, v1::ReadReply& reply) = 0;
  virtual absl::Status Scan(const v1::ScanRequest& request, v1::ScanReply& reply) = 0;
  virtual absl::Status Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply) = 0;
  virtual v1::ServerStatus Describe() = 0;
  virtual absl::Status Close() = 0;

  // Reads, pushes to and scans whatever tables it has come to hold, and closes it. Any of that may be refused.
  void UseAndClose();
};

}  // namespace emberps::fuzz
