#include "tools/ps_peers/key_value_peer.h"

#include <algorithm>

#include "common/status.h"
#include "tools/ps_peers/adagrad.h"

namespace emberps::peers {

absl::Status KeyValuePeer::Pull(std::span<const uint64_t> ids, std::span<float> weights) {
  sorted_.clear();
  for (size_t place = 0; place < ids.size(); ++place) sorted_.emplace_back(ids[place], place);
  std::ranges::sort(sorted_, {}, &std::pair<uint64_t, size_t>::first);
  distinct_.clear();
  for (const auto& [id, place] : sorted_) {
    if (distinct_.empty() || distinct_.back() != id) distinct_.push_back(id);
  }
  rows_.resize(distinct_.size() * row_floats());
  EMBER_RETURN_IF_ERROR(Get(distinct_, rows_));
  size_t row = 0;
  for (const auto& [id, place] : sorted_) {
    if (distinct_[row] != id) ++row;
    std::copy_n(&rows_[row * row_floats()], dim_, &weights[place * dim_]);
  }
  return absl::OkStatus();
}

absl::Status KeyValuePeer::Push(std::span<const uint64_t> /*ids*/, std::span<const float> gradients) {
  std::vector<float> sum(dim_);
  auto next = sorted_.begin();
  for (size_t row = 0; row < distinct_.size(); ++row) {
    std::ranges::fill(sum, 0);
    for (; next != sorted_.end() && next->first == distinct_[row]; ++next) {
      for (size_t k = 0; k < dim_; ++k) sum[k] += gradients[next->second * dim_ + k];
    }
    ApplyAdagrad(dim_, sum.data(), &rows_[row * row_floats()]);
  }
  return Set(distinct_, rows_);
}

}  // namespace emberps::peers
