#pragma once

#include <algorithm>

#include "emberps_v1/failover.pb.h"

// Questions about a shard's record in etcd. A record that does not exist is an empty message.
namespace emberps::server {

// Null if the member is not registered.
inline const v1::ShardRecord::Member* FindMember(const v1::ShardRecord& record, uint64_t id) {
  const auto found = std::ranges::find(record.members(), id, &v1::ShardRecord::Member::id);
  return found == record.members().end() ? nullptr : &*found;
}

// False also if another data directory has taken its address. Such a member stays listed while it is in sync, without
// an address, so that its count of starts still shows up an older copy.
inline bool HasAddress(const v1::ShardRecord& record, uint64_t id) {
  const v1::ShardRecord::Member* member = FindMember(record, id);
  return member != nullptr && !member->address().empty();
}

inline bool IsInSync(const v1::ShardRecord& record, uint64_t id) {
  return std::ranges::count(record.in_sync(), id) > 0;
}

// Whether a member of the shard's history has seen a later term, so that etcd has gone back and cannot be believed.
inline bool IsOutdated(const v1::ShardRecord& record) {
  return std::ranges::any_of(record.members(), [&](const v1::ShardRecord::Member& member) {
    return member.holds_data() && member.identity() == record.identity() && member.term() > record.term();
  });
}

// Whether a member holds data of another history than the shard's, or the shard has none.
inline bool HasOtherData(const v1::ShardRecord& record) {
  return std::ranges::any_of(record.members(), [&](const v1::ShardRecord::Member& member) {
    return member.holds_data() && (record.identity() == 0 || member.identity() != record.identity());
  });
}

// Removes the elements of a repeated field for which `doomed` holds.
template <class Field, class Predicate>
void EraseIf(Field& field, Predicate doomed) {
  field.erase(std::remove_if(field.begin(), field.end(), doomed), field.end());
}

}  // namespace emberps::server
