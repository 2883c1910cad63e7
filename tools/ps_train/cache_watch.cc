#include "tools/ps_train/cache_watch.h"

#include <cstddef>
#include <utility>

#include "rpc/calls.h"
#include "worker/session.h"

namespace emberps::train {
namespace {

constexpr Milliseconds kPollPeriod(500);
// A miss that reaches the disk costs about as much as a hundred hits, and warming adds a hit for every row.
constexpr uint64_t kHitsPerMiss = 100;

}  // namespace

CacheWatch::CacheWatch(const Table& table)
    : cluster_(Session::Of(table).cluster()), poller_(Milliseconds(0), [this] {
        Poll();
        return kPollPeriod;
      }) {}

void CacheWatch::Poll() {
  const v1::StatusRequest request = BriefStatusRequest();
  const std::shared_ptr<ServerSet> set = cluster_.servers();
  counts_.resize(set->size(), {.hits = UINT64_MAX, .misses = UINT64_MAX});
  const auto statuses = TryEach(*set, set->Servers(), kStatus, request, kPollPeriod, stop_.get_token());
  bool missing = false;
  for (size_t server = 0; server < statuses.size(); ++server) {
    // Training reports a server that stays away.
    if (!statuses[server].ok()) continue;
    const Counts now = {statuses[server]->cache().hits(), statuses[server]->cache().misses()};
    const Counts before = std::exchange(counts_[server], now);
    // The counts fall at the first answer, and when the server has restarted.
    if (now.hits < before.hits || now.misses < before.misses) continue;
    missing |= (now.misses - before.misses) * kHitsPerMiss > now.hits - before.hits;
  }
  missing_ = missing;
}

}  // namespace emberps::train
