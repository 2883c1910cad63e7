#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/status/status.h"

namespace emberps::peers {

// A new folder under TMPDIR, removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder() = default;
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
  }

  absl::Status Create() {
    std::error_code error;
    std::string name = std::filesystem::temp_directory_path(error) / "ps_peers-XXXXXX";
    if (error) return absl::NotFoundError("there is no temporary folder: " + error.message());
    if (mkdtemp(name.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot make " + name);
    path_ = name;
    return absl::OkStatus();
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace emberps::peers
