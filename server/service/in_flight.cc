#include "server/service/in_flight.h"

#include <algorithm>

namespace emberps::server {

bool Pool::Permit::GrowTo(Pool& pool, size_t amount) {
  amount = std::min(amount, pool.capacity_);
  const size_t held = pool_ == &pool ? amount_ : 0;
  if (amount <= held) return true;
  size_t used = pool.used();
  do {
    if (used + amount - held > pool.capacity_) return false;
  } while (!pool.used_.compare_exchange_weak(used, used + amount - held, std::memory_order_relaxed));
  if (pool_ != &pool) Return();
  pool_ = &pool;
  amount_ = amount;
  return true;
}

void Pool::Permit::Return() {
  if (pool_ != nullptr) pool_->used_.fetch_sub(amount_, std::memory_order_relaxed);
  pool_ = nullptr;
  amount_ = 0;
}

}  // namespace emberps::server
