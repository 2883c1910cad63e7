#include <algorithm>

#include "common/status.h"
#include "common/text.h"
#include "emberps/transfer.h"
#include "worker/transfer/definition.h"
#include "worker/transfer/safetensors_file.h"
#include "worker/transfer/text_file.h"

namespace emberps {
namespace {

// Readers of a file learn from its definition whether the rows have counts.
void RemoveCounts(SparseSpec& spec) {
  spec.keep_counts = false;
  if (KeepsCounts(spec)) spec.admission = AdmitAll{};
}

template <class Writer, class... Style>
absl::StatusOr<uint64_t> ExportWith(const SparseTable& table, const std::string& path, const OnTransfer& on_progress,
                                    Style... style) {
  SparseSpec spec = table.spec();
  EMBER_ASSIGN_OR_RETURN(const double lr, table.LearningRate());
  std::visit([&](auto& optimizer) { optimizer.lr = lr; }, spec.optimizer);
  EMBER_ASSIGN_OR_RETURN(Scanner scanner, table.Scan());
  EMBER_ASSIGN_OR_RETURN(const uint64_t total, table.Size());
  RowBatch batch;
  EMBER_ASSIGN_OR_RETURN(bool more, scanner.Next(batch));
  // A serving copy has no counts, whatever its definition says. Only the scan knows which checkpoint it reads.
  if (more && batch.shows.empty()) RemoveCounts(spec);
  EMBER_ASSIGN_OR_RETURN(Writer writer, Writer::Create(path, spec, style...));
  uint64_t rows = 0;
  while (more) {
    EMBER_RETURN_IF_ERROR(writer.Write(batch));
    rows += batch.ids.size();
    if (on_progress) EMBER_RETURN_IF_ERROR(on_progress({.done = rows, .total = std::max(rows, total)}));
    EMBER_ASSIGN_OR_RETURN(more, scanner.Next(batch));
  }
  EMBER_RETURN_IF_ERROR(writer.Finish());
  return rows;
}

}  // namespace

absl::StatusOr<uint64_t> Export(const SparseTable& table, const std::string& path, const TransferOptions& options) {
  const std::string suffix = SuffixOf(path);
  const bool tensors = options.format ? *options.format == FileFormat::kSafetensors : suffix == ".safetensors";
  const bool table_name = suffix == ".csv" || suffix == ".tsv";
  if (tensors ? table_name || (FormatPromisedBy(path) && suffix != ".safetensors")
              : FormatPromisedBy(path).has_value()) {
    return BadInput("this export would not be the ", suffix, " file that ", Quoted(path), " promises; end its name in ",
                    !options.format ? ".safetensors, .csv, .tsv or .txt"
                    : tensors       ? ".safetensors"
                                    : ".csv, .tsv or .txt");
  }
  if (tensors) return ExportWith<SafetensorsWriter>(table, path, options.on_progress);
  return ExportWith<TextWriter>(table, path, options.on_progress,
                                suffix == ".csv"   ? ','
                                : suffix == ".tsv" ? '\t'
                                                   : kSpaces);
}

}  // namespace emberps
