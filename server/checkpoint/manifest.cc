#include "server/checkpoint/manifest.h"

#include <fcntl.h>

#include <set>

#include "common/limits.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "server/storage/frame.h"
#include "server/storage/row.h"

namespace emberps::server {
namespace {

absl::Status ValidateShard(const v1::Manifest& manifest, const v1::SavedShard& shard) {
  // Both are in order of name.
  if (!std::ranges::equal(shard.tables(), manifest.tables(), {}, &v1::SavedShard::Table::id, &v1::StoredTable::id)) {
    return absl::FailedPreconditionError("it has other tables than shard 0, as while one is being created or dropped");
  }
  if (shard.parts().empty() || shard.parts_size() > kMaxIncrements + 1)
    return absl::DataLossError("its parts are not listed");
  uint64_t reached = 0;
  for (const v1::Part& part : shard.parts()) {
    if (part.after_sequence() != reached || part.cut_sequence() <= reached || part.cut_sequence() > kHighestSequence) {
      return absl::DataLossError(absl::StrCat("its chain of increments has a gap after change ", reached));
    }
    reached = part.cut_sequence();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateManifest(const v1::Manifest& manifest) {
  if (manifest.format_version() != kManifestVersion) {
    return absl::FailedPreconditionError(absl::StrCat("it has format version ", manifest.format_version(),
                                                      ", but this release reads only up to ", kManifestVersion));
  }
  if (manifest.save_id() == 0 || manifest.shards().empty() ||
      static_cast<size_t>(manifest.shards_size()) > kMaxServers ||
      static_cast<size_t>(manifest.tables_size()) > kMaxTables || manifest.extra().size() > kMaxExtraBytes) {
    return absl::InvalidArgumentError("the manifest is empty, or larger than the limits allow");
  }
  std::set<std::string> names;
  for (const v1::StoredTable& table : manifest.tables()) {
    EMBER_RETURN_IF_ERROR(ValidateSpec(table.spec()));
    EMBER_RETURN_IF_ERROR(ValidateLearningRate(table.lr()));
    if (!v1::ValueType_IsValid(table.serving_type())) return absl::InvalidArgumentError("a table has an unknown type");
    if (!names.insert(table.spec().name()).second) return absl::InvalidArgumentError("a table is listed twice");
  }
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    EMBER_RETURN_IF_ERROR(WithContext(ValidateShard(manifest, manifest.shards(shard)), absl::StrCat("shard ", shard)));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Manifest> ReadManifestFile(const std::filesystem::path& path) {
  EMBER_ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  EMBER_ASSIGN_OR_RETURN(const uint64_t bytes, file.Size());
  std::string payload;
  EMBER_RETURN_IF_ERROR(ReadFrame(file, bytes, 0, 0, payload));
  v1::Manifest manifest;
  if (!manifest.ParseFromString(payload)) return absl::DataLossError(Quoted(path.string()) + " is malformed");
  EMBER_RETURN_IF_ERROR(WithContext(ValidateManifest(manifest), Quoted(path.string())));
  return manifest;
}

absl::Status WriteManifestFile(const std::filesystem::path& path, const v1::Manifest& manifest) {
  const std::string payload = manifest.SerializeAsString();
  return ReplaceFile(path, absl::StrCat(FrameHeader::For(payload).Seal(0), payload));
}

}  // namespace emberps::server
