#include "server/table/cut.h"

#include <algorithm>

#include "common/status.h"

namespace emberps {

absl::Status Cut::ForEachRow(Visitor visit, Monitor monitor) const {
  using Entry = RowSpill::Bucket::Entry;
  RowSpill::Bucket bucket;
  uint64_t seen = 0;
  for (uint32_t number = 0; number < spill->buckets(); ++number) {
    EMBER_RETURN_IF_ERROR(spill->Load(number, bucket));
    for (const TableAtCut& table : tables) {
      const RowKey first{bucket.first_hash, table.stored.key_prefix(), table.row_floats};
      const auto offer = [&](uint64_t hash, absl::string_view row) {
        if (++seen % 4096 == 0) EMBER_RETURN_IF_ERROR(monitor(seen));
        const Row header = HeaderOf(row);
        return header.sequence > after && (header.present() || after > 0) ? visit(first.table, hash, row)
                                                                          : absl::OkStatus();
      };
      auto next = std::ranges::lower_bound(bucket.entries, first, std::less<>(), &Entry::key);
      // Offers the spilled rows up to `hash`, and says whether the last of them had that very hash.
      const auto catch_up = [&](uint64_t hash) -> absl::StatusOr<bool> {
        bool replaced = false;
        for (; next != bucket.entries.end() && next->key.table == first.table && next->key.hash <= hash; ++next) {
          EMBER_RETURN_IF_ERROR(offer(next->key.hash, StoredBytes(*next->row, first)));
          replaced = next->key.hash == hash;
        }
        return replaced;
      };
      EMBER_RETURN_IF_ERROR(stored->Scan(first, bucket.last_hash, [&](uint64_t hash, absl::string_view row) {
        const absl::StatusOr<bool> replaced = catch_up(hash);
        return !replaced.ok() || *replaced ? replaced.status() : offer(hash, row);
      }));
      EMBER_RETURN_IF_ERROR(catch_up(bucket.last_hash).status());
    }
  }
  return absl::OkStatus();
}

}  // namespace emberps
