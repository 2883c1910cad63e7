// RocksDB as the store, inside this process: no network and no durability, in the memory that an Ember server may use.

#include <endian.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/memtablerep.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <thread>

#include "common/deadline.h"
#include "common/status.h"
#include "server/storage/store/rocksdb_releases.h"
#include "tools/ps_bench/id_source.h"
#include "tools/ps_peers/adagrad.h"
#include "tools/ps_peers/key_value_peer.h"
#include "tools/ps_peers/stop_signals.h"
#include "tools/ps_peers/temporary_folder.h"

namespace emberps::peers {
namespace {

// What an Ember server may use beyond its cache.
constexpr uint64_t kAllowanceMb = 400;

absl::Status Check(const rocksdb::Status& status) {
  return status.ok() ? absl::OkStatus() : absl::InternalError("RocksDB: " + status.ToString());
}

rocksdb::Slice Bytes(const void* data, size_t size) { return {static_cast<const char*>(data), size}; }

// Every row read is then written, so hot rows live in the memtables, and the two of them get most of the memory. What
// they leave is for indexes, filters and compaction. mmap reads would count as resident memory.
rocksdb::Options TunedOptions(uint64_t memory_bytes, size_t row_bytes) {
  rocksdb::BlockBasedTableOptions table;
  table.block_size = 1024;
  // A block's other rows are seldom wanted, and the one that is moves to the memtable.
  table.no_block_cache = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.data_block_index_type = rocksdb::BlockBasedTableOptions::kDataBlockBinaryAndHash;
  table.checksum = rocksdb::kXXH3;

  rocksdb::Options options;
  options.create_if_missing = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.optimize_filters_for_hits = true;
  options.write_buffer_size = memory_bytes / 3;
  options.max_write_buffer_number = 2;
  options.max_bytes_for_level_base = options.write_buffer_size * options.level0_file_num_compaction_trigger;
  options.level_compaction_dynamic_level_bytes = true;
  options.avoid_flush_during_shutdown = true;
  // A hot row then takes one entry, however often it is written.
  options.inplace_update_support = true;
  options.allow_concurrent_memtable_write = false;
  // A hash table on the whole key, in place of the skip list.
  options.prefix_extractor.reset(rocksdb::NewFixedPrefixTransform(sizeof(uint64_t)));
  options.memtable_factory.reset(rocksdb::NewHashLinkListRepFactory(options.write_buffer_size / row_bytes));
  return options;
}

// Keys are big-endian, so that they sort as the ids do.
class RocksDb : public KeyValuePeer {
 public:
  explicit RocksDb(size_t dim) : KeyValuePeer(dim) {}

  absl::Status Open(uint64_t memory_bytes) {
    EMBER_RETURN_IF_ERROR(folder_.Create());
    return Check(server::OpenDb(
        db_, [&](auto* db) { return rocksdb::DB::Open(TunedOptions(memory_bytes, row_bytes()), folder_.path(), db); }));
  }

  // One file for each range of ids. They do not overlap, so all go to the last level and need no compaction.
  absl::Status Fill(uint64_t rows) {
    const uint64_t files = std::bit_ceil(rows * row_bytes() >> 28);
    const int bits = std::countr_zero(files);
    std::vector<uint64_t> ids;
    for (uint64_t file = 0; file < files; ++file) {
      EMBER_RETURN_IF_ERROR(CheckNotStopped());
      ids.clear();
      for (uint64_t row = 0; row < rows; ++row) {
        if (const uint64_t id = IdSource::IdOf(row); (std::rotl(id, bits) & (files - 1)) == file) ids.push_back(id);
      }
      std::ranges::sort(ids);
      EMBER_RETURN_IF_ERROR(Ingest(ids));
    }
    return absl::OkStatus();
  }

  absl::Status Settle() override {
    using Names = rocksdb::DB::Properties;
    const auto busy = [&](const std::string& property) {
      uint64_t count = 0;
      return !db_->GetIntProperty(property, &count) || count > 0;
    };
    const Deadline deadline = Clock::now() + std::chrono::minutes(10);
    while (busy(Names::kNumImmutableMemTable) || busy(Names::kCompactionPending) ||
           busy(Names::kNumRunningCompactions)) {
      EMBER_RETURN_IF_ERROR(CheckNotStopped());
      if (Clock::now() > deadline) return absl::DeadlineExceededError("RocksDB still compacts after 10 minutes");
      std::this_thread::sleep_for(Milliseconds(20));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Ingest(std::span<const uint64_t> ids) {
    const std::string path = folder_.path() / "filling";
    const std::vector<float> row(row_floats(), kInitialValue);
    // The file stays in the page cache, and needs no filter: a read that reaches the last level finds its row.
    rocksdb::SstFileWriter writer({}, db_->GetOptions(), nullptr, /*invalidate_page_cache=*/false,
                                  rocksdb::Env::IO_TOTAL, /*skip_filters=*/true);
    EMBER_RETURN_IF_ERROR(Check(writer.Open(path)));
    for (const uint64_t id : ids) {
      const uint64_t key = htobe64(id);
      EMBER_RETURN_IF_ERROR(Check(writer.Put(Bytes(&key, sizeof(key)), Bytes(row.data(), row_bytes()))));
    }
    EMBER_RETURN_IF_ERROR(Check(writer.Finish()));
    return Check(db_->IngestExternalFile({path}, {.move_files = true, .write_global_seqno = false}));
  }

  absl::Status Get(std::span<const uint64_t> ids, std::span<float> rows) override {
    std::vector<uint64_t> keys(ids.size());
    std::vector<rocksdb::Slice> slices(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      keys[i] = htobe64(ids[i]);
      slices[i] = Bytes(&keys[i], sizeof(uint64_t));
    }
    values_.resize(std::max(values_.size(), ids.size()));
    std::vector<rocksdb::Status> statuses(ids.size());
    db_->MultiGet({}, db_->DefaultColumnFamily(), ids.size(), slices.data(), values_.data(), statuses.data(),
                  /*sorted_input=*/true);
    for (size_t i = 0; i < ids.size(); ++i) {
      EMBER_RETURN_IF_ERROR(Check(statuses[i]));
      if (values_[i].size() != row_bytes()) return absl::DataLossError("RocksDB has a row of the wrong size");
      std::memcpy(&rows[i * row_floats()], values_[i].data(), row_bytes());
      values_[i].Reset();
    }
    return absl::OkStatus();
  }

  absl::Status Set(std::span<const uint64_t> ids, std::span<const float> rows) override {
    batch_.Clear();
    for (size_t i = 0; i < ids.size(); ++i) {
      const uint64_t key = htobe64(ids[i]);
      EMBER_RETURN_IF_ERROR(Check(batch_.Put(Bytes(&key, sizeof(key)), Bytes(&rows[i * row_floats()], row_bytes()))));
    }
    rocksdb::WriteOptions options;
    options.disableWAL = true;
    return Check(db_->Write(options, &batch_));
  }

  TemporaryFolder folder_;
  std::unique_ptr<rocksdb::DB> db_;
  // Kept for their buffers.
  std::vector<rocksdb::PinnableSlice> values_;
  rocksdb::WriteBatch batch_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Peer>> StartRocksDb(const Workload& workload) {
  if (workload.cache_mb == 0) return absl::InvalidArgumentError("rocksdb needs --cache_mb");
  auto db = std::make_unique<RocksDb>(workload.dim);
  EMBER_RETURN_IF_ERROR(db->Open((workload.cache_mb + kAllowanceMb) << 20));
  EMBER_RETURN_IF_ERROR(db->Fill(workload.rows));
  return db;
}

}  // namespace emberps::peers
