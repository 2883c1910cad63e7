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
#include "tools/ps_train/input/format.h"
#include "tools/ps_train/input/record_reader.h"
#include "tools/ps_train/input/schema.h"
#include "tools/ps_train/model/loss.h"

namespace emberps::train {

// What the user said about the files. The rest is told from their content.
struct InputOptions {
  std::string train;
  // May be empty.
  std::string test;
  std::optional<Format> format;
  std::optional<Loss> loss;
  // Columns or slots, as typed.
  std::string label;
  std::vector<std::string> ignore;
  std::vector<std::string> numeric;
};

// Sets the sample's label and appends its features. It has state, so each thread needs its own copy.
using Parser = std::function<absl::Status(absl::string_view record, Sample& sample)>;

struct FileLayout {
  RecordFile file;
  Parser parser;
  // If not, every label reads as 0.
  bool labeled = true;
};

struct Layout {
  FileLayout train;
  // Gives the same ids as `train` for the same features.
  std::optional<FileLayout> test;
  Schema schema;
  // What was recognized, for the user to check.
  std::string description;
};

// Reads only the start of each file.
absl::StatusOr<Layout> DetectLayout(const InputOptions& options);

// The layout of a file to predict, for a model that was trained under `schema`. A table may lack the label's column.
absl::StatusOr<FileLayout> LayoutUnder(const Schema& schema, const std::string& path);

}  // namespace emberps::train
