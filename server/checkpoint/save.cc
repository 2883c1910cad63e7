#include "server/checkpoint/save.h"

#include <glog/logging.h>

#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"
#include "server/checkpoint/checkpoint_folder.h"
#include "server/checkpoint/cut.h"
#include "server/checkpoint/serving_copy.h"

namespace emberps::server {
namespace {

struct Base {
  v1::StoredCut cut;
  CheckpointFolder folder;
  v1::Manifest manifest;
};

// The ledger knows the cuts, and only the manifests know which of them became checkpoints.
std::optional<Base> FindBase(const Database& database, const std::filesystem::path& root) {
  const std::vector<v1::StoredCut> cuts = database.ledger().cuts();
  for (auto cut = cuts.rbegin(); cut != cuts.rend(); ++cut) {
    const absl::StatusOr<CheckpointFolder> folder = CheckpointFolder::In(root, cut->name());
    absl::StatusOr<v1::Manifest> manifest = folder.ok() ? folder->ReadManifest(cut->save_id()) : folder.status();
    if (!manifest.ok() || manifest->has_serving_type() ||
        static_cast<uint32_t>(manifest->shards_size()) != database.shard().count) {
      continue;
    }
    const v1::SavedShard& shard = manifest->shards(static_cast<int>(database.shard().index));
    if (shard.parts().rbegin()->cut_sequence() == cut->sequence()) return Base{*cut, *folder, *std::move(manifest)};
  }
  return std::nullopt;
}

// Gives `folder` the base's parts of this shard, and lists them in `saved`.
absl::Status LinkBase(const Base& base, uint32_t shard, const CheckpointFolder& folder, v1::SavedShard& saved) {
  const auto& parts = base.manifest.shards(static_cast<int>(shard)).parts();
  if (parts.size() > kMaxIncrements)
    return absl::OutOfRangeError(absl::StrCat("it has ", kMaxIncrements, " increments"));
  EMBER_RETURN_IF_ERROR(base.folder.OpenParts(base.manifest, shard).status());
  for (const v1::Part& part : parts) {
    std::error_code error;
    std::filesystem::create_hard_link(base.folder.PartPath(part.save_id(), shard),
                                      folder.PartPath(part.save_id(), shard), error);
    if (error && error != std::errc::file_exists)
      return absl::UnavailableError("cannot link its parts: " + error.message());
  }
  *saved.mutable_parts() = parts;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Manifest> SaveShard(Database& database, const std::filesystem::path& root,
                                       const v1::CheckpointRequest& request, Progress& progress) {
  const uint32_t shard = database.shard().index;
  const v1::CheckpointRequest::Save& save = request.save();
  if (save.has_serving_type() && (save.incremental() || !v1::ValueType_IsValid(save.serving_type()))) {
    return absl::InvalidArgumentError("a serving copy has a known type, and is not incremental");
  }
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(root, request.name()));
  const std::optional<Base> base = FindBase(database, root);
  if (folder.ReadManifest(request.operation()).ok()) return absl::AlreadyExistsError("that save is complete");
  EMBER_RETURN_IF_ERROR(MakeDirectory(folder.path()));
  v1::Manifest manifest;
  v1::SavedShard& saved = *manifest.add_shards();
  if (save.incremental() && base) {
    const absl::Status linked = LinkBase(*base, shard, folder, saved);
    LOG_IF(WARNING, !linked.ok()) << "saving in full, not on top of " << Quoted(base->cut.name()) << ": "
                                  << linked.message();
  }
  EMBER_ASSIGN_OR_RETURN(PartWriter writer, PartWriter::Create(folder.PartPath(request.operation(), shard)));

  v1::StoredCut own;
  own.set_save_id(request.operation());
  own.set_name(request.name());
  EMBER_ASSIGN_OR_RETURN(const Cut cut,
                         Cut::Make(database, own, base ? std::optional(base->cut) : std::nullopt,
                                   /*incremental=*/!saved.parts().empty(), {save.steps().begin(), save.steps().end()}));
  if (cut.after == 0) saved.clear_parts();
  // By key prefix.
  std::map<uint32_t, ServingCopy> copies;
  for (Cut::TableAtCut table : cut.tables) {
    progress.total += table.counts.present;
    if (save.has_serving_type()) {
      const auto copy = copies.try_emplace(table.stored.key_prefix(), table.stored, save.serving_type()).first;
      table.stored = copy->second.table().Save();
      table.counts = {table.counts.with_weights()};
    }
    *manifest.add_tables() = table.stored;
    v1::SavedShard::Table& listed = *saved.add_tables();
    listed.set_id(table.stored.id());
    listed.set_key_prefix(table.stored.key_prefix());
    listed.set_rows(table.counts.present);
    listed.set_waiting_rows(table.counts.waiting);
  }
  EMBER_RETURN_IF_ERROR(cut.ForEachRow(progress, [&](uint32_t key_prefix, uint64_t hash, absl::string_view row) {
    if (!copies.empty()) row = copies.at(key_prefix).Convert(row);
    return row.empty() ? absl::OkStatus() : writer.Add(key_prefix, hash, row);
  }));
  v1::Part& part = *saved.add_parts();
  part.set_save_id(request.operation());
  part.set_after_sequence(cut.after);
  part.set_cut_sequence(cut.sequence);
  EMBER_RETURN_IF_ERROR(writer.Finish(part));
  return manifest;
}

}  // namespace emberps::server
