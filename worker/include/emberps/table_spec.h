// How tables are defined: their optimizers and initializers.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <variant>
#include <vector>

namespace emberps {

// Optimizers run on the servers, and only on the rows that a push names. Arguments and defaults are PyTorch's where it
// has them. `lr` is the rate that a new table starts with; opening an existing table never changes its rate.

// No state, or one float per weight with momentum.
struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
};

// One float of state per weight.
struct Adagrad {
  double lr = 0.01;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double weight_decay = 0;
};

// One float of state per row, which adds the mean of the squared gradient. Sparse tables only.
struct RowwiseAdagrad {
  double lr = 0.01;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double weight_decay = 0;
};

// Two floats of state per weight, and a step count per row.
struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  // This makes it AdamW: an update first multiplies the row by 1 - lr * weight_decay, and leaves the gradient alone.
  bool decoupled_weight_decay = false;
};

// FTRL-Proximal. Two floats of state per weight.
struct Ftrl {
  double lr = 0.05;
  double beta = 1;
  double l1 = 0;
  double l2 = 0;
};

// Programs visit this, so a new alternative would stop them from compiling.
using Optimizer = std::variant<SGD, Adagrad, RowwiseAdagrad, Adam, Ftrl>;

// A new row's weights depend only on the table's name, the seed and the id.

struct Zeros {};

// Uniform on [-scale, scale].
struct Uniform {
  double scale = 0.01;
  uint64_t seed = 0;
};

struct Normal {
  double stddev = 0.01;
  uint64_t seed = 0;
};

using Initializer = std::variant<Zeros, Uniform, Normal>;

// What opening does when an earlier job left a table of that name. A table made by this job is always resumed, so every
// worker can pass the same value, and a restarted worker wipes nothing.
enum class IfExists {
  kResume,  // Use it, if its definition is the same.
  kReset,   // Replace it with an empty one.
  kError,
};

// How weights are stored. Callers always see floats. kInt8, with a scale per row, is for serving copies only.
enum class ValueType { kFloat32, kFloat16, kBFloat16, kInt8 };

// Until it is admitted, an id reads as zeros and its gradients are dropped. GEO takes only AdmitAll.

struct AdmitAll {};

// At its `count`-th occurrence in a push.
struct AdmitByCount {
  uint64_t count = 0;
};

// At each occurrence, with this probability. Ids that wait take no room.
struct AdmitByProbability {
  double probability = 0;
};

// Once its score, 0.1 * (shows - clicks) + clicks, has reached this.
struct AdmitByScore {
  double score = 0;
};

using Admission = std::variant<AdmitAll, AdmitByCount, AdmitByProbability, AdmitByScore>;

struct SparseSpec {
  std::string name;
  size_t dim = 0;
  Optimizer optimizer = Adagrad{};
  Initializer initializer = Uniform{};
  IfExists if_exists = IfExists::kResume;
  // The half-size types are rounded at random after each update. The optimizer's state stays float32.
  ValueType value_type = ValueType::kFloat32;
  // Divides an id's summed gradient by the number of its occurrences.
  bool average_occurrences = false;
  // The weights are clamped after each update.
  double min_weight = -std::numeric_limits<double>::infinity();
  double max_weight = std::numeric_limits<double>::infinity();
  // Counts each row's occurrences, shows and clicks, in 12 more bytes. Admission by count or by score implies it. Not
  // in GEO.
  bool keep_counts = false;
  Admission admission = AdmitAll{};
  // A row that has not changed for so long is deleted, up to a quarter of that time later. 0 is never.
  std::chrono::seconds expire_after{0};
};

// Which workers train one copy of a dense table together.
enum class Sharing {
  kAll,
  kConsecutive,  // Ranks 0..g-1 are a group, then g..2g-1, for a group size g.
  kOrthogonal,   // Ranks that are world_size / g apart are a group.
};

struct DenseSpec {
  std::string name;
  std::vector<size_t> shape;
  Optimizer optimizer = Adam{};
  IfExists if_exists = IfExists::kResume;
  // Whose initial values a new table takes, counted within the group.
  int root_rank = 0;
  Sharing sharing = Sharing::kAll;
  // Must divide the number of workers. Only for kConsecutive and kOrthogonal.
  int group_size = 0;
};

}  // namespace emberps
