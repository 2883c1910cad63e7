#include "tests/server/failover/etcd_model.h"

#include <algorithm>

namespace emberps::server::simulation {

void EtcdModel::Submit(int from, std::function<const Value&()> request, Callback done, bool hooked) {
  if (network_.IsCut(from, kEtcdNode)) return;
  const Time held_up = hooked && swap_hook_ ? swap_hook_(from) : Time{};
  scheduler_.After(held_up + Latency(), [this, from, request = std::move(request), done = std::move(done)]() mutable {
    if (scheduler_.now() < down_until_) return;
    const Value& answer = request();
    if (network_.IsCut(kEtcdNode, from)) return;
    scheduler_.After(Latency(), [&answer, done = std::move(done)] { done(answer.record); });
  });
}

void EtcdModel::Read(int from, Callback done) {
  const auto read = [this]() -> const Value& {
    if (values_.size() == 1 || !random_.Percent(stale_percent_)) return values_.back();
    ++stale_reads_;
    return values_[random_.Below(values_.size() - 1)];
  };
  Submit(from, read, std::move(done), /*hooked=*/false);
}

void EtcdModel::Swap(int from, const v1::ShardRecord& expected, v1::ShardRecord value, Callback done) {
  const bool matters = value.term() != expected.term() || !std::ranges::equal(value.in_sync(), expected.in_sync());
  auto swap = [this, from, sent = scheduler_.now(), expected = expected.SerializeAsString(),
               value = std::move(value)]() mutable -> const Value& {
    if (expected != values_.back().bytes) return values_.back();
    if (scheduler_.tracing()) scheduler_.Trace("member ", from, " swaps in ", value.ShortDebugString());
    late_swaps_ += scheduler_.now() - sent > std::chrono::seconds(1);
    std::string bytes = value.SerializeAsString();
    return values_.emplace_back(Value{std::move(value), std::move(bytes)});
  };
  Submit(from, std::move(swap), std::move(done), /*hooked=*/matters);
}

void EtcdModel::Degrade(int slow_percent, int stale_percent) {
  slow_percent_ = slow_percent;
  stale_percent_ = stale_percent;
}

void EtcdModel::Heal() {
  Degrade(0, 0);
  down_until_ = {};
}

}  // namespace emberps::server::simulation
