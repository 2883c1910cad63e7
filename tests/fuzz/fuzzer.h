// What each fuzzer defines, and what it may use. An input is a list of pieces, such as requests or files, so that a
// mutation can keep a message well-formed and the fuzzer can put the right checksums around it.
#pragma once

#include <google/protobuf/message.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace emberps::fuzz {

struct Piece {
  char kind;
  std::string bytes;
};
using Input = std::vector<Piece>;

// Defined by each fuzzer: valid inputs, the message that a kind of piece holds (null for plain bytes), and one run.
std::vector<Input> Seeds();
const google::protobuf::Message* MessageOf(char kind);
void Run(const Input& input);

// For a slow check. During a search, it is true of one input in so many. When files or a corpus are only repeated, it
// is true of every input, so that a finding shows again.
bool OnceIn(uint64_t inputs);

// Ends the process, which makes the input a finding.
void Require(bool condition, absl::string_view what);
inline void Require(const absl::Status& status) { Require(status.ok(), status.message()); }
template <typename T>
T Required(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// An empty folder. The next call empties it again.
std::filesystem::path FreshFolder();
// Makes the folders that it lacks.
void WriteBytes(const std::filesystem::path& path, absl::string_view bytes);
std::string ReadBytes(const std::filesystem::path& path);

}  // namespace emberps::fuzz
