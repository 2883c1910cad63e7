#include "server/storage/cache/pinned_rows.h"

#include <algorithm>

#include "common/status.h"
#include "server/storage/cache/row_spill.h"

namespace emberps::server {

PinnedRows::PinnedRows(RowCache& cache, std::span<const RowKey> keys)
    : cache_(cache), striped_(cache.ByStripe(keys)), states_(striped_.groups.size()), slots_(keys.size()) {}

PinnedRows::~PinnedRows() {
  if (!reserved_) return;
  for (size_t number = 0; number < states_.size() && !applied_; ++number) {
    Stripe& stripe = *striped_.groups[number].stripe;
    const MutexLock lock(stripe.mutex);
    if (states_[number].promised) stripe.arena.EndPromise(states_[number].reserved_bytes);
    for (Slot* slot : SlotsOf(number, stripe.arena)) {
      if (slot != nullptr) slot->Unpin();
    }
    stripe.changed.NotifyAll();
  }
  const MutexLock lock(cache_.reservation_mutex_);
  for (size_t number = 0; number < states_.size(); ++number) {
    cache_.reserved_bytes_[striped_.groups[number].stripe_number] -= states_[number].reserved_bytes;
  }
  --cache_.reservations_;
  cache_.reservation_freed_.NotifyAll();
}

absl::Status PinnedRows::Reserve(Deadline deadline) {
  // Together with the pins of reads, this fits a slot's 8-bit count.
  constexpr size_t kMostChangesAtOnce = 128;
  const size_t limit = cache_.stripe_bytes_ / 2;
  for (size_t number = 0; number < states_.size(); ++number) {
    size_t& bytes = states_[number].reserved_bytes;
    for (const RowKey& key : striped_.groups[number].Of(striped_.keys)) bytes += Slot::BytesFor(key.floats);
    if (bytes > limit) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the request changes more rows than the cache can hold at once: ", "send at most ",
                       cache_.max_change_bytes(), " bytes of rows"));
    }
  }
  const auto fits = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache_.reservation_mutex_) {
    for (size_t number = 0; number < states_.size(); ++number) {
      const size_t reserved = cache_.reserved_bytes_[striped_.groups[number].stripe_number];
      if (reserved + states_[number].reserved_bytes > limit) return false;
    }
    return cache_.reservations_ < kMostChangesAtOnce;
  };
  const MutexLock lock(cache_.reservation_mutex_);
  while (!fits()) {
    if (!cache_.reservation_freed_.WaitUntil(cache_.reservation_mutex_, deadline) && !fits()) {
      return absl::UnavailableError("the cache is busy with other changes");
    }
  }
  for (size_t number = 0; number < states_.size(); ++number) {
    cache_.reserved_bytes_[striped_.groups[number].stripe_number] += states_[number].reserved_bytes;
  }
  ++cache_.reservations_;
  reserved_ = true;
  return absl::OkStatus();
}

absl::Status PinnedRows::Pin(Deadline deadline) {
  if (slots_.empty()) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(Reserve(deadline));
  for (size_t number = 0; number < states_.size(); ++number) EMBER_RETURN_IF_ERROR(PinGroup(number, deadline));
  return absl::OkStatus();
}

absl::Status PinnedRows::PinGroup(size_t number, Deadline deadline) {
  const StripedKeys::Group& group = striped_.groups[number];
  Stripe& stripe = *group.stripe;
  const size_t missed_before = missed_.size();
  const auto pin = [&](uint32_t at) {
    slots_[at]->Pin();
    if (!slots_[at]->loaded) missed_.push_back(at);
  };

  const MutexLock lock(stripe.mutex);
  RowArena& arena = stripe.arena;
  if (TryPromise(number, arena)) return absl::OkStatus();
  states_[number].moves = arena.moves();
  arena.Find(group.Of(striped_.keys), 0, group.Of(slots_));
  // Cached rows first, or making room for the others could evict them.
  size_t uncached = 0;
  for (uint32_t at = group.begin; at < group.end; ++at) {
    if (slots_[at] == nullptr) {
      ++uncached;
      continue;
    }
    arena.Touch(*slots_[at]);
    pin(at);
  }
  bool waited = false;
  for (uint32_t at = group.begin; at < group.end && uncached > 0; ++at) {
    if (slots_[at] != nullptr) continue;
    // During a wait another thread may have added the row.
    while (!(waited && (slots_[at] = arena.Find(striped_.keys[at])) != nullptr) &&
           (slots_[at] = arena.Insert(striped_.keys[at])) == nullptr) {
      cache_.request_write_back_();
      waited = true;
      if (!stripe.changed.WaitUntil(stripe.mutex, deadline)) {
        return absl::UnavailableError("the cache is full of rows that are not written back yet");
      }
    }
    pin(at);
  }
  if (uncached > 0) cache_.RequestWriteBackIfCrowded(arena);
  stripe.misses += missed_.size() - missed_before;
  stripe.hits += group.end - group.begin - (missed_.size() - missed_before);
  return absl::OkStatus();
}

