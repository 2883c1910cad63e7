#include "tools/ps_train/unseen.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "common/status.h"
#include "tools/ps_train/input/column_names.h"
#include "tools/ps_train/input/file_dataset.h"

namespace emberps::train {
namespace {

absl::StatusOr<std::vector<Feature>> DrawCategories(const Input& test, size_t most) {
  constexpr size_t kMostSamples = 4000;
  const FileDataset dataset(test, FileDataset::Part::kAll, FileDataset::kDrawingWindowBytes);
  EMBER_ASSIGN_OR_RETURN(const auto reader, dataset.Read(Share{}, /*seed=*/0));
  std::vector<Feature> features;
  Sample sample;
  // A malformed line is reported by the worker that scores it.
  for (size_t i = 0; i < kMostSamples && features.size() < most && reader->Next(sample).value_or(false); ++i) {
    std::ranges::copy_if(sample.features, std::back_inserter(features), [](auto& each) { return !each.numeric; });
  }
  return features;
}

std::string NameOf(const Schema& schema, uint16_t column) {
  if (schema.format == Format::kLibFm) return "indices";
  if (schema.format == Format::kLibFfm) return absl::StrCat("indices in field ", column);
  if (column >= schema.columns.names.size()) return "values in other slots";
  return "values in column " + ListNames({&schema.columns.names[column], 1});
}

}  // namespace

absl::StatusOr<std::vector<std::string>> WarnOfUnseenValues(const Input& test, const Schema& schema,
                                                            const SparseTable& rows) {
  constexpr size_t kMostFloats = size_t{1} << 20;
  constexpr size_t kMostWarnings = 10;
  const size_t dim = rows.dim();
  EMBER_ASSIGN_OR_RETURN(const std::vector<Feature> features, DrawCategories(test, kMostFloats / dim));
  std::vector<uint64_t> ids(features.size());
  std::ranges::transform(features, ids.begin(), &Feature::id);
  std::vector<float> values(ids.size() * dim);
  EMBER_RETURN_IF_ERROR(rows.Lookup(ids, values));

  struct Tally {
    size_t all = 0;
    size_t unseen = 0;
  };
  std::map<uint16_t, Tally> tallies;
  for (size_t i = 0; i < features.size(); ++i) {
    Tally& tally = tallies[features[i].column];
    ++tally.all;
    // A trained row started from random values, so it is never all zeros.
    if (std::ranges::all_of(std::span(values).subspan(i * dim, dim), [](float value) { return value == 0; }))
      ++tally.unseen;
  }
  std::vector<std::string> warnings;
  for (const auto& [column, tally] : tallies) {
    if (2 * tally.unseen <= tally.all || warnings.size() == kMostWarnings) continue;
    warnings.push_back(absl::StrFormat(
        "warning: %d%% of the test data's %s never occurred in training, and add nothing to a "
        "prediction; check that both spell them alike, or name amounts in --numeric and unique ids in --ignore",
        100 * tally.unseen / tally.all, NameOf(schema, column)));
  }
  return warnings;
}

}  // namespace emberps::train
