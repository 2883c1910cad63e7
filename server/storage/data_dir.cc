#include "server/storage/data_dir.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <google/protobuf/text_format.h>

#include "common/status.h"
#include "common/text.h"
#include "emberps_v1/stored.pb.h"

namespace emberps::server {
namespace {

constexpr uint32_t kFormatVersion = 2;
constexpr const char* kIdentityFile = "IDENTITY";

// Returns its format version.
absl::StatusOr<uint32_t> CheckIdentity(const std::string& text, Shard shard) {
  google::protobuf::TextFormat::Parser parser;
  // A newer format may have more fields, and should be refused for its version.
  parser.AllowUnknownField(true);
  const google::protobuf::LogSilencer silence;
  v1::Identity identity;
  if (!parser.ParseFromString(text, &identity) || identity.format_version() == 0) {
    return absl::DataLossError(absl::StrCat("its ", kIdentityFile, " file is damaged"));
  }
  if (identity.format_version() > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat("it has format version ", identity.format_version(),
                                                      ", but this release reads only up to ", kFormatVersion));
  }
  if (const Shard stored{identity.shard(), identity.num_shards()}; stored != shard) {
    return absl::FailedPreconditionError(
        absl::StrCat("it belongs to shard ", stored.ToString(), ", but this server is shard ", shard.ToString()));
  }
  return identity.format_version();
}

absl::Status CheckEmpty(const std::filesystem::path& path) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(path));
  for (const std::string& name : names) {
    if (name == "lost+found" || name == "checkpoints" || name == absl::StrCat(kIdentityFile, ".tmp")) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("it has no ", kIdentityFile, " file and is not empty: it holds ", Quoted(name)));
  }
  return absl::OkStatus();
}

absl::Status Claim(const File& directory, Shard shard) {
  EMBER_ASSIGN_OR_RETURN(const bool locked, directory.TryLock());
  if (!locked) return absl::FailedPreconditionError("it is in use by another server");
  const absl::StatusOr<std::string> identity = ReadFile(directory.path() / kIdentityFile);
  if (absl::IsNotFound(identity.status())) {
    EMBER_RETURN_IF_ERROR(CheckEmpty(directory.path()));
  } else {
    EMBER_RETURN_IF_ERROR(identity.status());
    EMBER_ASSIGN_OR_RETURN(const uint32_t version, CheckIdentity(*identity, shard));
    if (version == kFormatVersion) return absl::OkStatus();
    // Version 1 is version 2 without indexes. Compaction adds those, and leaves levels that version 1 does not have.
    LOG(INFO) << "the data directory goes from format version " << version << " to " << kFormatVersion;
  }
  return ReplaceFile(
      directory.path() / kIdentityFile,
      absl::StrCat("format_version: ", kFormatVersion, "\nshard: ", shard.index, "\nnum_shards: ", shard.count, "\n"));
}

}  // namespace

absl::StatusOr<DataDir> DataDir::Open(const std::filesystem::path& path, Shard shard) {
  EMBER_RETURN_IF_ERROR(MakeDirectory(path));
  EMBER_ASSIGN_OR_RETURN(File directory, File::Open(path, O_RDONLY | O_DIRECTORY));
  EMBER_RETURN_IF_ERROR(WithContext(Claim(directory, shard), absl::StrCat("data directory ", Quoted(path.string()))));
  DataDir data_dir(std::move(directory));
  EMBER_RETURN_IF_ERROR(data_dir.Settle());
  return data_dir;
}

absl::Status DataDir::Settle() const {
  EMBER_RETURN_IF_ERROR(RemoveAll(incoming()));
  if (!HasCommitted()) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(RemoveAll(state()));
  return Rename(committed(), state());
}

}  // namespace emberps::server
