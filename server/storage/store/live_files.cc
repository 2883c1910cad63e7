#include "server/storage/store/live_files.h"

#include <fcntl.h>
#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/sst_file_reader.h>

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "common/status.h"
#include "common/text.h"
#include "server/storage/store/fallback_filters.h"
#include "server/storage/store/rocksdb_releases.h"
#include "server/storage/store/store_env.h"

namespace emberps::server {

std::optional<FileDamage> TableFile::damage() const {
  const MutexLock lock(mutex_);
  return damage_ && Clock::now() < damage_->until ? damage_ : std::nullopt;
}

bool TableFile::AddDamage(const FileDamage& damage) {
  const MutexLock lock(mutex_);
  if (!damage_ || Clock::now() >= damage_->until) {
    damage_ = damage;
    return true;
  }
  damage_->tables.insert(damage.tables.begin(), damage.tables.end());
  damage_->until = std::max(damage_->until, damage.until);
  return false;
}

void TableFile::ForgetDamage() {
  const MutexLock lock(mutex_);
  damage_.reset();
}

std::vector<FileShape> Layout::Shapes() const {
  std::vector<FileShape> shapes;
  for (const std::vector<Entry>& run : runs) {
    for (const auto& [shape, file] : run) {
      shapes.push_back(shape);
      shapes.back().damaged = file->damage().has_value();
      if (file->direct()) continue;
      shapes.back().access = file->deletes_tables ? FileShape::Access::kDeletesTables : FileShape::Access::kNoIndex;
    }
  }
  return shapes;
}

LiveFiles::LiveFiles(rocksdb::DB& db, rocksdb::ColumnFamilyHandle& rows, rocksdb::Cache& block_cache,
                     FallbackFilters& filters, IndexFolder& indexes, uint64_t least_slice_bytes, size_t budget_bytes)
    : db_(db),
      rows_(rows),
      block_cache_(block_cache),
      filters_(filters),
      indexes_(indexes),
      least_slice_bytes_(least_slice_bytes),
      budget_bytes_(budget_bytes) {
  Refresh();
  written_bytes_ = 0;
}

std::shared_ptr<const Layout> LiveFiles::layout() const {
  const MutexLock lock(mutex_);
  return layout_;
}

void LiveFiles::SetBudget(size_t bytes) {
  if (budget_bytes_.exchange(bytes) != bytes) task_.Request();
}

uint64_t LiveFiles::index_file_bytes() const {
  uint64_t bytes = 0;
  for (const std::shared_ptr<const Layout> now = layout(); const std::vector<Layout::Entry>& run : now->runs) {
    for (const Layout::Entry& entry : run) bytes += entry.file->index_bytes();
  }
  return bytes;
}

struct LiveFiles::NewFile {
  const rocksdb::SstFileMetaData* listed;
  TableFile* file;
};

absl::Status LiveFiles::OpenFile(const rocksdb::TableProperties& properties, TableFile& file) const {
  file.deletes_tables = properties.num_range_deletions > 0;
  file.link = IndexFolder::LinkOf(properties);
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<FileIndex> index, indexes_.OpenIndex(file.link));
  if (index == nullptr) return absl::OkStatus();
  EMBER_ASSIGN_OR_RETURN(file.blocks, File::Open(file.path, O_RDONLY));
  file.blocks->ExpectRandomReads();
  file.index = std::move(index);
  return absl::OkStatus();
}

absl::Status LiveFiles::OpenFileAlone(TableFile& file) const {
  rocksdb::SstFileReader reader(db_.GetOptions(&rows_));
  EMBER_RETURN_IF_ERROR(FromRocksDb(reader.Open(file.path)));
  return OpenFile(*reader.GetTableProperties(), file);
}

void LiveFiles::OpenFiles(std::span<const NewFile> files) {
  std::vector<rocksdb::Range> ranges;
  for (const NewFile& each : files) ranges.emplace_back(each.listed->smallestkey, each.listed->smallestkey);
  rocksdb::TablePropertiesCollection properties;
  // It stops at the first file that fails. Those that it leaves out are read one by one, which costs more.
  db_.GetPropertiesOfTablesInRange(&rows_, ranges.data(), ranges.size(), &properties).PermitUncheckedError();
  for (const auto& [listed, file] : files) {
    const std::string& path = file->path;
    const auto found = properties.find(path);
    const absl::Status status = found == properties.end() ? OpenFileAlone(*file) : OpenFile(*found->second, *file);
    // A merge may have removed the file since it was listed, and the merge's own Refresh follows.
    if (!status.ok() && Exists(path)) {
      LOG(ERROR) << Quoted(path) << " is read without its index until it is rewritten: " << status.message();
      ++open_failures_;
    }
    written_bytes_ += listed->size + file->index_bytes();
  }
}

