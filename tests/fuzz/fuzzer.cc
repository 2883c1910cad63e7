// libFuzzer's entry points.
#include "tests/fuzz/fuzzer.h"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/fuzz/mutate_message.h"
#include "tests/support/temp_dir.h"

namespace emberps::fuzz {
namespace {

// Before each piece's kind.
constexpr absl::string_view kSeparator = "\n#piece ";

bool searching = false;
uint64_t inputs_run = 0;

Input Decode(const uint8_t* data, size_t size) {
  Input input;
  input.reserve(16);
  const absl::string_view bytes(reinterpret_cast<const char*>(data), size);
  for (const absl::string_view piece : absl::StrSplit(bytes, kSeparator, absl::SkipEmpty())) {
    input.push_back({piece.front(), std::string(piece.substr(1))});
  }
  return input;
}

std::string Encode(const Input& input) {
  std::string bytes;
  for (const Piece& piece : input) absl::StrAppend(&bytes, kSeparator, std::string(1, piece.kind), piece.bytes);
  return bytes;
}

void MutateInput(Input& input, std::minstd_rand& random) {
  Piece& piece = input[random() % input.size()];
  if (input.size() > 1 && random() % 4 == 0) {
    // Often, since libFuzzer then keeps the shorter input if it finds as much, and short inputs run faster.
    input.erase(input.begin() + (&piece - input.data()));
  } else if (random() % 16 == 0) {
    const Piece moved = piece;
    if (random() % 2 == 0) input.erase(input.begin() + (&piece - input.data()));
    input.insert(input.begin() + random() % (input.size() + 1), moved);
  } else if (const google::protobuf::Message* prototype = MessageOf(piece.kind); prototype && random() % 16 != 0) {
    const std::unique_ptr<google::protobuf::Message> message(prototype->New());
    message->ParseFromString(piece.bytes);
    MutateMessage(*message, random);
    piece.bytes = message->SerializeAsString();
  } else {
    MutateBytes(piece.bytes);
  }
}

}  // namespace

bool OnceIn(uint64_t inputs) { return !searching || inputs_run % inputs == 0; }

void Require(bool condition, absl::string_view what) {
  if (condition) return;
  std::cerr << "fuzzer: " << what << '\n';
  std::abort();
}

std::filesystem::path FreshFolder() {
  static const TempDir root;
  std::filesystem::path folder = root.path() / "run";
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  return folder;
}

void WriteBytes(const std::filesystem::path& path, absl::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!file.is_open() && std::filesystem::create_directories(path.parent_path())) file.open(path, std::ios::binary);
  Require((file << bytes).flush().good(), "cannot write " + path.string());
}

std::string ReadBytes(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  Require(file.good(), "cannot read " + path.string());
  return (std::ostringstream() << file.rdbuf()).str();
}

// The seeds go into the corpus, if the last argument is one.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  google::protobuf::SetLogHandler(nullptr);
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  searching = std::count(*argv, *argv + *argc, absl::string_view("-runs=0")) == 0;
  int number = 0;
  for (const Input& seed : Seeds()) WriteBytes(corpus / absl::StrCat("seed-", number++), Encode(seed));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Input input = Decode(data, size);
  if (input.empty()) return size;
  std::minstd_rand random(seed);
  MutateInput(input, random);
  return Encode(input).copy(reinterpret_cast<char*>(data), most);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ++inputs_run;
  Run(Decode(data, size));
  return 0;
}

}  // namespace emberps::fuzz
