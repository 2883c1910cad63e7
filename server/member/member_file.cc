#include "server/member/member_file.h"

#include <google/protobuf/text_format.h>
#include <sys/stat.h>

#include <fstream>

#include "common/status.h"
#include "common/text.h"
#include "common/text_proto.h"

namespace emberps::server {
namespace {

constexpr uint32_t kMemberFormat = 1;

// An empty state if there is no file.
absl::StatusOr<v1::MemberState> ReadMemberState(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  v1::MemberState state;
  if (absl::IsNotFound(text.status())) return state;
  EMBER_RETURN_IF_ERROR(text.status());
  if (!ParseStoredTextProto(*text, state) || state.format_version() == 0 || state.id() == 0) {
    return absl::DataLossError(Quoted(path.string()) + " is damaged; without it, the server joins as a new member");
  }
  if (state.format_version() <= kMemberFormat) return state;
  return absl::FailedPreconditionError(absl::StrCat(Quoted(path.string()), " has format version ",
                                                    state.format_version(), ", but this release reads only up to ",
                                                    kMemberFormat));
}

absl::StatusOr<std::string> BootId() {
  constexpr const char* kPath = "/proc/sys/kernel/random/boot_id";
  std::string id;
  if (std::ifstream(kPath) >> id) return id;
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot read ", kPath, ", by which a member notices a reboot; mount /proc, or use --durability fsync"));
}

absl::StatusOr<uint64_t> InodeOf(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return absl::ErrnoToStatus(errno, Quoted(path.string()));
  return status.st_ino;
}

absl::Status BelongsTo(const v1::MemberState& state, const std::filesystem::path& path, absl::string_view advice) {
  return absl::FailedPreconditionError(absl::StrCat("data directory ", Quoted(path.parent_path().string()),
                                                    ": it belongs to cluster ", Quoted(state.cluster()), advice));
}

}  // namespace

absl::StatusOr<MemberFile::Loaded> MemberFile::Load(const std::string& cluster) const {
  Loaded loaded;
  EMBER_ASSIGN_OR_RETURN(loaded.state, ReadMemberState(path_));
  v1::MemberState& state = loaded.state;
  if (state.cluster() != cluster) {
    if (state.term() != 0) return BelongsTo(state, path_, ", but this server has --cluster " + cluster);
    state.Clear();
    state.set_cluster(cluster);
  }
  if (state.inode() != 0) {
    EMBER_ASSIGN_OR_RETURN(const uint64_t inode, InodeOf(path_.parent_path()));
    loaded.may_have_lost_data = inode != state.inode();
  }
  if (!state.boot_id().empty()) {
    EMBER_ASSIGN_OR_RETURN(const std::string boot_id, BootId());
    loaded.may_have_lost_data |= boot_id != state.boot_id();
  }
  return loaded;
}

absl::Status MemberFile::Store(v1::MemberState state, bool stopped) {
  state.set_format_version(kMemberFormat);
  state.clear_inode();
  state.clear_boot_id();
  if (!stopped) {
    EMBER_ASSIGN_OR_RETURN(const uint64_t inode, InodeOf(path_.parent_path()));
    state.set_inode(inode);
    if (!syncs_) {
      EMBER_ASSIGN_OR_RETURN(*state.mutable_boot_id(), BootId());
    }
  }
  std::string text;
  CHECK(google::protobuf::TextFormat::PrintToString(state, &text));
  const MutexLock lock(mutex_);
  if (text == stored_) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(ReplaceFile(path_, text));
  stored_ = text;
  return absl::OkStatus();
}

absl::Status MemberFile::CheckAbsent(const DataDir& data_dir) {
  const std::filesystem::path path = data_dir.member_file();
  EMBER_ASSIGN_OR_RETURN(const v1::MemberState state, ReadMemberState(path));
  // One that has joined no term has taken nothing from a cluster, and must not come back to it under its id.
  if (state.term() == 0) return RemoveAll(path);
  return BelongsTo(state, path,
                   " under etcd, and may be behind the shard's other members: give --etcd and --cluster, or remove its "
                   "MEMBER file to use it alone");
}

}  // namespace emberps::server
