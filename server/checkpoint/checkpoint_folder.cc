#include "server/checkpoint/checkpoint_folder.h"

#include <glog/logging.h>
#include <unistd.h>

#include <set>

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

// A link is the user's own, such as "best", and what it points to is not ours to remove.
bool IsLink(const fs::path& path) {
  std::error_code unknown;
  return fs::is_symlink(path, unknown);
}

fs::path Resolved(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::canonical(path, error);
  return error ? path : resolved;
}

void RemoveIfEmpty(const fs::path& folder) { rmdir(folder.c_str()); }

}  // namespace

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
  if (!Exists(path_ / kManifestFile)) {
    return absl::NotFoundError(
        absl::StrCat("there is no checkpoint ", Quoted(name_), " in ", Quoted(path_.parent_path().string())));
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
  if (manifest.has_serving_type()) summary.set_serving_type(manifest.serving_type());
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
  if (!Exists(path_ / kManifestFile)) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat("checkpoint ", Quoted(name_), " exists already; overwrite replaces it"));
}

absl::Status CheckpointFolder::Publish(v1::Manifest manifest) const {
  manifest.set_format_version(kManifestVersion);
  manifest.set_time(absl::ToUnixMicros(absl::Now()));
  EMBER_RETURN_IF_ERROR(ValidateManifest(manifest));
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    if (!Exists(PartPath(manifest.save_id(), shard))) {
      return absl::FailedPreconditionError(absl::StrCat("shard 0 does not see what shard ", shard, " wrote to ",
                                                        Quoted(path_.string()),
                                                        ": the servers must share one --checkpoint_dir"));
    }
    EMBER_RETURN_IF_ERROR(OpenParts(manifest, shard).status());
  }
  EMBER_RETURN_IF_ERROR(WriteManifestFile(path_ / kManifestFile, manifest));
  // The checkpoint is complete, so this is no failure of the save. A later one sweeps what is left.
  const absl::Status removed = RemovePartsExcept(manifest);
  LOG_IF(WARNING, !removed.ok()) << removed.message();
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Discard(uint64_t save_id, uint32_t shard) const {
  const absl::StatusOr<v1::Manifest> published = ReadManifest();
  // A manifest that cannot be read just now may be this save's.
  if (published.ok() ? published->save_id() == save_id : !absl::IsNotFound(published.status())) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(RemoveAll(PartPath(save_id, shard)));
  RemoveIfEmpty(path_);
  return absl::OkStatus();
}

absl::Status CheckpointFolder::RemovePartsExcept(const v1::Manifest& kept) const {
  std::set<fs::path> listed;
  for (int shard = 0; shard < kept.shards_size(); ++shard) {
    for (const v1::Part& part : kept.shards(shard).parts()) listed.insert(PartPath(part.save_id(), shard));
  }
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(path_));
  for (const std::string& name : names) {
    const bool ours = absl::EndsWith(name, kPartSuffix) || name == absl::StrCat(kManifestFile, ".tmp");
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

absl::StatusOr<std::vector<v1::CheckpointSummary>> CheckpointFolder::List(const fs::path& root) {
  std::vector<v1::CheckpointSummary> summaries;
  if (!Exists(root)) return summaries;
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(root));
  for (const std::string& name : names) {
    const absl::StatusOr<CheckpointFolder> folder = In(root, name);
    if (!folder.ok()) continue;
    const absl::StatusOr<v1::Manifest> manifest = folder->ReadManifest();
    if (manifest.ok()) summaries.push_back(folder->Summarize(*manifest));
    LOG_IF(WARNING, !manifest.ok() && !absl::IsNotFound(manifest.status())) << manifest.status().message();
  }
  std::ranges::stable_sort(summaries, {}, &v1::CheckpointSummary::time);
  return summaries;
}

absl::Status CheckpointFolder::Prune(const fs::path& root, const std::string& newest, uint32_t keep) {
  if (keep > 0) {
    EMBER_ASSIGN_OR_RETURN(std::vector<v1::CheckpointSummary> others, List(root));
    std::set<fs::path> spared = {Resolved(root / newest)};
    bool serving_copies = false;
    for (const v1::CheckpointSummary& summary : others) {
      if (IsLink(root / summary.name())) spared.insert(Resolved(root / summary.name()));
      if (summary.name() == newest) serving_copies = summary.has_serving_type();
    }
    std::erase_if(others, [&](const v1::CheckpointSummary& summary) {
      return summary.has_serving_type() != serving_copies || spared.contains(Resolved(root / summary.name()));
    });
    others.resize(others.size() - std::min<size_t>(others.size(), keep - 1));
    for (const v1::CheckpointSummary& summary : others) {
      const CheckpointFolder folder(root / summary.name(), summary.name());
      // The manifest goes first, so that half a checkpoint is none.
      EMBER_RETURN_IF_ERROR(RemoveAll(folder.path_ / kManifestFile));
      EMBER_RETURN_IF_ERROR(SyncDirectory(folder.path_));
      EMBER_RETURN_IF_ERROR(folder.RemovePartsExcept({}));
    }
  }
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(root));
  for (const std::string& name : names) {
    const absl::StatusOr<CheckpointFolder> folder = In(root, name);
    if (folder.ok() && !IsLink(folder->path_)) EMBER_RETURN_IF_ERROR(folder->SweepIfIdle());
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
