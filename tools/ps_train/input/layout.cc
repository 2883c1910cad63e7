#include "tools/ps_train/input/layout.h"

#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/columns.h"
#include "tools/ps_train/input/libfm_layout.h"
#include "tools/ps_train/input/slot_layout.h"
#include "tools/ps_train/input/table_layout.h"

namespace emberps::train {
namespace {

bool HasSlots(Format format) { return format == Format::kPaddleSlots || format == Format::kPaddleSigns; }

absl::StatusOr<Format> FormatOfBoth(const InputOptions& options, const std::string& train) {
  if (options.format) return *options.format;
  EMBER_ASSIGN_OR_RETURN(const Format format, DetectFormat(train));
  if (format == Format::kPaddleSigns) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(train),
                     " starts its lines with number:number; give --format paddle_signs if that is id:slot, "
                     "--format paddle_slots if it is slot:id, or --format libsvm if it is label:weight"));
  }
  if (options.test.empty()) return format;
  EMBER_ASSIGN_OR_RETURN(const std::vector<DataFile> files, ListFiles(options.test));
  EMBER_ASSIGN_OR_RETURN(const std::string test, FirstWithSamples(files));
  EMBER_ASSIGN_OR_RETURN(const Format of_test, DetectFormat(test));
  // Without their labels, lines of slots and of LIBSVM look alike.
  const bool may_be_same =
      !IsTable(format) && !IsTable(of_test) && (options.predicts || of_test == Format::kPaddleSigns);
  if (of_test == format || may_be_same) return format;
  return absl::InvalidArgumentError(absl::StrCat(Quoted(train), " looks like ", FormatName(format), " but ",
                                                 Quoted(test), " looks like ", FormatName(of_test),
                                                 "; both must have one format"));
}

}  // namespace

Input LineInput(std::vector<DataFile> files, Parser parser, bool labeled) {
  return {std::move(files),
          [parser = std::move(parser)](const std::string& path) { return FileLayout{{.path = path}, parser}; },
          labeled};
}

absl::StatusOr<Layout> DetectLayout(const InputOptions& options) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<DataFile> files, ListFiles(options.train));
  EMBER_ASSIGN_OR_RETURN(const std::string first, FirstWithSamples(files));
  EMBER_ASSIGN_OR_RETURN(const Format format, FormatOfBoth(options, first));
  EMBER_ASSIGN_OR_RETURN(Layout layout, IsTable(format)    ? TableLayout(files, first, options)
                                        : HasSlots(format) ? SlotLayout(format, files, options)
                                                           : LibFmLayout(format, files, options));
  layout.description = absl::StrCat(FormatName(layout.schema.format), layout.description, Describe(layout.schema));
  if (const auto likelier = FindLikelierLabel(layout.schema.columns); likelier && options.label.empty()) {
    layout.warnings.push_back(
        absl::StrCat("column ", Quoted(*likelier), " is a feature; give --label if it is what to predict"));
  }
  if (!options.test.empty()) {
    EMBER_ASSIGN_OR_RETURN(layout.test, InputUnder(layout.schema, options.test, !options.predicts));
  }
  return layout;
}

absl::StatusOr<Input> InputUnder(const Schema& schema, std::span<const std::string> names, bool needs_labels) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<DataFile> files, ListFiles(names));
  EMBER_ASSIGN_OR_RETURN(const std::string first, FirstWithSamples(files));
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead({.path = first}));
  EMBER_ASSIGN_OR_RETURN(Input input, IsTable(schema.format)    ? TableInput(schema, files, first, needs_labels)
                                      : HasSlots(schema.format) ? SlotInput(schema, files, head)
                                                                : LibFmInput(schema, files, head));
  if (input.labeled || !needs_labels) return input;
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(first), " has no labels to score; give --predict to predict it"));
}

}  // namespace emberps::train
