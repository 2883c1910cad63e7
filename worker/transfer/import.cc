#include <filesystem>

#include "common/status.h"
#include "common/text.h"
#include "worker/transfer/definition.h"
#include "worker/transfer/import_passes.h"
#include "worker/transfer/npy_header.h"
#include "worker/transfer/paddle_files.h"
#include "worker/transfer/safetensors_file.h"
#include "worker/transfer/text_file.h"

namespace emberps {
namespace {

absl::StatusOr<FileFormat> DetectFormat(const std::string& path) {
  // Paddle's lines would pass for rows of text.
  std::error_code unreadable;
  if (std::filesystem::is_directory(path, unreadable) || PaddleShardOf(path)) {
    return absl::InvalidArgumentError(
        Quoted(path) + " is a folder or is named like a part of a PaddlePaddle table; if it is one, import it as such");
  }
  return path.ends_with(".safetensors") || LooksLikeSafetensors(path) || LooksLikeNpy(path) ? FileFormat::kSafetensors
                                                                                            : FileFormat::kText;
}

}  // namespace

absl::StatusOr<Imported> Import(Worker& worker, const std::string& table, const std::string& path,
                                const TransferOptions& options) {
  EMBER_ASSIGN_OR_RETURN(const FileFormat format, options.format ? *options.format : DetectFormat(path));
  const bool numbered = options.ids == IdKind::kRows;
  if (options.id_column && numbered) return BadInput("--ids rows leaves no use for --id_column");
  TextLayout layout;
  if (format == FileFormat::kText) {
    EMBER_ASSIGN_OR_RETURN(layout, DetectTextLayout(path, options));
  } else if (options.id_column || options.header || options.ids == IdKind::kStrings) {
    return BadInput("--id_column, --header and --ids strings are for text, which ", Quoted(path), " is not");
  }
  const auto read = [&](const std::optional<SparseSpec>& spec, const RowHandler& on_rows) {
    return format == FileFormat::kText ? ReadText(path, layout, spec, on_rows)
                                       : ReadSafetensors(path, numbered, spec, on_rows);
  };
  EMBER_ASSIGN_OR_RETURN(const std::optional<SparseSpec> existing, FindDefinition(worker, table));

  PassCounter passes(options.on_progress);
  bool has_counts = false;
  const RowHandler check = [&](const RowBatch& batch, double fraction) {
    has_counts = !batch.shows.empty();
    return passes.Checked(batch.ids.size(), fraction);
  };
  EMBER_ASSIGN_OR_RETURN(SparseSpec spec, read(existing, check));
  spec.name = table;
  if (!existing && has_counts && !KeepsCounts(spec)) spec.keep_counts = true;
  EMBER_ASSIGN_OR_RETURN(const SparseTable target, existing ? worker.OpenSparse(table) : worker.OpenSparse(spec));

  const RowHandler write = [&](const RowBatch& batch, double /*fraction*/) {
    RowExtras extras;
    if (KeepsCounts(spec)) extras.counts = {.occurrences = batch.shows, .shows = batch.shows, .clicks = batch.clicks};
    EMBER_RETURN_IF_ERROR(target.Assign(batch.ids, batch.rows, extras));
    return passes.Written(batch.ids.size());
  };
  EMBER_RETURN_IF_ERROR(passes.Outcome(read(spec, write).status()));

  Imported imported{.rows = passes.written(), .notices = layout.notices};
  if (has_counts && !KeepsCounts(spec)) {
    imported.notices.push_back("table " + Quoted(table) + " keeps no counts, so the shows and clicks are left out");
  }
  return imported;
}

}  // namespace emberps
