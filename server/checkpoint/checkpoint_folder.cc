#include "server/checkpoint/checkpoint_folder.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/text.h"
#include "server/checkpoint/manifest.h"

namespace emberps::server {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifestFile = "MANIFEST";
constexpr const char* kPartSuffix = ".emberpart";
constexpr const char* kUnfinishedManifestFile = "MANIFEST.tmp";

// An NFS client remembers for up to a minute which file a name stood for, or that there was none, unless it learns that
// the name's folder has changed. Opening a folder makes it ask the server about that.
void Revalidate(const fs::path& folder) {
  fs::path prefix = folder.is_absolute() ? "" : ".";
  if (!prefix.empty()) File::Open(prefix, O_RDONLY | O_DIRECTORY).IgnoreError();
  // Whatever fails here fails again, with a better message, when the folder is used.
  for (const fs::path& name : folder) File::Open(prefix /= name, O_RDONLY | O_DIRECTORY).IgnoreError();
}

void RemoveIfEmpty(const fs::path& folder) { rmdir(folder.c_str()); }

}  // namespace

bool IsLink(const fs::path& path) {
  std::error_code unknown;
  return fs::is_symlink(path, unknown);
}

std::optional<v1::ValueType> ServingTypeOf(const v1::Manifest& manifest) {
  if (manifest.has_serving_type()) return manifest.serving_type();
  std::optional<v1::ValueType> type;
  for (const v1::StoredTable& table : manifest.tables()) {
    if (!table.has_serving_type()) return std::nullopt;
    // Dense tables are float32 in a copy of any type.
    if (!type || *type == v1::FLOAT32) type = table.serving_type();
  }
  return type;
}

absl::StatusOr<CheckpointFolder> CheckpointFolder::In(const fs::path& root, const std::string& name) {
  constexpr size_t kLongest = 200;
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-+=:@", c); };
  if (name.empty() || name.size() > kLongest || !absl::ascii_isalnum(name.front()) ||
      !std::ranges::all_of(name, allowed)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a checkpoint has a name, not a path: up to ", kLongest,
                     " letters, digits and ._-+=:@ that begin with a letter or a digit, but this is ", Quoted(name)));
  }
  return CheckpointFolder(root / name, name);
}

fs::path CheckpointFolder::PartPath(uint64_t save_id, uint32_t shard) const {
  return path_ / absl::StrFormat("%016x-%04d%s", save_id, shard, kPartSuffix);
}

absl::StatusOr<v1::Manifest> CheckpointFolder::ReadManifest(std::optional<uint64_t> save_id) const {
  Revalidate(path_);
  if (!Exists(path_ / kManifestFile)) {
    return absl::NotFoundError(absl::StrCat("there is no checkpoint ", Quoted(name_), " in ", Quoted(root().string())));
  }
  absl::StatusOr<v1::Manifest> manifest = ReadManifestFile(path_ / kManifestFile);
  if (!manifest.ok() || !save_id || manifest->save_id() == save_id) return manifest;
  return absl::FailedPreconditionError(
      absl::StrCat("checkpoint ", Quoted(name_), " is another one here than on shard 0, or has been replaced"));
}

v1::CheckpointSummary CheckpointFolder::Summarize(const v1::Manifest& manifest) const {
  v1::CheckpointSummary summary;
  summary.set_name(name_);
  summary.set_save_id(manifest.save_id());
  summary.set_time(manifest.time());
  summary.set_num_shards(manifest.shards_size());
  if (const auto type = ServingTypeOf(manifest)) summary.set_serving_type(*type);
  for (const v1::SavedShard& shard : manifest.shards()) {
    if (shard.parts_size() > 1) summary.set_incremental(true);
    summary.set_bytes(summary.bytes() + shard.parts().rbegin()->bytes());
    for (const v1::SavedShard::Table& table : shard.tables()) {
      summary.set_rows(summary.rows() + table.rows() - table.waiting_rows());
    }
  }
  return summary;
}

absl::StatusOr<std::vector<PartReader>> CheckpointFolder::OpenParts(const v1::Manifest& manifest,
                                                                    uint32_t shard) const {
  std::vector<PartReader> chain;
  for (const v1::Part& part : manifest.shards(static_cast<int>(shard)).parts()) {
    EMBER_ASSIGN_OR_RETURN(PartReader reader, PartReader::Open(PartPath(part.save_id(), shard), part));
    chain.push_back(std::move(reader));
  }
  return chain;
}

absl::Status CheckpointFolder::CheckFree() const {
  Revalidate(path_);
  if (!Exists(path_ / kManifestFile)) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat("checkpoint ", Quoted(name_), " exists already; overwrite replaces it"));
}

absl::Status CheckpointFolder::Create() const {
  Revalidate(path_);
  return MakeDirectory(path_);
}

