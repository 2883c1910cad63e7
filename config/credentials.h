#pragma once

#include <string>

#include "absl/status/statusor.h"

// Secrets, read from their files and checked. No error shows any of a file's content.
namespace emberps {

// PEM text. Each part may be empty.
struct TlsFiles {
  // The certificates that vouch for the other end.
  std::string ca;
  std::string cert;
  std::string key;
};

// A file, and the flag or variable that named it. An empty path stands for none.
struct NamedFile {
  std::string source;
  std::string path;
};

// The certificate and the key must come together, and belong to each other.
absl::StatusOr<TlsFiles> ReadTlsFiles(const NamedFile& ca, const NamedFile& cert, const NamedFile& key);

// Returns the token without the white space around it. It is empty only if there is no file.
absl::StatusOr<std::string> ReadToken(const NamedFile& file);

}  // namespace emberps
