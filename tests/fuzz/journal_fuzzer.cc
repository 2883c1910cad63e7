// A server starts on a journal of any records, each with the right checksums, and of any bytes between them.
#include "absl/strings/str_cat.h"
#include "server/storage/frame.h"
#include "server/storage/journal.h"
#include "tests/fuzz/fuzzed_server.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sample_requests.h"

namespace emberps::fuzz {
namespace {

using server::DataDir, server::FrameHeader, server::Journal;

enum Kind : char { kRecord = 'R', kBytes = 'B', kSynced = 'S' };

std::string Framed(uint64_t number, const std::string& payload) {
  return absl::StrCat(FrameHeader::For(payload).Seal(number), payload);
}

void StartOn(const Input& input, Build build, const ServerOptions& options) {
  std::string segment;
  std::string synced(sizeof(uint64_t), '\0');
  uint64_t sequence = 0;
  for (const auto& [kind, bytes] : input) {
    if (kind == kSynced) {
      synced = bytes;
    } else {
      segment += kind == kRecord ? Framed(++sequence, bytes) : bytes;
    }
  }
  const std::filesystem::path folder = JournalFolder(options);
  WriteBytes(folder / "SYNCED", Framed(0, synced));
  WriteBytes(folder / "00000000000000000001.log", segment);
  if (const auto server = FuzzedServer::Open(build, options); server.ok()) (*server)->UseAndClose();
}

}  // namespace

std::vector<Input> Seeds() {
  std::vector<Input> seeds;
  for (const std::vector<v1::WriteRequest>& history : SampleHistories()) {
    const ServerOptions options = SmallServer();
    {
      const std::unique_ptr<FuzzedServer> server = Required(FuzzedServer::Open(Build::kLight, options));
      for (const v1::WriteRequest& request : history) Require(server->Write(request));
    }
    Input& seed = seeds.emplace_back();
    Require(Required(Journal::Open(JournalFolder(options)))
                ->Replay(0, [&](uint64_t /*sequence*/, const std::string& payload) {
                  seed.push_back({kRecord, payload});
                  return absl::OkStatus();
                }));
  }
  Input torn = seeds.front();
  torn.push_back({kBytes, Framed(torn.size() + 1, torn.back().bytes).substr(0, sizeof(FrameHeader) + 2)});
  torn.push_back({kSynced, std::string("\3\0\0\0\0\0\0\0", 8)});
  seeds.push_back(torn);
  return seeds;
}

const google::protobuf::Message* MessageOf(char kind) {
  return kind == kRecord ? &v1::Record::default_instance() : nullptr;
}

void Run(const Input& input) {
  StartOn(input, Build::kLight, ServerInLastingFolder());
  if (!OnceIn(kInputsPerWholeServer)) return;
  const ServerOptions options = SmallServer();
  // A whole server refuses a directory that no server has claimed.
  Require(DataDir::Open(options.data_dir, options.shard).status());
  StartOn(input, Build::kWhole, options);
}

}  // namespace emberps::fuzz
