#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"

// The rules of a table's definition, which workers and servers must agree on.
namespace emberps {
namespace v1 {
class ShrinkRule;
class TableSpec;
}  // namespace v1

// Names of tables and jobs are UTF-8 of limited length. `what` says whose name this is.
absl::Status ValidateName(absl::string_view what, absl::string_view name);
absl::Status ValidateLearningRate(double lr);
absl::Status ValidateSpec(const v1::TableSpec& spec);

// The functions below take specs that have passed ValidateSpec.

absl::Status ValidateShrink(const v1::TableSpec& spec, const v1::ShrinkRule& rule);

// An error that names the first field in which the two differ. The learning rate does not count.
absl::Status CheckSameDefinition(const v1::TableSpec& stored, const v1::TableSpec& asked);

double InitialLearningRate(const v1::TableSpec& spec);
std::string OptimizerName(const v1::TableSpec& spec);

// Whether its rows hold a Tally, and whether its pushes should carry one.
bool KeepsCounts(const v1::TableSpec& spec);
bool NeedsTallies(const v1::TableSpec& spec);
bool HasAdmission(const v1::TableSpec& spec);

bool IsDense(const v1::TableSpec& spec);
uint64_t DenseSize(const v1::TableSpec& spec);

// The weights in a row. A dense table is cut into rows of equal size, the last one padded with zeros.
size_t RowDim(const v1::TableSpec& spec);

// The ids of a dense table's rows, in order. They depend on its name, so that small tables spread over the servers.
std::vector<uint64_t> DenseRowIds(const v1::TableSpec& spec);

}  // namespace emberps
