#pragma once

#include <future>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/storage/row.h"

namespace emberps::server {

// Passes rows on to a sink in their order, but on another thread, so that the sink's work overlaps the caller's. It
// holds at most two chunks of rows. If no thread can be started, the two take turns. The sink is not called after an
// error of its own. The destructor waits for the chunk in the sink, and drops the rest and any error. Not thread-safe.
class BackgroundSink {
 public:
  // With smaller chunks the kernel tends to keep both threads on one core.
  static constexpr size_t kChunkBytes = size_t{8} << 20;

  // What `sink` refers to must outlive this.
  explicit BackgroundSink(TableRowVisitor sink) : sink_(sink) {}
  BackgroundSink(const BackgroundSink&) = delete;
  BackgroundSink& operator=(const BackgroundSink&) = delete;

  // Copies the row. An error is the sink's, for an earlier row, and no call may follow it.
  absl::Status Add(uint32_t table, uint64_t hash, absl::string_view row);
  // Waits until the sink has taken every row.
  absl::Status Flush();

 private:
  struct Chunk {
    struct Entry {
      uint32_t table;
      uint64_t hash;
      size_t size;
    };
    std::vector<Entry> entries;
    std::string rows;
  };

  absl::Status HandOver();
  absl::Status Drain();

  TableRowVisitor sink_;
  Chunk filling_;
  Chunk draining_;
  // Last, since its destructor waits for the thread that uses the others.
  std::future<absl::Status> drained_;
};

}  // namespace emberps::server
