// How a file's text becomes samples.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/input/files.h"
#include "tools/ps_train/input/format.h"
#include "tools/ps_train/input/record_reader.h"
#include "tools/ps_train/input/schema.h"
#include "tools/ps_train/model/loss.h"

namespace emberps::train {

// What the user said about the files. The rest is told from their content.
struct InputOptions {
  // As for ListFiles. There may be no test files.
  std::vector<std::string> train;
  std::vector<std::string> test;
  // With --predict, the test files may lack labels.
  bool predicts = false;
  std::optional<Format> format;
  std::optional<Loss> loss;
  // Whether the training table's first row holds names.
  std::optional<bool> header;
  // The label that counts as 1.
  std::string positive;
  // Columns or slots, as typed.
  std::string label;
  std::vector<std::string> ignore;
  std::vector<std::string> numeric;
  std::vector<std::string> categorical;
};

// Sets the sample's label and weight, and appends its features. It has state, so each thread needs its own copy.
using Parser = std::function<absl::Status(absl::string_view record, Sample& sample)>;

struct FileLayout {
  RecordFile file;
  Parser parser;
};

// The files of --train, or of --test.
struct Input {
  std::vector<DataFile> files;
  // Reads the start of one of the files. Any thread may call it.
  std::function<absl::StatusOr<FileLayout>(const std::string& path)> layout_of;
  // Without labels in the files, every label reads as 0.
  bool labeled = true;
};

// Files that name every feature on every line, so that one parser serves them all.
Input LineInput(std::vector<DataFile> files, Parser parser, bool labeled = true);

struct Layout {
  Input train;
  // Gives the same ids as `train` for the same features.
  std::optional<Input> test;
  Schema schema;
  // What was recognized, for the user to check.
  std::string description;
  std::vector<std::string> warnings;
};

// Prescans the training files, and reads the start of the test files.
absl::StatusOr<Layout> DetectLayout(const InputOptions& options);

// Files to score or to predict, for a model that was trained under `schema`.
absl::StatusOr<Input> InputUnder(const Schema& schema, std::span<const std::string> names, bool needs_labels);

}  // namespace emberps::train
