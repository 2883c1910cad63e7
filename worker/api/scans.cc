// The calls that go through a whole table.
#include "common/table_spec.h"
#include "common/text.h"
#include "emberps/table.h"
#include "worker/session.h"
#include "worker/tables/catalog_calls.h"
#include "worker/tables/row_scan.h"

namespace emberps {

absl::StatusOr<uint64_t> SparseTable::Shrink(const ShrinkOptions& options, const OnProgress& on_progress) const {
  v1::ShrinkRule rule;
  rule.set_decay(options.decay);
  rule.set_min_score(options.min_score);
  rule.set_max_idle_s(options.max_idle.count());
  EMBER_RETURN_IF_ERROR(WithContext(ValidateShrink(table_->spec, rule), "table " + Quoted(name())));
  EMBER_RETURN_IF_ERROR(session_->Drain());
  Cluster& cluster = session_->cluster();
  EMBER_ASSIGN_OR_RETURN(const v1::TableInfo info, FindTable(cluster, table_->Ref()));
  // Each page is an ordinary change, so a restart of a server decays no row twice.
  RowScan scan(cluster, table_, /*ids_only=*/true);
  v1::ScanReply page;
  for (uint64_t done = 0, removed = 0;;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, scan.Next(page));
    if (!more) return removed;
    const std::span<const uint64_t> ids = Unpacked<uint64_t>(page.ids());
    EMBER_ASSIGN_OR_RETURN(const uint64_t removed_now, ShrinkRows(cluster, rule, *table_, ids));
    removed += removed_now;
    done += ids.size();
    if (on_progress) EMBER_RETURN_IF_ERROR(on_progress(done, std::max(done, info.rows() + info.waiting_rows())));
  }
}

absl::StatusOr<Scanner> SparseTable::Scan() const {
  EMBER_RETURN_IF_ERROR(session_->CheckUsable());
  EMBER_RETURN_IF_ERROR(table_->CheckNotDropped());
  if (!session_->read_only()) EMBER_RETURN_IF_ERROR(session_->Drain());
  // A reader may not have heard of the last restore or switch yet.
  EMBER_RETURN_IF_ERROR(session_->cluster().Reach());
  return Scanner(session_, std::make_unique<RowScan>(session_->cluster(), table_, /*ids_only=*/false));
}

Scanner::Scanner(std::shared_ptr<Session> session, std::unique_ptr<RowScan> scan)
    : session_(std::move(session)), scan_(std::move(scan)) {}
Scanner::Scanner(Scanner&&) noexcept = default;
Scanner& Scanner::operator=(Scanner&&) noexcept = default;
Scanner::~Scanner() = default;

absl::StatusOr<bool> Scanner::Next(RowBatch& batch) {
  batch = {};
  EMBER_RETURN_IF_ERROR(session_->CheckUsable());
  v1::ScanReply page;
  EMBER_ASSIGN_OR_RETURN(const bool more, scan_->Next(page));
  if (!more) return false;
  const std::span<const uint64_t> ids = Unpacked<uint64_t>(page.ids());
  const std::span<const float> values = Unpacked<float>(page.values());
  batch.ids.assign(ids.begin(), ids.end());
  batch.rows.assign(values.begin(), values.end());
  for (const Tally& tally : Unpacked<Tally>(page.counts())) {
    batch.shows.push_back(tally.shows);
    batch.clicks.push_back(tally.clicks);
  }
  return true;
}

}  // namespace emberps
