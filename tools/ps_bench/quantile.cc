#include <algorithm>
#include <cmath>

#include "tools/ps_bench/benchmarks.h"

namespace emberps {

double Quantile(std::vector<double> values, double share) {
  const auto place = values.begin() + std::lround(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace emberps