void LiveFiles::Refresh() {
  const MutexLock refresh(refresh_mutex_);
  absl::flat_hash_map<uint64_t, std::shared_ptr<TableFile>> before;
  for (const std::shared_ptr<const Layout> old = layout(); const std::vector<Layout::Entry>& run : old->runs) {
    for (const auto& [shape, file] : run) before[shape.number] = file;
  }
  rocksdb::ColumnFamilyMetaData listed;
  db_.GetColumnFamilyMetaData(&rows_, &listed);
  auto next = std::make_shared<Layout>();
  std::vector<NewFile> added;
  for (const rocksdb::LevelMetaData& level : listed.levels) {
    for (const rocksdb::SstFileMetaData& file : level.files) {
      // The files of level 0 may overlap, and are listed from the newest.
      if (level.level == 0 || &file == level.files.data()) next->runs.emplace_back();
      auto known = before.extract(file.file_number);
      std::shared_ptr<TableFile> opened =
          known ? std::move(known.mapped()) : std::make_shared<TableFile>(file.db_path + file.name);
      if (!known) added.push_back({&file, opened.get()});
      const FileShape shape{file.file_number, level.level, EncodedKey::Decode(file.smallestkey),
                            EncodedKey::Decode(file.largestkey), file.size};
      next->runs.back().push_back({shape, std::move(opened)});
    }
  }
  OpenFiles(added);
  const std::vector<FileShape> shapes = next->Shapes();
  next->slices = Slices(shapes, least_slice_bytes_);
  filters_.wanted = std::ranges::count(shapes, FileShape::Access::kNoIndex, &FileShape::access) > 0;

  const MutexLock lock(mutex_);
  layout_ = std::move(next);
  for (auto& [number, file] : before) retired_.push_back(std::move(file));
  task_.Request();
}

BackgroundTask::Pause LiveFiles::Maintain() {
  const bool closed = CloseRetiredFiles();
  const bool fitted = FitIndexes();
  const absl::Status swept = indexes_.Sweep([this] {
    absl::flat_hash_set<uint64_t> ids;
    for (const std::shared_ptr<const Layout> now = layout(); const std::vector<Layout::Entry>& run : now->runs) {
      for (const Layout::Entry& entry : run) {
        if (entry.file->index) ids.insert(entry.file->index->id());
      }
    }
    return ids;
  });
  LOG_IF(WARNING, !swept.ok()) << swept.message();
  // A failed merge or batch leaves indexes behind without a change to the files.
  return Milliseconds(!fitted ? 0 : closed ? 5000 : 20);
}

bool LiveFiles::CloseRetiredFiles() {
  std::vector<std::shared_ptr<TableFile>> unused;
  const MutexLock lock(mutex_);
  for (std::shared_ptr<TableFile>& file : retired_) {
    if (file.use_count() == 1) unused.push_back(std::move(file));
  }
  std::erase(retired_, nullptr);
  return retired_.empty();
}

bool LiveFiles::FitIndexes() {
  // RocksDB's own indexes and filters are about a fiftieth of a file. Its scans need a little in any case.
  constexpr size_t kLeastBlockCache = size_t{4} << 20;
  constexpr size_t kMostBlockCache = size_t{96} << 20;
  constexpr size_t kBytesAtOnce = size_t{32} << 20;
  const std::shared_ptr<const Layout> now = layout();
  std::vector<FileIndex*> newest_first;
  size_t block_cache = kLeastBlockCache;
  size_t used = 0;
  for (const std::vector<Layout::Entry>& run : now->runs) {
    for (const auto& [shape, file] : run) {
      if (file->index) used += file->index->directory_bytes();
      if (file->direct()) newest_first.push_back(file->index.get());
      if (!file->direct() || filters_.wanted) block_cache = std::min(block_cache + shape.bytes / 50, kMostBlockCache);
    }
  }
  block_cache_.SetCapacity(block_cache);
  used += block_cache;

  // The newest runs are the smallest, and every read probes them.
  size_t wanted = used;
  std::vector<FileIndex*> to_load;
  for (FileIndex* index : newest_first) {
    wanted += index->page_bytes();
    if (used + index->page_bytes() > budget_bytes_) {
      index->Unload();
      continue;
    }
    used += index->page_bytes();
    if (!index->loaded()) to_load.push_back(index);
  }
  wanted_bytes_ = wanted;
  size_t loaded = 0;
  for (FileIndex* index : to_load) {
    if (loaded >= kBytesAtOnce) return false;
    loaded += index->page_bytes();
    const absl::Status status = index->Load();
    LOG_IF(ERROR, !status.ok()) << "a table file is read without its index until it is rewritten: " << status.message();
  }
  used_bytes_ = used;
  return true;
}

}  // namespace emberps::server
