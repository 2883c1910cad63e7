#include "server/storage/data_dir.h"

#include <fcntl.h>
#include <glog/logging.h>

#include "common/status.h"
#include "common/text.h"
#include "common/text_proto.h"
#include "emberps_v1/stored.pb.h"
#include "server/storage/journal.h"

namespace emberps::server {
namespace {

constexpr uint32_t kFormatVersion = 2;
constexpr const char* kIdentityFile = "IDENTITY";
// An empty file in the journal's folder. It tells a folder that was emptied from one whose SYNCED was removed on
// purpose.
constexpr const char* kKeepFile = "KEEP";

absl::StatusOr<v1::Identity> ReadIdentity(const std::filesystem::path& directory) {
  EMBER_ASSIGN_OR_RETURN(const std::string text, ReadFile(directory / kIdentityFile));
  v1::Identity identity;
  if (!ParseStoredTextProto(text, identity) || identity.format_version() == 0) {
    return absl::DataLossError(absl::StrCat("its ", kIdentityFile, " file is damaged"));
  }
  if (identity.format_version() > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat("it has format version ", identity.format_version(),
                                                      ", but this release reads only up to ", kFormatVersion));
  }
  return identity;
}

// Writes nothing if the file says so already.
absl::Status WriteIdentity(const std::filesystem::path& directory, v1::Identity identity) {
  identity.set_format_version(kFormatVersion);
  const std::string text = absl::StrCat(
      "format_version: ", kFormatVersion, "\nshard: ", identity.shard(), "\nnum_shards: ", identity.num_shards(), "\n",
      identity.used() ? "used: true\n" : "", identity.rewound() ? "rewound: true\n" : "");
  const absl::StatusOr<std::string> stored = ReadFile(directory / kIdentityFile);
  return stored.ok() && *stored == text ? absl::OkStatus() : ReplaceFile(directory / kIdentityFile, text);
}

bool HasEntries(const std::filesystem::path& folder) {
  const absl::StatusOr<std::vector<std::string>> names = ListDirectory(folder);
  return names.ok() && !names->empty();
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

}  // namespace

absl::StatusOr<DataDir> DataDir::Open(const std::filesystem::path& path, Shard shard) {
  EMBER_RETURN_IF_ERROR(MakeDirectory(path));
  EMBER_ASSIGN_OR_RETURN(File directory, File::Open(path, O_RDONLY | O_DIRECTORY));
  DataDir data_dir(std::move(directory));
  EMBER_RETURN_IF_ERROR(WithContext(data_dir.Claim(shard), absl::StrCat("data directory ", Quoted(path.string()))));
  EMBER_RETURN_IF_ERROR(RemoveAll(data_dir.spool()));
  return data_dir;
}

absl::Status DataDir::Claim(Shard shard) const {
  EMBER_ASSIGN_OR_RETURN(const bool locked, lock_.TryLock());
  if (!locked) return absl::FailedPreconditionError("it is in use by another server");
  absl::StatusOr<v1::Identity> identity = ReadIdentity(lock_.path());
  if (absl::IsNotFound(identity.status())) {
    EMBER_RETURN_IF_ERROR(CheckEmpty(lock_.path()));
    identity.emplace().set_shard(shard.index);
    identity->set_num_shards(shard.count);
  }
  EMBER_RETURN_IF_ERROR(identity.status());
  if (const Shard stored{identity->shard(), identity->num_shards()}; stored != shard) {
    return absl::FailedPreconditionError(
        absl::StrCat("it belongs to shard ", stored.ToString(), ", but this server is shard ", shard.ToString()));
  }
  EMBER_RETURN_IF_ERROR(Settle());
  // Version 1 is version 2 without indexes. Compaction adds those, and leaves levels that version 1 does not have.
  if (identity->format_version() == 1) {
    LOG(INFO) << "the data directory goes from format version 1 to " << kFormatVersion;
    identity->set_used(used());
  }
  const std::filesystem::path journal = state() / kJournalFolder;
  if (identity->used() && HasEntries(journal) && !Exists(journal / Journal::kMarkFile)) {
    LOG(WARNING) << Journal::kMarkFile << " has been removed, so whatever the journal lacks is given up";
    identity->set_rewound(true);
  }
  return WriteIdentity(lock_.path(), *identity);
}

absl::Status DataDir::CheckComplete() const {
  EMBER_ASSIGN_OR_RETURN(const v1::Identity identity, ReadIdentity(lock_.path()));
  if (!identity.used()) return absl::OkStatus();
  // RocksDB and the journal notice what else is missing. Without these they would begin afresh.
  const std::filesystem::path rows = state() / kRowsFolder;
  const std::filesystem::path journal = state() / kJournalFolder;
  for (const std::filesystem::path& part : {state(), journal, journal / kKeepFile, rows, rows / "CURRENT"}) {
    // Version 1 and a restore leave a journal without that file.
    if (Exists(part) || (part.filename() == kKeepFile && HasEntries(journal))) continue;
    return absl::DataLossError(absl::StrCat("the data directory has been used, but ", Quoted(part.string()),
                                            " is missing: put that back, or start on an empty directory and restore a "
                                            "checkpoint"));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> DataDir::IsRewound() const {
  EMBER_ASSIGN_OR_RETURN(const v1::Identity identity, ReadIdentity(lock_.path()));
  return identity.rewound();
}

absl::Status DataDir::MarkUsed(bool rewound) const {
  EMBER_ASSIGN_OR_RETURN(v1::Identity identity, ReadIdentity(lock_.path()));
  const std::filesystem::path keep = state() / kJournalFolder / kKeepFile;
  if (!Exists(keep)) EMBER_RETURN_IF_ERROR(ReplaceFile(keep, ""));
  identity.set_used(true);
  identity.set_rewound(rewound);
  return WriteIdentity(lock_.path(), identity);
}

absl::Status DataDir::Clear() const {
  EMBER_ASSIGN_OR_RETURN(v1::Identity identity, ReadIdentity(lock_.path()));
  identity.set_used(false);
  EMBER_RETURN_IF_ERROR(WriteIdentity(lock_.path(), identity));
  EMBER_RETURN_IF_ERROR(Settle());
  if (used()) EMBER_RETURN_IF_ERROR(Rename(state(), incoming()));
  return RemoveAll(incoming());
}

absl::Status DataDir::Settle() const {
  EMBER_RETURN_IF_ERROR(RemoveAll(incoming()));
  if (!HasCommitted()) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(RemoveAll(state()));
  // From here on, a state without a journal has lost it.
  EMBER_RETURN_IF_ERROR(Journal::Open(committed() / kJournalFolder).status());
  return Rename(committed(), state());
}

}  // namespace emberps::server
