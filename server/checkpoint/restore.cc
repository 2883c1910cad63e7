#include "server/checkpoint/restore.h"

#include <glog/logging.h>

#include <ctime>
#include <functional>

#include "common/status.h"
#include "common/text.h"
#include "server/checkpoint/background_sink.h"
#include "server/checkpoint/retention.h"
#include "server/checkpoint/row_check.h"

namespace emberps::server {
namespace {

uint64_t RowsIn(const v1::SavedShard& shard) {
  uint64_t rows = 0;
  for (const v1::SavedShard::Table& table : shard.tables()) rows += table.rows();
  return rows;
}

uint64_t LatestCut(const v1::Manifest& manifest) {
  uint64_t latest = 0;
  for (const v1::SavedShard& shard : manifest.shards())
    latest = std::max(latest, shard.parts().rbegin()->cut_sequence());
  return latest;
}

// Release 0.1.0 recorded only when the save ended, so its rows seem older by as long as the save took.
int64_t CutTime(const v1::Manifest& manifest, const v1::SavedShard& shard) {
  return shard.cut_time() != 0 ? shard.cut_time() : manifest.time() / 1'000'000;
}

// One saved shard, opened.
struct OpenedShard {
  Shard shard;
  const v1::SavedShard* listed;
  std::vector<PartReader> chain;
  // When the reading began, in seconds since 1970.
  int64_t now;
};

// Gives `sink` the rows of the manifest's table `number` that both `source` and `wanted` own.
absl::Status ReadTable(const v1::Manifest& manifest, int number, const OpenedShard& source, Shard wanted,
                       Progress& progress, TableRowVisitor sink) {
  const uint64_t first = std::max(source.shard.first_hash(), wanted.first_hash());
  const uint64_t last = std::min(source.shard.last_hash(), wanted.last_hash());
  const v1::SavedShard::Table& listed = source.listed->tables(number);
  RowCheck check(manifest.tables(number));
  const RowKey first_key{first, listed.key_prefix(), check.table().row_floats};
  const int64_t shift = source.now - CutTime(manifest, *source.listed);
  std::string shifted;
  const uint64_t before = progress.done;
  const uint64_t latest_cut = LatestCut(manifest);
  uint64_t rows = 0;
  uint64_t previous = 0;
  EMBER_RETURN_IF_ERROR(ForEachSavedRow(source.chain, first_key, last, [&](uint64_t hash, absl::string_view row) {
    // It would pass for newer than the changes to come, which would then skip it.
    if (HeaderOf(row).sequence > latest_cut) return absl::DataLossError("a row is newer than its checkpoint");
    if (rows > 0 && hash <= previous) return absl::DataLossError("a table's rows are out of order");
    previous = hash;
    if (++rows % 4096 == 0) EMBER_RETURN_IF_ERROR(progress.Reached(before + rows));
    EMBER_RETURN_IF_ERROR(check.Check(hash, row));
    Row header = HeaderOf(row);
    header.time = static_cast<uint32_t>(std::clamp<int64_t>(header.time + shift, 0, source.now));
    shifted.assign(row.data(), row.size());
    std::memcpy(shifted.data(), &header, sizeof header);
    return sink(number, hash, shifted);
  }));
  if (first == source.shard.first_hash() && last == source.shard.last_hash() && rows != listed.rows()) {
    return absl::DataLossError(absl::StrCat("shard ", source.shard.index, " has ", rows, " rows of table ",
                                            Quoted(manifest.tables(number).spec().name()), " instead of ",
                                            listed.rows()));
  }
  return progress.Reached(before + rows);
}

absl::Status ReadTables(const CheckpointFolder& checkpoint, const v1::Manifest& manifest, Shard wanted,
                        Progress& progress, TableRowVisitor sink) {
  const auto count = static_cast<uint32_t>(manifest.shards_size());
  const int64_t now = std::time(nullptr);
  std::vector<OpenedShard> sources;
  for (uint32_t index = RangeOf(wanted.first_hash(), count); index <= RangeOf(wanted.last_hash(), count); ++index) {
    EMBER_ASSIGN_OR_RETURN(std::vector<PartReader> chain, checkpoint.OpenParts(manifest, index));
    sources.push_back({{index, count}, &manifest.shards(static_cast<int>(index)), std::move(chain), now});
  }
  for (int number = 0; number < manifest.tables_size(); ++number) {
    for (const OpenedShard& source : sources) {
      EMBER_RETURN_IF_ERROR(ReadTable(manifest, number, source, wanted, progress, sink));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadSavedShard(const CheckpointFolder& checkpoint, const v1::Manifest& manifest, Shard shard,
                            Progress& progress, TableRowVisitor sink) {
  for (const v1::SavedShard& saved : manifest.shards()) progress.total += RowsIn(saved) / shard.count;
  return ReadTables(checkpoint, manifest, shard, progress, sink);
}

absl::StatusOr<RestoredState> RestoredState::Build(const CheckpointFolder& checkpoint, const v1::Manifest& manifest,
                                                   const v1::Ancestry& replaced, Shard shard,
                                                   const std::filesystem::path& folder, Progress& progress) {
  RestoredState state;
  state.point_.set_sequence(LatestCut(manifest));
  state.point_.set_next_key_prefix(manifest.tables_size() + 1);
  *state.point_.mutable_tables() = manifest.tables();
  for (int table = 0; table < manifest.tables_size(); ++table)
    state.point_.mutable_tables(table)->set_key_prefix(table + 1);
  EMBER_ASSIGN_OR_RETURN(state.builder_, StoreBuilder::ForNewState(folder));
  const auto add = [&](uint32_t table, uint64_t hash, absl::string_view row) {
    return state.builder_->Add({hash, state.point_.tables(table).key_prefix()}, row);
  };
  // Waiting for the disk and checking the rows would otherwise add to the time of storing them.
  BackgroundSink sink(add);
  EMBER_RETURN_IF_ERROR(
      ReadSavedShard(checkpoint, manifest, shard, progress, std::bind_front(&BackgroundSink::Add, &sink)));
  EMBER_RETURN_IF_ERROR(sink.Flush());
  EMBER_RETURN_IF_ERROR(state.builder_->Commit(
      {{StoreBuilder::kAncestryKey, AncestryAfterRestoring(manifest, replaced).SerializeAsString()}}));
  return state;
}

absl::Status RestoredState::Seal(const v1::RecoveryPoint& carried, uint64_t owner) {
  const uint64_t sequence = std::max(carried.sequence(), point_.sequence());
  point_.MergeFrom(carried);
  point_.set_sequence(sequence);
  for (v1::StoredTable& table : *point_.mutable_tables()) table.set_owner(owner);
  return builder_->Seal(point_);
}

absl::Status RestoreAtStart(const ServerOptions& options, const DataDir& data_dir) {
  if (data_dir.used()) {
    LOG(INFO) << "--restore is passed over, since the data directory has been used";
    return absl::OkStatus();
  }
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(options.checkpoint_dir, options.restore));
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
  return LongOperation::LoadNow(options.restore, [&](Progress& progress) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(RestoredState restored, RestoredState::Build(folder, manifest, /*replaced=*/{},
                                                                        options.shard, data_dir.incoming(), progress));
    v1::RecoveryPoint point;
    // Every server arrives at this origin on its own.
    point.set_origin(manifest.save_id());
    EMBER_RETURN_IF_ERROR(restored.Seal(point, /*owner=*/0));
    return data_dir.CommitIncoming();
  });
}

v1::Ancestry ReadAncestry(const RowStore& store) {
  // Without it fewer checkpoints are removed, which is no reason to fail a save.
  const absl::StatusOr<std::string> bytes = store.ReadMetadata(StoreBuilder::kAncestryKey);
  LOG_IF(WARNING, !bytes.ok()) << bytes.status().message();
  v1::Ancestry ancestry;
  return bytes.ok() && ancestry.ParseFromString(*bytes) ? ancestry : v1::Ancestry();
}

absl::Status VerifyCheckpoint(const CheckpointFolder& checkpoint, const v1::Manifest& manifest, Shard shard,
                              Progress& progress) {
  const auto saved_shards = static_cast<uint32_t>(manifest.shards_size());
  for (uint32_t index = shard.index; index < saved_shards; index += shard.count) {
    progress.total += RowsIn(manifest.shards(static_cast<int>(index)));
  }
  const auto ignore = [](uint32_t, uint64_t, absl::string_view) { return absl::OkStatus(); };
  for (uint32_t index = shard.index; index < saved_shards; index += shard.count) {
    EMBER_RETURN_IF_ERROR(ReadTables(checkpoint, manifest, {index, saved_shards}, progress, ignore));
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
