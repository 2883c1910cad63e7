#pragma once

#include <span>
#include <vector>

#include "emberps_v1/failover.pb.h"

namespace emberps::server::simulation {

// A record of the journal. The fields from `epoch` on say what holds once it is applied.
struct Entry {
  // Random. It is also what the record adds to the shard's one row.
  uint64_t id = 0;
  uint64_t sequence = 0;
  // Of a client's change. Otherwise the number is 0.
  int client = 0;
  uint64_t number = 0;
  // A restore has made the server forget the epochs before this record.
  bool voids_epochs = false;

  uint64_t epoch = 0;
  uint64_t origin = 0;
  uint64_t identity = 0;
  uint32_t rewinds = 0;
  bool has_tables = false;
  bool pristine = false;
  // A client has changed the history.
  bool used = false;
  // Of all the records up to this one, as this chain has them.
  uint64_t digest = 0;
  uint64_t sum = 0;
};

// A history, from its first record. A restore is a record like any other, so that what it replaced can be checked too.
class Chain {
 public:
  // All zero in an empty chain.
  Entry last() const { return entries_.empty() ? Entry{} : entries_.back(); }
  uint64_t end() const { return entries_.empty() ? 0 : entries_.back().sequence; }
  // Related histories have the same one.
  uint64_t root() const { return entries_.empty() ? 0 : entries_.front().id; }

  // The records after one sequence number, up to and including another.
  std::span<const Entry> Range(uint64_t after, uint64_t through = UINT64_MAX) const;
  // The last record up to that number.
  Entry At(uint64_t sequence) const;
  // Whether it has that record, and the same ones before it.
  bool Contains(const Entry& entry) const { return At(entry.sequence).digest == entry.digest; }
  bool HasChange(int client, uint64_t number) const;
  // As History::Describe.
  v1::Lineage Describe() const;

  // A record that would follow, and changes nothing but the row.
  Entry Draft(uint64_t id) const;
  void Append(Entry entry);
  void CutAfter(uint64_t sequence) { entries_.resize(Range(0, sequence).size()); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace emberps::server::simulation
