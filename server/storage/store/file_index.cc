#include "server/storage/store/file_index.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps::server {
namespace {

absl::Status DamagedIndex(const File& file) {
  return absl::InternalError(absl::StrCat(Quoted(file.path().string()), " fails its checksum"));
}

template <class T>
std::span<char> WritableBytes(std::vector<T>& values) {
  return {reinterpret_cast<char*>(values.data()), values.size() * sizeof(T)};
}

// Which of `parts` equal parts of the range holds `hash`. Hashes are spread evenly, so that is near the truth.
size_t Interpolate(uint64_t hash, uint64_t first, uint64_t last, size_t parts) {
  const double share = static_cast<double>(hash - first) / (static_cast<double>(last - first) + 1);
  return std::min(static_cast<size_t>(share * static_cast<double>(parts)), parts - 1);
}

BlockPlace BlockOf(const PageEntry& page, const FilterBucket* bytes, uint64_t hash) {
  const auto fence = [&](size_t number) {
    Fence copy{};
    std::memcpy(&copy, reinterpret_cast<const char*>(bytes + page.buckets) + number * sizeof copy, sizeof copy);
    return copy;
  };
  size_t at = Interpolate(hash, page.first_hash, page.last_hash, page.fences);
  while (fence(at).hash > hash) --at;
  while (at + 1 < page.fences && fence(at + 1).hash <= hash) ++at;
  const uint32_t offset = at == 0 ? page.block_offset : fence(at - 1).end;
  return {offset, fence(at).end - offset, KeyOf(page.table, fence(at).hash)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileIndex>> FileIndex::Open(const std::filesystem::path& path, const IndexLink& link) {
  EMBER_ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  EMBER_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (link.pages > size / sizeof(PageEntry)) return DamagedIndex(file);
  std::vector<PageEntry> directory(link.pages);
  const std::span<char> bytes = WritableBytes(directory);
  EMBER_RETURN_IF_ERROR(file.ReadAt(size - bytes.size(), bytes));
  if (HashBytes({bytes.data(), bytes.size()}) != link.directory_checksum) return DamagedIndex(file);
  return std::unique_ptr<FileIndex>(new FileIndex(link.id, std::move(file), std::move(directory), size - bytes.size()));
}

absl::Status FileIndex::ReadPages(std::span<const PageEntry> entries, Pages& pages) const {
  if (entries.empty()) return absl::OkStatus();
  const uint32_t begin = entries.front().offset;
  pages.resize((entries.back().offset - begin) / sizeof(FilterBucket) + entries.back().size_in_buckets());
  const std::span<char> bytes = WritableBytes(pages);
  absl::Status status = file_.ReadAt(begin, bytes);
  const auto sound = [&](const PageEntry& page) {
    return HashBytes({&bytes[page.offset - begin], page.size_in_buckets() * sizeof(FilterBucket)}) == page.checksum;
  };
  if (status.ok() && !std::ranges::all_of(entries, sound)) status = DamagedIndex(file_);
  if (!status.ok()) damaged_ = true;
  return status;
}

absl::Status FileIndex::Load() {
  auto pages = std::make_shared<Pages>();
  EMBER_RETURN_IF_ERROR(ReadPages(directory_, *pages));
  const MutexLock lock(mutex_);
  pages_ = std::move(pages);
  return absl::OkStatus();
}

void FileIndex::Unload() {
  const MutexLock lock(mutex_);
  pages_ = nullptr;
}

std::shared_ptr<const FileIndex::Pages> FileIndex::pages() const {
  const MutexLock lock(mutex_);
  return pages_;
}

FileIndex::Search::Search(const FileIndex& index) : index_(index), pages_(index.pages()) {}

// A binary search of all the pages would miss the CPU's cache at each step.
const PageEntry* FileIndex::PageOf(StoreKey key) const {
  std::span<const PageEntry> pages = directory_;
  if (pages.empty() || key < pages.front().first() || key > pages.back().last()) return nullptr;
  if (pages.front().table == pages.back().table) {
    const size_t guess = Interpolate(HashOf(key), pages.front().first_hash, pages.back().last_hash, pages.size());
    const std::span<const PageEntry> near(&pages[guess - (guess > 0)], &pages[guess] + 1 + (guess + 1 < pages.size()));
    if (near.front().first() <= key && key <= near.back().last()) pages = near;
  }
  const auto page = std::ranges::partition_point(pages, [&](const PageEntry& each) { return each.last() < key; });
  return page->first() <= key ? &*page : nullptr;
}

const PageEntry* FileIndex::Search::Begin(StoreKey key) {
  const PageEntry* found = index_.PageOf(key);
  if (found == nullptr) return nullptr;
  const PageEntry& page = *found;
  if (pages_) {
    __builtin_prefetch(
        &(*pages_)[page.offset / sizeof(FilterBucket) + FilterBucket::Choose(HashOf(key), page.buckets)]);
  } else if (std::exchange(requested_, &page) != &page) {
    index_.file_.Prefetch(page.offset, page.size_in_buckets() * sizeof(FilterBucket));
  }
  return &page;
}

absl::StatusOr<std::optional<BlockPlace>> FileIndex::Search::Finish(const PageEntry& page, StoreKey key) {
  if (!pages_ && buffered_ != &page) {
    buffered_ = nullptr;
    EMBER_RETURN_IF_ERROR(index_.ReadPages({&page, 1}, buffer_));
    buffered_ = &page;
  }
  const FilterBucket* bytes = pages_ ? &(*pages_)[page.offset / sizeof(FilterBucket)] : buffer_.data();
  if (!bytes[FilterBucket::Choose(HashOf(key), page.buckets)].MayContain(HashOf(key))) return std::nullopt;
  return BlockOf(page, bytes, HashOf(key));
}

}  // namespace emberps::server