// Finding a row costs more than updating it, and this way each is found only once.
bool PinnedRows::TryPromise(size_t number, RowArena& arena) {
  const StripedKeys::Group& group = striped_.groups[number];
  for (uint32_t at = group.begin; at < group.end; ++at) {
    const uint32_t table = striped_.keys[at].table;
    if ((at == group.begin || table != striped_.keys[at - 1].table) && !arena.IsWhole(table)) return false;
  }
  return states_[number].promised = arena.Promise(states_[number].reserved_bytes);
}

void PinnedRows::FindOrAddPromised(size_t number, RowArena& arena, RowArena::OnFound on_ready) {
  const StripedKeys::Group& group = striped_.groups[number];
  const std::span<const RowKey> keys = group.Of(striped_.keys);
  const std::span<Slot*> slots = group.Of(slots_);
  bool added = false;
  arena.Find(keys, keys.front().floats, slots, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      if (slots[i] != nullptr) {
        arena.Touch(*slots[i]);
      } else {
        slots[i] = &arena.InsertPromised(keys[i]);
        added = true;
      }
      // Even if its table has been dropped since, and so is no longer whole.
      slots[i]->loaded = true;
    }
    on_ready(begin, end);
  });
  arena.EndPromise(states_[number].reserved_bytes);
  if (added) cache_.RequestWriteBackIfCrowded(arena);
}

void PinnedRows::PrefetchAndUnpin(size_t number, const RowArena& arena, RowArena::OnFound on_ready) {
  constexpr size_t kLead = 16;
  const std::span<const RowKey> keys = striped_.groups[number].Of(striped_.keys);
  const std::span<Slot*> slots = SlotsOf(number, arena);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (i + kLead < slots.size()) Slot::Prefetch(slots[i + kLead], keys[i + kLead].floats);
    slots[i]->Unpin();
    if ((i + 1) % RowArena::kChunk == 0 || i + 1 == slots.size())
      on_ready(i / RowArena::kChunk * RowArena::kChunk, i + 1);
  }
}

absl::Status PinnedRows::Load() {
  if (missed_.empty()) return absl::OkStatus();
  RowCache::Fetched fetched;
  EMBER_RETURN_IF_ERROR(fetched.Fetch(cache_.store_, striped_.keys, missed_));
  auto next = missed_.begin();
  for (size_t number = 0; number < states_.size(); ++number) {
    const StripedKeys::Group& group = striped_.groups[number];
    if (next == missed_.end() || *next >= group.end) continue;
    const MutexLock lock(group.stripe->mutex);
    const std::span<Slot*> slots = SlotsOf(number, group.stripe->arena);
    for (; next != missed_.end() && *next < group.end; ++next) fetched.Fill(*next, *slots[*next - group.begin]);
  }
  return absl::OkStatus();
}

std::span<Slot*> PinnedRows::SlotsOf(size_t number, const RowArena& arena) {
  const StripedKeys::Group& group = striped_.groups[number];
  if (std::exchange(states_[number].moves, arena.moves()) != arena.moves()) {
    for (uint32_t at = group.begin; at < group.end; ++at) {
      if (slots_[at] != nullptr) slots_[at] = arena.Find(striped_.keys[at]);
    }
  }
  return group.Of(slots_);
}

void PinnedRows::TakeTurns() {
  const MutexLock lock(cache_.reservation_mutex_);
  for (size_t number = 0; number < states_.size(); ++number) {
    states_[number].turn = cache_.next_turns_[striped_.groups[number].stripe_number]++;
  }
}

void PinnedRows::Apply(uint64_t sequence, Editor editor) {
  std::vector<Row*> rows;
  for (size_t number = 0; number < states_.size(); ++number) {
    const StripedKeys::Group& group = striped_.groups[number];
    Stripe& stripe = *group.stripe;
    MutexLock lock(stripe.mutex);
    // Needs no deadline: the changes ahead have their rows pinned, and only compute.
    while (stripe.turn != states_[number].turn) stripe.changed.Wait(stripe.mutex);
    RowArena& arena = stripe.arena;
    const std::shared_ptr<RowSpill> spill = stripe.spill;
    const auto edit = [&](size_t begin, size_t end) {
      stripe.mutex.AssumeHeld();
      const std::span<Slot*> slots = group.Of(slots_).subspan(begin, end - begin);
      if (spill) spill->Take(slots);
      rows.resize(slots.size());
      std::ranges::transform(slots, rows.begin(), [](Slot* slot) { return &slot->row; });
      editor(group.Of(striped_.positions).subspan(begin, end - begin), rows);
      for (Slot* slot : slots) {
        if (slot->row.sequence == sequence && !slot->dirty) arena.SetUnwritten(*slot, /*dirty=*/true, slot->writing);
      }
    };
    if (states_[number].promised) {
      FindOrAddPromised(number, arena, edit);
      stripe.hits += group.end - group.begin;
    } else {
      PrefetchAndUnpin(number, arena, edit);
    }
    ++stripe.turn;
    stripe.changed.NotifyAll();
    lock.Unlock();
    if (spill) spill->WriteFullBuffers();
  }
  applied_ = true;
}

}  // namespace emberps::server
