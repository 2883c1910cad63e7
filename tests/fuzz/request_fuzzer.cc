// Writes, reads and scans as any client may send them. Whatever a server accepts, it must also replay.
#include "common/packed.h"
#include "emberps_v1/status.pb.h"
#include "tests/fuzz/fuzzed_server.h"
#include "tests/fuzz/fuzzer.h"

namespace emberps::fuzz {
namespace {

enum Kind : char { kWrite = 'W', kRead = 'R', kScan = 'S' };

// Opening a server takes as long as many inputs, so they share one, and each leaves it without tables.
Node& SharedServer() {
  constexpr int kInputsPerStart = 200;
  static const ServerOptions options = SmallServer(FreshFolder());
  static std::unique_ptr<Node> server;
  if (static int inputs = 0; inputs++ % kInputsPerStart == 0) {
    server.reset();
    server = Required(Node::Open(options));
    // Its threads must end before RocksDB's static objects, which are younger than `server`.
    if (inputs == 1) std::atexit([] { server.reset(); });
  }
  return *server;
}

void DropTables(Node& server) {
  v1::ServerStatus status;
  Require(server.Describe(/*brief=*/false, status));
  for (const v1::TableInfo& table : status.tables()) {
    v1::WriteRequest drop;
    drop.mutable_drop_table()->set_name(table.spec().name());
    Require(Write(server, drop));
  }
}

}  // namespace

std::vector<Input> Seeds() {
  v1::ReadRequest bags = SampleRead();
  bags.mutable_blocks(0)->set_want_found(true);
  AppendPacked<uint32_t>(*bags.mutable_blocks(0)->mutable_bag_sizes(), std::array<uint32_t, 3>{2, 0, 1});
  AppendPacked<float>(*bags.mutable_blocks(0)->mutable_weights(), std::array<float, 3>{1, 2, 3});
  v1::ScanRequest scan;
  scan.mutable_table()->set_name("t");
  std::vector<Input> seeds;
  for (const std::vector<v1::WriteRequest>& history : SampleHistories()) {
    Input& seed = seeds.emplace_back();
    for (const v1::WriteRequest& request : history) seed.push_back({kWrite, request.SerializeAsString()});
    seed.push_back({kRead, SampleRead().SerializeAsString()});
    seed.push_back({kRead, bags.SerializeAsString()});
    // A scan waits for a write-back, which is slow.
    if (seeds.size() == 2) seed.push_back({kScan, scan.SerializeAsString()});
  }
  return seeds;
}

const google::protobuf::Message* MessageOf(char kind) {
  if (kind == kWrite) return &v1::WriteRequest::default_instance();
  if (kind == kRead) return &v1::ReadRequest::default_instance();
  return &v1::ScanRequest::default_instance();
}

void Run(const Input& input) {
  Node& server = SharedServer();
  for (const auto& [kind, bytes] : input) {
    if (v1::WriteRequest write; kind == kWrite && write.ParseFromString(bytes)) {
      Write(server, write).IgnoreError();
    } else if (v1::ReadRequest read; kind == kRead && read.ParseFromString(bytes)) {
      v1::ReadReply reply;
      if (Read(server, read, reply).ok()) Require(reply.blocks_size() == read.blocks_size(), "a block is not answered");
    } else if (v1::ScanRequest scan; kind == kScan && scan.ParseFromString(bytes)) {
      v1::ScanReply reply;
      server.Scan(scan, reply, Soon()).IgnoreError();
    }
  }
  DropTables(server);
}

}  // namespace emberps::fuzz
