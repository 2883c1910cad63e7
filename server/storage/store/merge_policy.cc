#include "server/storage/store/merge_policy.h"

#include <algorithm>
#include <array>
#include <bit>

namespace emberps::server {
namespace {

// A run costs a read one probe of a filter.
constexpr size_t kMostRuns = 16;
constexpr size_t kRunsOfBacklog = 48;
// A slice is merged whole when its newer runs have this share of the oldest one's bytes.
constexpr double kLazyShare = 0.75;
constexpr double kTidyShare = 0.2;
constexpr double kShareOfBacklog = 1;
// Files that are ingested during a merge stay above the levels that it empties, and would climb with each merge.
constexpr int kWidestGap = 24;

// The files of one level in a slice, or one file of level 0.
struct Run {
  int level;
  uint64_t bytes = 0;
  std::vector<const FileShape*> files;
};

// A slice's runs, newest first.
struct Stack {
  Stack(std::span<const FileShape> files, StoreKey begin, StoreKey end) : begin(begin), end(end) {
    for (const FileShape& file : files) {
      if (file.last < begin || file.first >= end) continue;
      if (runs.empty() || runs.back().level != file.level || file.level == 0) runs.push_back({file.level});
      runs.back().bytes += file.bytes;
      runs.back().files.push_back(&file);
      bytes += file.bytes;
      ++file_count;
      deletes_tables |= file.access == FileShape::Access::kDeletesTables;
    }
    const auto busy = [](const Run& run) { return std::ranges::any_of(run.files, &FileShape::busy); };
    free = std::ranges::find_if(runs, busy) - runs.begin();
  }

  int LevelBelow(size_t count) const { return count < runs.size() ? runs[count].level : kStoreLevels; }

  // Merges the newest `count` runs, or more if there is no level for the result between them and the rest.
  std::optional<Merge> MergeNewest(size_t count) const {
    while (LevelBelow(count) <= 1) ++count;
    if (count > free) return std::nullopt;
    Merge merge{{}, LevelBelow(count) - 1, begin, end, count == runs.size()};
    for (const Run& run : std::span(runs).first(count)) {
      for (const FileShape* file : run.files) merge.inputs.push_back(file->number);
    }
    return merge;
  }

