#pragma once

#include <map>
#include <string>
#include <vector>

#include "emberps/worker.h"
#include "emberps_v1/status.pb.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {

using Floats = std::vector<float>;
using IdList = std::vector<uint64_t>;

IdList IdRange(uint64_t first, size_t count);
Floats RandomFloats(size_t count, int seed);
Floats LookedUp(const SparseTable& table, const IdList& ids);
// Each row's weights, then its shows and clicks if it has them.
std::map<uint64_t, Floats> Scanned(const SparseTable& table);

Worker ConnectReader(const std::vector<std::string>& servers);
v1::ServerStatus StatusOfServer(const std::string& address);

// With this, a weight is minus the sum of the gradients applied to it.
SparseSpec Counting(size_t dim = 1);

// Servers and a lone worker.
struct TestSite {
  explicit TestSite(int servers, const std::vector<std::string>& flags = {}, const Strategy& strategy = {})
      : cluster(servers, flags), worker(Must(Worker::Connect({.servers = cluster.servers(), .strategy = strategy}))) {}
  // The test may have stopped the servers.
  ~TestSite() { worker.Abandon(); }

  // One step, applied when it returns. With no gradients, they are all 1.
  void Train(const SparseTable& table, const IdList& ids, const Floats& gradients = {}, const Counts& counts = {});

  TestCluster cluster;
  Worker worker;
};

}  // namespace emberps
