#pragma once

#include <gmock/gmock.h>

#include <map>
#include <vector>

#include "emberps/transfer.h"
#include "emberps/worker.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {

// By id: the weights, then the shows and clicks if there are any.
using RowMap = std::map<uint64_t, std::vector<float>>;

inline void AddRows(const RowBatch& batch, RowMap& rows) {
  for (size_t i = 0; i < batch.ids.size(); ++i) {
    const size_t dim = batch.rows.size() / batch.ids.size();
    std::vector<float>& row = rows[batch.ids[i]] = {batch.rows.data() + i * dim, batch.rows.data() + (i + 1) * dim};
    if (!batch.shows.empty()) row.insert(row.end(), {batch.shows[i], batch.clicks[i]});
  }
}

class TransferTest : public testing::Test {
 protected:
  RowMap RowsOf(const std::string& table) {
    RowMap rows;
    Scanner scanner = Must(Must(worker_.OpenSparse(table)).Scan());
    for (RowBatch batch; Must(scanner.Next(batch));) AddRows(batch, rows);
    return rows;
  }

  std::string PathOf(const std::string& name) const { return folder_.path() / name; }

  TempDir folder_;
  TestCluster cluster_{2};
  Worker worker_ = Must(Worker::Connect({.servers = cluster_.servers(), .strategy = Strategy::Sync()}));
};

}  // namespace emberps