  StoreKey begin;
  StoreKey end;
  std::vector<Run> runs;
  // How many of the newest runs have no busy file.
  size_t free;
  uint64_t bytes = 0;
  size_t file_count = 0;
  bool deletes_tables = false;
};

std::vector<Stack> StacksOf(std::span<const FileShape> files, const Slices& slices) {
  std::vector<Stack> stacks;
  for (StoreKey begin = 0; begin < kEndOfKeys; begin = slices.EndOf(begin)) {
    if (Stack stack(files, begin, slices.EndOf(begin)); !stack.runs.empty()) stacks.push_back(std::move(stack));
  }
  return stacks;
}

// Takes each older run that is no larger than those taken so far. A row is then rewritten once while the newer runs
// are up to about 130 rounds of write-back, and twice up to 800.
size_t RunsWorthMerging(const Stack& stack) {
  size_t count = 2;
  for (uint64_t bytes = stack.runs[0].bytes + stack.runs[1].bytes;
       count < stack.free && stack.runs[count].bytes <= bytes;) {
    bytes += stack.runs[count++].bytes;
  }
  return count;
}

// One file at a time, so that a store of the first release needs little spare disk to become a stack.
std::optional<Merge> RewriteNewestWithoutIndex(const Stack& stack) {
  for (size_t number = 0; number < stack.runs.size(); ++number) {
    for (const FileShape* file : stack.runs[number].files) {
      if (file->access != FileShape::Access::kNoIndex || file->busy) continue;
      const auto overlaps = [&](const FileShape* other) {
        return other->first <= file->last && other->last >= file->first;
      };
      size_t below = number + 1;
      while (below < stack.runs.size() && std::ranges::none_of(stack.runs[below].files, overlaps)) ++below;
      return Merge{{file->number}, std::max(1, stack.LevelBelow(below) - 1), stack.begin, stack.end, false};
    }
  }
  return std::nullopt;
}

struct Proposal {
  double urgency;
  std::optional<Merge> merge;
};

Proposal Propose(const Stack& stack, const MergeWishes& wishes) {
  const std::optional<Merge> rewrite = RewriteNewestWithoutIndex(stack);
  const auto oldest = static_cast<double>(stack.runs.back().bytes);
  const double share = (static_cast<double>(stack.bytes) - oldest) / oldest;
  const bool may_merge_whole = !rewrite && stack.free == stack.runs.size();
  const bool bloated = may_merge_whole && share >= (wishes.tidy ? kTidyShare : kLazyShare);
  // Files that overlap no other do not add runs.
  const bool scattered = stack.file_count > 128 + (stack.bytes >> 23);
  const bool requested =
      std::ranges::any_of(wishes.requested, [&](StoreKey key) { return key >= stack.begin && key < stack.end; });

  if (stack.free > kMostRuns) {
    return {static_cast<double>(stack.free) / kMostRuns,
            stack.MergeNewest(bloated ? stack.runs.size() : RunsWorthMerging(stack))};
  }
  if (rewrite) return {1, rewrite};
  if (may_merge_whole && (bloated || scattered || requested || stack.deletes_tables)) {
    return {stack.deletes_tables ? 1 : std::min(share / kShareOfBacklog, 2.0), stack.MergeNewest(stack.runs.size())};
  }
  for (size_t count = 1; count <= stack.free; ++count) {
    if (stack.LevelBelow(count) - stack.runs[count - 1].level > kWidestGap) return {0.5, stack.MergeNewest(count)};
  }
  return {};
}

// The largest run stands for the rows, since the others come and go.
uint64_t LargestLevelBytes(std::span<const FileShape> files) {
  std::array<uint64_t, kStoreLevels> bytes{};
  for (const FileShape& file : files) bytes.at(file.level) += file.bytes;
  return std::ranges::max(bytes);
}

}  // namespace

Slices::Slices(std::span<const FileShape> files, uint64_t least_bytes)
    : most_bytes_(std::max(least_bytes, LargestLevelBytes(files) / 12)) {
  std::vector<FileShape> sorted(files.begin(), files.end());
  std::ranges::sort(sorted, {}, &FileShape::first);
  Split(sorted);
}

void Slices::Split(std::span<const FileShape> by_first_key) {
  if (LargestLevelBytes(by_first_key) <= most_bytes_) return;
  const StoreKey highest = by_first_key.back().first;
  const StoreKey difference = by_first_key.front().first ^ highest;
  if (difference == 0) return;
  const auto bit =
      TableOf(difference) != 0 ? 63 + std::bit_width(TableOf(difference)) : std::bit_width(HashOf(difference)) - 1;
  const StoreKey bound = highest >> bit << bit;
  const auto middle = std::ranges::lower_bound(by_first_key, bound, {}, &FileShape::first);
  Split({by_first_key.begin(), middle});
  bounds_.push_back(bound);
  Split({middle, by_first_key.end()});
}

StoreKey Slices::EndOf(StoreKey key) const {
  const auto bound = std::ranges::upper_bound(bounds_, key);
  return bound == bounds_.end() ? kEndOfKeys : *bound;
}

uint64_t Slices::file_bytes() const { return std::min(most_bytes_ / 4, uint64_t{256} << 20); }

std::optional<Merge> PickMerge(std::span<const FileShape> files, const Slices& slices, const MergeWishes& wishes) {
  Proposal best{-1};
  for (const Stack& stack : StacksOf(files, slices)) {
    if (Proposal next = Propose(stack, wishes); next.merge && next.urgency > best.urgency) best = std::move(next);
  }
  return best.merge;
}

Backlog BacklogOf(std::span<const FileShape> files, const Slices& slices) {
  const std::vector<Stack> stacks = StacksOf(files, slices);
  double oldest = 0;
  for (const Stack& stack : stacks) {
    if (stack.runs.size() > kRunsOfBacklog) return Backlog::kRuns;
    oldest += static_cast<double>(stack.runs.back().bytes);
  }
  double bytes = 0;
  for (const FileShape& file : files) bytes += static_cast<double>(file.bytes);
  // A store of a slice or two is not worth slowing training for.
  return stacks.size() > 2 && bytes - oldest > oldest * kShareOfBacklog ? Backlog::kBytes : Backlog::kNone;
}

}  // namespace emberps::server
