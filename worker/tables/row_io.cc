#include "worker/tables/row_io.h"

#include <algorithm>

#include "common/math/codec.h"
#include "common/text.h"

namespace emberps {
namespace {

// What a block of a reply must hold.
struct ExpectedBlock {
  uint64_t known_version;
  size_t rows;
  size_t found;
};

absl::Status CheckAnswer(const TableRows& asked, const ExpectedBlock& expected, const v1::ReadReply::Block& block) {
  const RemoteTable& table = *asked.table;
  if (block.dim() != table.dim) {
    return absl::FailedPreconditionError(absl::StrCat("table ", Quoted(table.name()), " now has dim ", block.dim(),
                                                      " instead of ", table.dim, ": open it again"));
  }
  const bool unchanged = block.version() != 0 && block.version() == expected.known_version;
  if (block.values().size() == EncodedBytes(asked.wire_type, unchanged ? 0 : expected.rows * table.dim) &&
      block.found().size() == expected.found) {
    return absl::OkStatus();
  }
  return absl::InternalError("its answer does not fit the request");
}

// Returns whether every answer was of the origin that the cluster asks for.
absl::StatusOr<bool> ReadOnce(Cluster& cluster, const Routing& routing, std::span<const TableRows> batch,
                              v1::ReadRequest::Missing missing, const RetryPolicy& policy,
                              const BlockHandlers& handlers) {
  const uint64_t origin = cluster.origin();
  bool as_asked = true;
  std::optional<uint64_t> current;
  std::vector<float> decoded;
  Calls calls(cluster, policy);
  for (const Routing::Message& message : routing.messages()) {
    if (calls.failed()) break;
    v1::ReadRequest request;
    request.set_missing(missing);
    request.set_origin(origin);
    std::vector<ExpectedBlock> expected;
    for (const Routing::Slice& slice : message.slices) {
      v1::ReadRequest::Block& block = *request.add_blocks();
      *block.mutable_table() = batch[slice.table].table->Ref();
      block.set_value_type(batch[slice.table].wire_type);
      PackParts(batch[slice.table].ids, 1, slice.positions, *block.mutable_ids());
      handlers.ask(message.server, slice, block);
      const size_t bags = Unpacked<uint32_t>(block.bag_sizes()).size();
      expected.push_back({block.known_version(), bags > 0 ? bags : slice.positions.size(),
                          block.want_found() ? slice.positions.size() : 0});
    }
    calls.Start(message.server, kRead, std::move(request), [&, expected = std::move(expected)](v1::ReadReply& reply) {
      as_asked &= reply.origin() == origin;
      // The client switches to a new origin only when every server that answers has switched.
      current = current.value_or(reply.current_origin()) == reply.current_origin() ? reply.current_origin() : origin;
      if (static_cast<size_t>(reply.blocks_size()) != expected.size())
        return absl::InternalError("its answer does not fit the request");
      for (int i = 0; i < reply.blocks_size(); ++i) {
        const TableRows& asked = batch[message.slices[i].table];
        const v1::ReadReply::Block& block = reply.blocks(i);
        EMBER_RETURN_IF_ERROR(CheckAnswer(asked, expected[i], block));
        cluster.health().clamped_values().Add(block.clamped(), "read from", *asked.table);
        handlers.take(message.server, message.slices[i], block,
                      UnpackedFloats(asked.wire_type, block.values(), decoded));
      }
      return absl::OkStatus();
    });
  }
  EMBER_RETURN_IF_ERROR(calls.Finish());
  if (as_asked) cluster.ChangeOrigin(origin, current.value_or(origin));
  return as_asked;
}

absl::StatusOr<uint64_t> SendChange(Cluster& cluster, const v1::RowChange& kind, std::span<const TableRows> batch,
                                    const RetryPolicy& policy, std::optional<size_t> only_server) {
  uint64_t removed = 0;
  const Routing routing(cluster, batch);
  if (routing.messages().empty()) return removed;
  Calls calls(cluster, policy);
  for (const Routing::Message& message : routing.messages()) {
    if (calls.failed() || message.server != only_server.value_or(message.server)) continue;
    v1::WriteRequest request;
    *request.mutable_rows() = kind;
    for (const Routing::Slice& slice : message.slices) routing.Pack(slice, *request.mutable_rows()->add_blocks());
    calls.Start(message.server, kWrite, std::move(request), [&](v1::WriteReply& reply) {
      removed += reply.removed();
      return absl::OkStatus();
    });
  }
  EMBER_RETURN_IF_ERROR(calls.Finish());
  return removed;
}

}  // namespace

void ScatterRows(std::span<const float> values, std::span<const uint32_t> positions, size_t dim,
                 std::span<float> rows) {
  for (size_t i = 0; i < positions.size(); ++i) {
    const size_t at = positions[i] * dim;
    CopyRow(&values[i * dim], std::min(dim, rows.size() - at), &rows[at]);
  }
}

absl::Status ReadBlocks(Cluster& cluster, std::span<const TableRows> batch, v1::ReadRequest::Missing missing,
                        const RetryPolicy& policy, const BlockHandlers& handlers, RoundTrips* round_trips) {
  constexpr int kMaxTries = 4;
  const Routing routing(cluster, batch);
  if (routing.messages().empty()) return absl::OkStatus();
  for (int tries = 0; tries < kMaxTries; ++tries) {
    if (round_trips != nullptr) ++*round_trips;
    EMBER_ASSIGN_OR_RETURN(const bool of_one_origin, ReadOnce(cluster, routing, batch, missing, policy, handlers));
    if (of_one_origin) return absl::OkStatus();
    // The answers may be a mixture from before and after a restore. Once all servers have it, they are read again.
    EMBER_RETURN_IF_ERROR(cluster.Reach(Cluster::Origins::kSame, policy));
  }
  return absl::FailedPreconditionError("the servers are being restored");
}

absl::Status WriteRows(Cluster& cluster, v1::RowChange::Operation operation, std::span<const TableRows> batch,
                       const RetryPolicy& policy, std::optional<size_t> only_server) {
  v1::RowChange kind;
  kind.set_operation(operation);
  return SendChange(cluster, kind, batch, policy, only_server).status();
}

void StartPushes(Calls& calls, std::vector<PackedMessage> messages) {
  for (PackedMessage& message : messages) {
    v1::WriteRequest request;
    for (PackedMessage::Block& block : message.blocks) *request.mutable_rows()->add_blocks() = std::move(block.rows);
    calls.Start(message.server, kWrite, std::move(request));
  }
}

absl::StatusOr<uint64_t> ShrinkRows(Cluster& cluster, const v1::ShrinkRule& rule, const RemoteTable& table,
                                    std::span<const uint64_t> ids) {
  v1::RowChange kind;
  kind.set_operation(v1::RowChange::SHRINK);
  *kind.mutable_shrink() = rule;
  const TableRows rows{&table, ids};
  return SendChange(cluster, kind, {&rows, 1}, cluster.retry_policy(), std::nullopt);
}

absl::Status AssignDense(Cluster& cluster, const RemoteTable& table, std::span<const float> values,
                         const RetryPolicy& policy, std::optional<size_t> only_server) {
  std::vector<float> padded(table.dense_ids.size() * table.dim);
  std::ranges::copy(values, padded.begin());
  const TableRows rows{&table, table.dense_ids, padded};
  return WriteRows(cluster, v1::RowChange::ASSIGN, {&rows, 1}, policy, only_server);
}

}  // namespace emberps