absl::Status CheckpointFolder::Publish(v1::Manifest manifest, absl::FunctionRef<absl::Status()> last_check) const {
  manifest.set_format_version(kManifestVersion);
  manifest.set_time(absl::ToUnixMicros(absl::Now()));
  EMBER_RETURN_IF_ERROR(ValidateManifest(manifest));
  Revalidate(path_);
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    if (!Exists(PartPath(manifest.save_id(), shard))) {
      return absl::FailedPreconditionError(absl::StrCat("shard 0 does not see what shard ", shard, " wrote to ",
                                                        Quoted(path_.string()),
                                                        ": the servers must share one --checkpoint_dir"));
    }
    EMBER_RETURN_IF_ERROR(OpenParts(manifest, shard).status());
  }
  EMBER_RETURN_IF_ERROR(last_check());
  return WriteManifestFile(path_ / kManifestFile, manifest);
}

std::set<fs::path> CheckpointFolder::PartPaths(const v1::Manifest& manifest) const {
  std::set<fs::path> paths;
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    for (const v1::Part& part : manifest.shards(shard).parts()) paths.insert(PartPath(part.save_id(), shard));
  }
  return paths;
}

absl::Status CheckpointFolder::Discard(const std::set<uint64_t>& save_ids, std::optional<uint32_t> shard) const {
  const absl::StatusOr<v1::Manifest> published = ReadManifest();
  // Behind a manifest that cannot be read, any part may be needed.
  if (!published.ok() && !absl::IsNotFound(published.status())) return published.status();
  if (!Exists(path_)) return absl::OkStatus();
  const std::set<fs::path> listed = PartPaths(published.value_or(v1::Manifest()));
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(path_));
  bool removed = false;
  for (const std::string& name : names) {
    const auto wrote_it = [&](uint64_t id) {
      return shard ? path_ / name == PartPath(id, *shard)
                   : name.starts_with(absl::StrFormat("%016x-", id)) && name.ends_with(kPartSuffix);
    };
    if (listed.contains(path_ / name) || std::ranges::none_of(save_ids, wrote_it)) continue;
    EMBER_RETURN_IF_ERROR(RemoveAll(path_ / name));
    removed = true;
  }
  if (removed && !shard) EMBER_RETURN_IF_ERROR(RemoveAll(path_ / kUnfinishedManifestFile));
  RemoveIfEmpty(path_);
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Remove() const {
  // The manifest goes first, so that half a checkpoint is none.
  EMBER_RETURN_IF_ERROR(RemoveAll(path_ / kManifestFile));
  EMBER_RETURN_IF_ERROR(SyncDirectory(path_));
  return RemovePartsExcept({});
}

absl::Status CheckpointFolder::RemovePartsExcept(const v1::Manifest& kept) const {
  const std::set<fs::path> listed = PartPaths(kept);
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(path_));
  for (const std::string& name : names) {
    const bool ours = absl::EndsWith(name, kPartSuffix) || name == kUnfinishedManifestFile;
    if (ours && !listed.contains(path_ / name)) EMBER_RETURN_IF_ERROR(RemoveAll(path_ / name));
  }
  RemoveIfEmpty(path_);
  return absl::OkStatus();
}

absl::Status CheckpointFolder::SweepIfIdle() const {
  const auto is_old = [](const fs::path& path) {
    std::error_code error;
    return fs::last_write_time(path, error) < fs::file_time_type::clock::now() - std::chrono::hours(24) && !error;
  };
  const absl::StatusOr<std::vector<std::string>> names = ListDirectory(path_);
  if (!names.ok() || names->empty() || !is_old(path_) ||
      !std::ranges::all_of(*names, [&](const std::string& name) { return is_old(path_ / name); })) {
    return absl::OkStatus();
  }
  const absl::StatusOr<v1::Manifest> manifest = ReadManifest();
  // Behind a manifest that cannot be read, any part may be needed.
  if (!manifest.ok() && !absl::IsNotFound(manifest.status())) return absl::OkStatus();
  return RemovePartsExcept(manifest.value_or(v1::Manifest()));
}

absl::Status CheckpointFolder::ForEachCheckpoint(
    const fs::path& root, absl::FunctionRef<void(const CheckpointFolder&, const v1::Manifest&)> visit) {
  Revalidate(root);
  if (!Exists(root)) return absl::OkStatus();
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(root));
  for (const std::string& name : names) {
    const absl::StatusOr<CheckpointFolder> folder = In(root, name);
    if (!folder.ok()) continue;
    const absl::StatusOr<v1::Manifest> manifest = folder->ReadManifest();
    if (manifest.ok()) visit(*folder, *manifest);
    LOG_IF(WARNING, !manifest.ok() && !absl::IsNotFound(manifest.status())) << manifest.status().message();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<v1::CheckpointSummary>> CheckpointFolder::List(const fs::path& root) {
  std::vector<v1::CheckpointSummary> summaries;
  EMBER_RETURN_IF_ERROR(ForEachCheckpoint(root, [&](const CheckpointFolder& folder, const v1::Manifest& manifest) {
    summaries.push_back(folder.Summarize(manifest));
  }));
  std::ranges::stable_sort(summaries, {}, &v1::CheckpointSummary::time);
  return summaries;
}

absl::Status CheckpointFolder::Sweep(const fs::path& root) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(root));
  for (const std::string& name : names) {
    const absl::StatusOr<CheckpointFolder> folder = In(root, name);
    if (folder.ok() && !IsLink(folder->path_)) EMBER_RETURN_IF_ERROR(folder->SweepIfIdle());
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
