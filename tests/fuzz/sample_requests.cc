#include "tests/fuzz/sample_requests.h"

#include <google/protobuf/text_format.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "common/packed.h"
#include "common/table_spec.h"
#include "tests/fuzz/fuzzer.h"

namespace emberps::fuzz {
namespace {

constexpr std::array<uint64_t, 3> kIds = {0, 7, UINT64_MAX};
constexpr size_t kDim = 3;

v1::WriteRequest FromText(const std::string& text) {
  v1::WriteRequest request;
  Require(google::protobuf::TextFormat::ParseFromString(text, &request), text);
  return request;
}

v1::WriteRequest RowsChange(v1::RowChange::Operation operation, const std::string& table, size_t ids, size_t dim) {
  v1::WriteRequest request;
  request.mutable_rows()->set_operation(operation);
  v1::RowBlock& block = *request.mutable_rows()->add_blocks();
  block.mutable_table()->set_name(table);
  AppendPacked<uint64_t>(*block.mutable_ids(), std::span(kIds).first(ids));
  AppendPacked<float>(*block.mutable_values(), std::vector<float>(ids * dim, 0.25F));
  return request;
}

std::vector<v1::WriteRequest> SparseHistory(const std::string& spec, size_t state_floats, bool counts) {
  v1::WriteRequest push = RowsChange(v1::RowChange::PUSH, "t", 3, kDim);
  *push.mutable_id() = FromText("id { client: 5 number: 2 lowest_open: 1 }").id();
  v1::WriteRequest assign = RowsChange(v1::RowChange::ASSIGN, "t", 2, kDim);
  v1::RowBlock& assigned = *assign.mutable_rows()->mutable_blocks(0);
  AppendPacked<float>(*assigned.mutable_state(), std::vector<float>(2 * state_floats, 1));
  AppendPacked<uint32_t>(*assigned.mutable_idle_s(), std::array<uint32_t, 2>{0, 100});
  if (counts) {
    AppendPacked<float>(*assigned.mutable_counts(), std::vector<float>(6, 2));
    AppendPacked<float>(*push.mutable_rows()->mutable_blocks(0)->mutable_counts(), std::vector<float>(9, 1));
  }
  v1::WriteRequest shrink = RowsChange(v1::RowChange::SHRINK, "t", 2, 0);
  shrink.MergeFrom(FromText(counts ? "rows { shrink { decay: 0.5 min_score: 0.1 } }"
                                   : "rows { shrink { decay: 1 max_idle_s: 50 } }"));
  return {FromText("id { client: 5 number: 1 lowest_open: 1 } connect {}"),
          FromText(absl::StrCat("create_table { id: 1 spec { name: 't' dim: ", kDim, " ", spec, " } }")),
          push,
          assign,
          FromText("set_learning_rate { table { name: 't' } lr: 0.5 }"),
          RowsChange(v1::RowChange::ADD, "t", 3, kDim),
          shrink,
          RowsChange(v1::RowChange::REMOVE, "t", 1, 0)};
}

}  // namespace

std::vector<std::vector<v1::WriteRequest>> SampleHistories() {
  return {SparseHistory("sgd { momentum: 0.9 } uniform {}", kDim, false),
          SparseHistory("adagrad {} normal {} value_type: FLOAT16 admit_count: 2", kDim, true),
          SparseHistory("rowwise_adagrad {} value_type: BFLOAT16 admit_probability: 0.5", 1, false),
          SparseHistory("adam {} keep_counts: true average_occurrences: true max_weight: 1", 2 * kDim + 2, true),
          SparseHistory("ftrl { l1: 0.1 } admit_score: 1 expire_after_s: 1000", 2 * kDim, true),
          {FromText("create_table { id: 1 spec { name: 't' shape: [2, 3] adam {} } }"),
           FromText("mark_filled { name: 't' }"), FromText("create_table { id: 2 spec { name: 'u' dim: 1 sgd {} } }"),
           FromText("drop_table { name: 'u' }")}};
}

v1::ReadRequest SampleRead(const std::string& table) {
  v1::ReadRequest request;
  request.set_missing(v1::ReadRequest::INITIAL_VALUE);
  request.add_blocks()->mutable_table()->set_name(table);
  AppendPacked<uint64_t>(*request.mutable_blocks(0)->mutable_ids(), kIds);
  return request;
}

v1::WriteRequest SamplePush(const v1::TableSpec& table) {
  return RowsChange(v1::RowChange::PUSH, table.name(), kIds.size(), RowDim(table));
}

}  // namespace emberps::fuzz
