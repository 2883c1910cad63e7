#include "server/storage/store/index_writer.h"

#include "common/packed.h"
#include "common/status.h"

namespace emberps::server {
namespace {

// A page that is not in memory is read whole for each key, and the directory is always in memory.
constexpr size_t kKeysInPage = 2048;
constexpr size_t kFencesInPage = 160;
constexpr size_t kIndexBufferBytes = size_t{256} << 10;

}  // namespace

void IndexWriter::EndBlock(uint64_t bytes) {
  CHECK_LE(block_offset_ + bytes, UINT32_MAX) << "a table file is too large for its index";
  const auto end = static_cast<uint32_t>(block_offset_ + bytes);
  for (const StoreKey key : block_keys_) {
    if (TableOf(key) != page_.table) EndPage();
    if (hashes_.empty()) page_ = {.first_hash = HashOf(key), .table = TableOf(key), .block_offset = block_offset_};
    if (fences_.empty() || fences_.back().end != end) fences_.push_back({HashOf(key), end});
    hashes_.push_back(HashOf(key));
  }
  block_keys_.clear();
  block_offset_ = end;
  if (hashes_.size() >= kKeysInPage || fences_.size() >= kFencesInPage) EndPage();
}

void IndexWriter::EndPage() {
  if (hashes_.empty()) return;
  std::vector<FilterBucket> filter((hashes_.size() + FilterBucket::kKeys - 1) / FilterBucket::kKeys);
  for (const uint64_t hash : hashes_) filter[FilterBucket::Choose(hash, filter.size())].Add(hash);
  const size_t begin = buffer_.size();
  page_.last_hash = hashes_.back();
  page_.offset = static_cast<uint32_t>(written_ + begin);
  page_.buckets = static_cast<uint16_t>(filter.size());
  page_.fences = static_cast<uint16_t>(fences_.size());
  AppendPacked<FilterBucket>(buffer_, filter);
  AppendPacked<Fence>(buffer_, fences_);
  buffer_.resize(begin + page_.size_in_buckets() * sizeof(FilterBucket));
  page_.checksum = HashBytes(absl::string_view(buffer_).substr(begin));
  directory_.push_back(page_);
  hashes_.clear();
  fences_.clear();
  if (buffer_.size() >= kIndexBufferBytes) WriteBuffer();
}

void IndexWriter::WriteBuffer() {
  if (status_.ok()) status_ = file_.WriteAt(written_, {buffer_});
  written_ += buffer_.size();
  buffer_.clear();
}

absl::StatusOr<IndexLink> IndexWriter::Finish() {
  CHECK(block_keys_.empty()) << "a table file ends within a block";
  EndPage();
  const size_t begin = buffer_.size();
  AppendPacked<PageEntry>(buffer_, directory_);
  const IndexLink link{id_, directory_.size(), HashBytes(absl::string_view(buffer_).substr(begin))};
  WriteBuffer();
  EMBER_RETURN_IF_ERROR(status_);
  return link;
}

}  // namespace emberps::server
