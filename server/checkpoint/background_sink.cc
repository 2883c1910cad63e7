#include "server/checkpoint/background_sink.h"

#include "common/status.h"

namespace emberps::server {

absl::Status BackgroundSink::Add(uint32_t table, uint64_t hash, absl::string_view row) {
  filling_.entries.push_back({table, hash, row.size()});
  filling_.rows.append(row.data(), row.size());
  const size_t bytes = filling_.rows.size() + filling_.entries.size() * sizeof(Chunk::Entry);
  return bytes < kChunkBytes ? absl::OkStatus() : HandOver();
}

absl::Status BackgroundSink::Flush() {
  EMBER_RETURN_IF_ERROR(HandOver());
  return drained_.get();
}

absl::Status BackgroundSink::HandOver() {
  // Needs no deadline: the caller would otherwise be in the sink itself.
  if (drained_.valid()) EMBER_RETURN_IF_ERROR(drained_.get());
  std::swap(filling_, draining_);
  drained_ = std::async(std::launch::async | std::launch::deferred, &BackgroundSink::Drain, this);
  return absl::OkStatus();
}

absl::Status BackgroundSink::Drain() {
  const char* row = draining_.rows.data();
  for (const Chunk::Entry& entry : draining_.entries) {
    EMBER_RETURN_IF_ERROR(sink_(entry.table, entry.hash, {row, entry.size}));
    row += entry.size;
  }
  draining_.entries.clear();
  draining_.rows.clear();
  return absl::OkStatus();
}

}  // namespace emberps::server
