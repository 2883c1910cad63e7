// A server verifies, and restores or serves, a checkpoint of any manifest, indexes and blocks, with the right
// checksums.
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/hashing.h"
#include "server/checkpoint/restore.h"
#include "server/storage/frame.h"
#include "tests/fuzz/fuzzed_server.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sample_requests.h"

namespace emberps::fuzz {
namespace {

using server::CheckpointFolder, server::FrameHeader, server::Progress;

// The manifest comes first. Each part that it lists is then its blocks, and its index.
enum Kind : char { kManifest = 'M', kBlock = 'B', kIndex = 'I' };

constexpr const char* kName = "saved";

CheckpointFolder FolderOf(const ServerOptions& options) {
  return Required(CheckpointFolder::In(options.checkpoint_dir, kName));
}

v1::CheckpointReply Complete(FuzzedServer& server, const v1::CheckpointRequest& request) {
  v1::CheckpointReply reply;
  while (!reply.done()) Require(server.Checkpoint(request, reply));
  return reply;
}

void Save(FuzzedServer& server, uint64_t id, const v1::CheckpointRequest::Save& save) {
  v1::CheckpointRequest request;
  request.set_operation(id);
  request.set_name(kName);
  *request.mutable_save() = save;
  const v1::Manifest manifest = Complete(server, request).saved();
  *request.mutable_publish()->mutable_manifest() = manifest;
  request.mutable_publish()->set_overwrite(true);
  Complete(server, request);
  request.mutable_end();
  v1::CheckpointReply reply;
  Require(server.Checkpoint(request, reply));
}

Input TakeApart(const CheckpointFolder& folder) {
  const v1::Manifest manifest = Required(folder.ReadManifest());
  Input input = {{kManifest, manifest.SerializeAsString()}};
  for (const v1::Part& part : manifest.shards(0).parts()) {
    const std::string file = ReadBytes(folder.PartPath(part.save_id(), 0));
    for (size_t offset = 0; offset < file.size();) {
      FrameHeader header{};
      std::memcpy(&header, &file[offset], sizeof header);
      input.push_back(
          {offset == part.index_offset() ? kIndex : kBlock, file.substr(offset + sizeof header, header.payload_bytes)});
      offset += header.frame_bytes();
    }
  }
  return input;
}

// Takes the part's pieces from the front of `pieces`, and puts its sizes and checksums right.
std::string AssemblePart(std::span<const Piece>& pieces, v1::Part& part) {
  const auto end = std::ranges::find(pieces, kIndex, &Piece::kind);
  v1::PartIndex index;
  if (end != pieces.end()) index.ParseFromString(end->bytes);
  std::string file;
  int number = 0;
  for (const Piece& block : std::span(pieces.begin(), end)) {
    if (number < index.blocks_size()) {
      index.mutable_blocks(number)->set_offset(file.size());
      index.mutable_blocks(number)->set_checksum(HashBytes(block.bytes));
    }
    absl::StrAppend(&file, FrameHeader::For(block.bytes).Seal(number++), block.bytes);
  }
  pieces = {end == pieces.end() ? end : end + 1, pieces.end()};
  const std::string payload = index.SerializeAsString();
  part.set_index_offset(file.size());
  part.set_num_blocks(number);
  part.set_index_checksum(HashBytes(payload));
  absl::StrAppend(&file, FrameHeader::For(payload).Seal(number), payload);
  part.set_bytes(file.size());
  return file;
}

void StartFrom(const Input& input, Build build, ServerOptions options) {
  v1::Manifest manifest;
  if (input.empty() || !manifest.ParseFromString(input.front().bytes)) return;
  const CheckpointFolder folder = FolderOf(options);
  std::vector<std::filesystem::path> parts;
  const absl::Cleanup remove_parts = [&] {
    for (const std::filesystem::path& part : parts) std::filesystem::remove(part);
  };
  std::span<const Piece> pieces = std::span(input).subspan(1);
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    for (v1::Part& part : *manifest.mutable_shards(shard)->mutable_parts()) {
      WriteBytes(parts.emplace_back(folder.PartPath(part.save_id(), shard)), AssemblePart(pieces, part));
    }
  }
  const std::string payload = manifest.SerializeAsString();
  WriteBytes(folder.path() / "MANIFEST", absl::StrCat(FrameHeader::For(payload).Seal(0), payload));

  // The list leaves out a checkpoint whose manifest is refused.
  if (Required(CheckpointFolder::List(options.checkpoint_dir)).empty()) return;
  Progress progress;
  const bool sound = VerifyCheckpoint(folder, manifest, options.shard, progress).ok();
  (manifest.has_serving_type() ? options.serve : options.restore) = kName;
  const absl::StatusOr<std::unique_ptr<FuzzedServer>> server = FuzzedServer::Open(build, options);
  Require(server.ok() || !sound, "it passes verify, and then: " + server.status().ToString());
  if (server.ok()) (*server)->UseAndClose();
}

}  // namespace

std::vector<Input> Seeds() {
  std::vector<Input> seeds;
  for (const std::vector<v1::WriteRequest>& history : SampleHistories()) {
    const ServerOptions options = SmallServer();
    const std::unique_ptr<FuzzedServer> server = Required(FuzzedServer::Open(Build::kWhole, options));
    v1::CheckpointRequest::Save save;
    save.set_incremental(true);
    for (size_t number = 1; number <= history.size(); ++number) {
      Require(server->Write(history[number - 1]));
      if (number % 4 == 0) Save(*server, number, save);
    }
    seeds.push_back(TakeApart(FolderOf(options)));
    save.set_incremental(false);
    save.set_serving_type(seeds.size() % 4 == 1 ? v1::INT8 : v1::FLOAT16);
    Save(*server, 100, save);
    seeds.push_back(TakeApart(FolderOf(options)));
  }
  return seeds;
}

const google::protobuf::Message* MessageOf(char kind) {
  if (kind == kManifest) return &v1::Manifest::default_instance();
  return kind == kIndex ? &v1::PartIndex::default_instance() : nullptr;
}

void Run(const Input& input) {
  StartFrom(input, Build::kLight, ServerInLastingFolder());
  if (OnceIn(kInputsPerWholeServer)) StartFrom(input, Build::kWhole, SmallServer());
}

}  // namespace emberps::fuzz
