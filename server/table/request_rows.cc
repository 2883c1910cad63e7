#include "server/table/request_rows.h"

#include "common/limits.h"
#include "common/packed.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps::server {

absl::Status RequestRows::Add(const Catalog& catalog, Shard shard, const v1::TableRef& ref,
                              const std::string& packed_ids) {
  const std::span<const uint64_t> ids = Unpacked<uint64_t>(packed_ids);
  if (ids.size_bytes() != packed_ids.size()) {
    return absl::InvalidArgumentError(absl::StrCat("ids take 8 bytes each, but those for table ", Quoted(ref.name()),
                                                   " take ", packed_ids.size(), " in all"));
  }
  if (keys_.size() + ids.size() > kMaxIdsPerRequest || blocks_.size() == kMaxTables) {
    return absl::InvalidArgumentError(
        absl::StrCat("a request may hold at most ", kMaxIdsPerRequest, " ids, in ", kMaxTables, " blocks"));
  }
  EMBER_ASSIGN_OR_RETURN(std::shared_ptr<Table> table, catalog.Find(ref));
  const auto begin = static_cast<uint32_t>(keys_.size());
  keys_.resize(begin + ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    keys_[begin + i] = table->KeyOf(ids[i]);
    if (!shard.Owns(keys_[begin + i].hash)) {
      return absl::InvalidArgumentError(absl::StrCat("id ", ids[i], " belongs to shard ",
                                                     RangeOf(HashId(ids[i]), shard.count),
                                                     ", but this server is shard ", shard.ToString()));
    }
  }
  blocks_.push_back({std::move(table), ids, begin});
  return absl::OkStatus();
}

void RequestRows::EmptyLastBlock() {
  keys_.resize(blocks_.back().begin);
  blocks_.back().ids = {};
}

}  // namespace emberps::server
