#pragma once

#include <deque>
#include <optional>

#include "emberps_v1/failover.pb.h"
#include "tests/server/failover/network.h"

namespace emberps::server::simulation {

// One key of etcd. Only its transactions can be believed. It has no leases and no watches, since the protocol uses
// none.
class EtcdModel {
 public:
  // Gets the record after the request. A request that fails gets no answer, and its sender times out.
  using Callback = std::function<void(const v1::ShardRecord&)>;

  EtcdModel(Scheduler& scheduler, Random& random, Network& network)
      : scheduler_(scheduler), random_(random), network_(network) {}

  const v1::ShardRecord& record() const { return values_.back().record; }
  int stale_reads() const { return stale_reads_; }
  // Swaps that were applied more than a second after they were sent.
  int late_swaps() const { return late_swaps_; }

  void Read(int from, Callback done);
  void Swap(int from, const v1::ShardRecord& expected, v1::ShardRecord value, Callback done);

  // `hook` runs when a member has sent a swap that changes the term or the members in sync, and says for how long that
  // is held up.
  void set_swap_hook(std::function<Time(int)> hook) { swap_hook_ = std::move(hook); }
  void Degrade(int slow_percent, int stale_percent);
  void StopFor(Time span) { down_until_ = scheduler_.now() + span; }
  void LoseData() { values_.emplace_back(); }
  void Heal();

 private:
  struct Value {
    v1::ShardRecord record;
    std::string bytes;
  };

  // `request` runs once etcd gets to it, if ever, and returns the answer.
  void Submit(int from, std::function<const Value&()> request, Callback done, bool hooked);
  Time Latency() { return random_.Millis(0, !random_.Percent(slow_percent_) ? 5 : random_.Percent(60) ? 600 : 3000); }

  Scheduler& scheduler_;
  Random& random_;
  Network& network_;
  std::function<Time(int)> swap_hook_;
  // Every value that the key has had.
  std::deque<Value> values_{1};
  Time down_until_{};
  int slow_percent_ = 0;
  int stale_percent_ = 0;
  int stale_reads_ = 0;
  int late_swaps_ = 0;
};

}  // namespace emberps::server::simulation
