#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "emberps_v1/checkpoint.pb.h"
#include "server/checkpoint/part_file.h"

namespace emberps::server {

// The folder of one checkpoint, which exists once its manifest does. It holds every part that it needs, those of
// earlier saves as hard links, so it can be copied or removed without regard to any other.
class CheckpointFolder {
 public:
  // Refuses a name that could reach outside `root`. It touches no file.
  static absl::StatusOr<CheckpointFolder> In(const std::filesystem::path& root, const std::string& name);

  // The complete checkpoints under `root`, oldest first. One whose manifest cannot be read is logged and left out.
  static absl::StatusOr<std::vector<v1::CheckpointSummary>> List(const std::filesystem::path& root);
  // Removes all but `newest` and the `keep` - 1 before it, unless `keep` is 0, and what saves abandoned a day ago.
  // It spares what a link in `root` points to. Saving a serving copy removes only such copies, and the reverse.
  static absl::Status Prune(const std::filesystem::path& root, const std::string& newest, uint32_t keep);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path PartPath(uint64_t save_id, uint32_t shard) const;

  // NOT_FOUND if there is no such checkpoint, and FAILED_PRECONDITION if it is a save other than the one given. What it
  // returns is consistent in itself.
  absl::StatusOr<v1::Manifest> ReadManifest(std::optional<uint64_t> save_id = std::nullopt) const;
  v1::CheckpointSummary Summarize(const v1::Manifest& manifest) const;
  absl::StatusOr<std::vector<PartReader>> OpenParts(const v1::Manifest& manifest, uint32_t shard) const;

  // ALREADY_EXISTS if there is a checkpoint of this name, even a damaged one.
  absl::Status CheckFree() const;
  // Checks that the parts are here, writes the manifest, and removes the parts of the checkpoint that it replaces.
  absl::Status Publish(v1::Manifest manifest) const;
  // Removes one server's part of a save that will not be published.
  absl::Status Discard(uint64_t save_id, uint32_t shard) const;

 private:
  CheckpointFolder(std::filesystem::path path, std::string name) : path_(std::move(path)), name_(std::move(name)) {}

  // Removes the parts that `kept` does not list, and the folder if that empties it. Others' files stay.
  absl::Status RemovePartsExcept(const v1::Manifest& kept) const;
  // Removes what unfinished saves have left, once nothing here has changed for a day.
  absl::Status SweepIfIdle() const;

  std::filesystem::path path_;
  std::string name_;
};

}  // namespace emberps::server
