#include "tools/ps_train/input/layout.h"

#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/libfm_layout.h"
#include "tools/ps_train/input/slot_layout.h"
#include "tools/ps_train/input/table_layout.h"

namespace emberps::train {
namespace {

absl::StatusOr<Format> FormatOfBoth(const InputOptions& options) {
  if (options.format) return *options.format;
  EMBER_ASSIGN_OR_RETURN(const Format format, DetectFormat(options.train));
  if (options.test.empty()) return format;
  EMBER_ASSIGN_OR_RETURN(const Format of_test, DetectFormat(options.test));
  if (of_test == format) return format;
  return absl::InvalidArgumentError(absl::StrCat(Quoted(options.train), " looks like ", FormatName(format), " but ",
                                                 Quoted(options.test), " looks like ", FormatName(of_test),
                                                 "; both must have one format"));
}

bool HasSlots(Format format) { return format == Format::kPaddleSlots || format == Format::kPaddleSigns; }

}  // namespace

absl::StatusOr<Layout> DetectLayout(const InputOptions& options) {
  EMBER_ASSIGN_OR_RETURN(const Format format, FormatOfBoth(options));
  if (IsTable(format)) return TableLayout(options);
  EMBER_ASSIGN_OR_RETURN(Layout layout, HasSlots(format) ? SlotLayout(format, options) : LibFmLayout(format, options));
  // These formats name every feature on every line, so one parser serves both files.
  if (!options.test.empty()) layout.test = FileLayout{{.path = options.test}, layout.train.parser};
  return layout;
}

absl::StatusOr<FileLayout> LayoutUnder(const Schema& schema, const std::string& path) {
  if (IsTable(schema.format)) return TableLayoutUnder(schema, path, "the training file", /*needs_label=*/false);
  EMBER_RETURN_IF_ERROR(ReadHead({.path = path}).status());
  return FileLayout{{.path = path}, HasSlots(schema.format) ? SlotParserOf(schema) : LibFmParserOf(schema)};
}

}  // namespace emberps::train
