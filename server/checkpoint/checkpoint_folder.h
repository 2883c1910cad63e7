#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "emberps_v1/checkpoint.pb.h"
#include "server/checkpoint/part_file.h"

namespace emberps::server {

bool IsLink(const std::filesystem::path& path);

// The type of a serving copy's weights. What servers save after they have restored a serving copy is one too.
std::optional<v1::ValueType> ServingTypeOf(const v1::Manifest& manifest);

// The folder of one checkpoint, which exists once its manifest does. It holds every part that it needs, those of
// earlier saves as hard links, so it can be copied or removed without regard to any other. Its calls see what other
// hosts have done to it, also over NFS.
class CheckpointFolder {
 public:
  // Refuses a name that could reach outside `root`. It touches no file.
  static absl::StatusOr<CheckpointFolder> In(const std::filesystem::path& root, const std::string& name);

  // Visits the complete checkpoints under `root`. One whose manifest cannot be read is logged and left out.
  static absl::Status ForEachCheckpoint(const std::filesystem::path& root,
                                        absl::FunctionRef<void(const CheckpointFolder&, const v1::Manifest&)> visit);
  // The same checkpoints, oldest first.
  static absl::StatusOr<std::vector<v1::CheckpointSummary>> List(const std::filesystem::path& root);
  // Removes what unfinished saves have left in folders where nothing has changed for a day. That is for servers that
  // never came back.
  static absl::Status Sweep(const std::filesystem::path& root);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path root() const { return path_.parent_path(); }
  const std::string& name() const { return name_; }
  std::filesystem::path PartPath(uint64_t save_id, uint32_t shard) const;

  // NOT_FOUND if there is no such checkpoint, and FAILED_PRECONDITION if it is a save other than the one given. What it
  // returns is consistent in itself.
  absl::StatusOr<v1::Manifest> ReadManifest(std::optional<uint64_t> save_id = std::nullopt) const;
  v1::CheckpointSummary Summarize(const v1::Manifest& manifest) const;
  absl::StatusOr<std::vector<PartReader>> OpenParts(const v1::Manifest& manifest, uint32_t shard) const;

  // ALREADY_EXISTS if there is a checkpoint of this name, even a damaged one.
  absl::Status CheckFree() const;
  absl::Status Create() const;
  // Checks that the parts are here, and writes the manifest unless `last_check` then fails.
  absl::Status Publish(v1::Manifest manifest, absl::FunctionRef<absl::Status()> last_check) const;
  // Removes the parts that `kept` does not list, and the folder if that empties it. Others' files stay.
  absl::Status RemovePartsExcept(const v1::Manifest& kept) const;
  // Removes the parts of these saves that no manifest here lists, of one shard or of all.
  absl::Status Discard(const std::set<uint64_t>& save_ids, std::optional<uint32_t> shard) const;
  absl::Status Remove() const;

 private:
  CheckpointFolder(std::filesystem::path path, std::string name) : path_(std::move(path)), name_(std::move(name)) {}

  std::set<std::filesystem::path> PartPaths(const v1::Manifest& manifest) const;
  absl::Status SweepIfIdle() const;

  std::filesystem::path path_;
  std::string name_;
};

}  // namespace emberps::server
