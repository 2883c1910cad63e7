// Writes, reads and scans as any client may send them. Whatever a server accepts, it must also replay.
#include "absl/strings/str_cat.h"
#include "common/packed.h"
#include "emberps_v1/status.pb.h"
#include "tests/fuzz/fuzzed_server.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/sample_requests.h"

namespace emberps::fuzz {
namespace {

enum Kind : char { kWrite = 'W', kRead = 'R', kScan = 'S' };

void Send(const Input& input, FuzzedServer& server) {
  for (const auto& [kind, bytes] : input) {
    if (v1::WriteRequest write; kind == kWrite && write.ParseFromString(bytes)) {
      server.Write(write).IgnoreError();
    } else if (v1::ReadRequest read; kind == kRead && read.ParseFromString(bytes)) {
      v1::ReadReply reply;
      if (server.Read(read, reply).ok()) Require(reply.blocks_size() == read.blocks_size(), "a block is not answered");
    } else if (v1::ScanRequest scan; kind == kScan && scan.ParseFromString(bytes)) {
      v1::ScanReply reply;
      server.Scan(scan, reply).IgnoreError();
    }
  }
}

// The tables and some of their rows, as far as a restart must keep them.
std::string Contents(FuzzedServer& server) {
  std::string contents;
  v1::ServerStatus status = server.Describe();
  for (v1::TableInfo& table : *status.mutable_tables()) {
    // A whole server may expire rows at any time.
    if (table.spec().expire_after_s() != 0) continue;
    table.clear_overflows();
    v1::ReadReply reply;
    Require(server.Read(SampleRead(table.spec().name()), reply));
    absl::StrAppend(&contents, table.SerializeAsString(), reply.blocks(0).values());
  }
  return contents;
}

void SendAndRestart(const Input& input, Build build) {
  const ServerOptions options = SmallServer();
  std::unique_ptr<FuzzedServer> server = Required(FuzzedServer::Open(build, options));
  Send(input, *server);
  const std::string contents = Contents(*server);
  server.reset();
  absl::StatusOr<std::unique_ptr<FuzzedServer>> restarted = FuzzedServer::Open(build, options);
  if (build == Build::kLight && absl::IsUnavailable(restarted.status())) return;
  Require(Contents(*Required(std::move(restarted))) == contents, "a restart changes a table");
}

}  // namespace

std::vector<Input> Seeds() {
  v1::ReadRequest bags = SampleRead("t");
  bags.mutable_blocks(0)->set_want_found(true);
  AppendPacked<uint32_t>(*bags.mutable_blocks(0)->mutable_bag_sizes(), std::array<uint32_t, 3>{2, 0, 1});
  AppendPacked<float>(*bags.mutable_blocks(0)->mutable_weights(), std::array<float, 3>{1, 2, 3});
  v1::ScanRequest scan;
  scan.mutable_table()->set_name("t");
  std::vector<Input> seeds;
  for (const std::vector<v1::WriteRequest>& history : SampleHistories()) {
    Input& seed = seeds.emplace_back();
    for (const v1::WriteRequest& request : history) seed.push_back({kWrite, request.SerializeAsString()});
    seed.push_back({kRead, SampleRead("t").SerializeAsString()});
    seed.push_back({kRead, bags.SerializeAsString()});
    seed.push_back({kScan, scan.SerializeAsString()});
  }
  return seeds;
}

const google::protobuf::Message* MessageOf(char kind) {
  if (kind == kWrite) return &v1::WriteRequest::default_instance();
  if (kind == kRead) return &v1::ReadRequest::default_instance();
  return &v1::ScanRequest::default_instance();
}

void Run(const Input& input) {
  Send(input, *Required(FuzzedServer::Open(Build::kLight, ServerInLastingFolder())));
  if (OnceIn(50)) SendAndRestart(input, Build::kLight);
  if (OnceIn(kInputsPerWholeServer)) SendAndRestart(input, Build::kWhole);
}

}  // namespace emberps::fuzz
