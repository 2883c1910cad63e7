#include "server/storage/store_builder.h"

#include "common/status.h"
#include "server/storage/data_dir.h"

namespace emberps::server {

absl::StatusOr<std::unique_ptr<StoreBuilder>> StoreBuilder::ForNewState(const std::filesystem::path& folder) {
  EMBER_RETURN_IF_ERROR(RemoveAll(folder));
  EMBER_ASSIGN_OR_RETURN(std::shared_ptr<RowStore> store, RowStore::Open(folder / DataDir::kRowsFolder));
  return std::make_unique<StoreBuilder>(std::move(store));
}

absl::Status StoreBuilder::Add(const RowKey& key, absl::string_view row) {
  counts_[key.table].Change(RowKind::kAbsent, HeaderOf(row).kind);
  highest_sequence_ = std::max<uint64_t>(highest_sequence_, HeaderOf(row).sequence);
  return batch_->Put(key, row);
}

absl::Status StoreBuilder::Commit(const RowStore::Metadata& metadata) {
  EMBER_RETURN_IF_ERROR(batch_->Commit(metadata));
  batch_.reset();
  return absl::OkStatus();
}

absl::Status StoreBuilder::Seal(const v1::RecoveryPoint& point) {
  batch_.reset();
  return WriteBack::Seed(*std::exchange(store_, nullptr), counts_, highest_sequence_, point);
}

}  // namespace emberps::server
