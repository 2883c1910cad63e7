#include "server/member/cluster_records.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "server/failover/shard_record.h"

namespace emberps::server {
namespace {

constexpr uint32_t kEtcdFormat = 1;

// An empty message if there is no value.
template <class Record>
absl::StatusOr<Record> ParseRecord(const std::string& key, const std::optional<std::string>& value) {
  Record record;
  if (!value) return record;
  if (!record.ParseFromString(*value) || record.format_version() == 0) {
    return absl::FailedPreconditionError(absl::StrCat("etcd's key ", Quoted(key), " does not hold a record of Ember"));
  }
  if (record.format_version() <= kEtcdFormat) return record;
  return absl::FailedPreconditionError(absl::StrCat("etcd's key ", Quoted(key), " has format version ",
                                                    record.format_version(), ", but this release reads only up to ",
                                                    kEtcdFormat));
}

bool HasData(const v1::ShardRecord& record) {
  return record.used() || std::ranges::any_of(record.members(), &v1::ShardRecord::Member::holds_data);
}

void ListMembers(ClusterMap::Key key, const v1::ShardRecord& record, v1::LocateReply& reply) {
  for (const v1::ShardRecord::Member& member : record.members()) {
    // Another data directory has taken its address.
    if (member.address().empty()) continue;
    v1::LocateReply::Member& listed = *reply.add_members();
    listed.set_address(member.address());
    listed.set_num_shards(key.first);
    listed.set_shard(key.second);
    listed.set_primary(member.id() == record.primary());
    listed.set_in_sync(IsInSync(record, member.id()));
  }
}

}  // namespace

Member::Surroundings ClusterMap::SurroundingsOf(Shard shard) const {
  const auto has_older_data = [&](const auto& entry) {
    const auto& [key, record] = entry;
    const bool is_other = key.first == shard.count && key.second != shard.index;
    return is_other && (record.inherited() || (record.identity() == 0 && HasData(record)));
  };
  return {.current = num_shards == shard.count, .has_older_data = std::ranges::any_of(shards, has_older_data)};
}

bool ClusterMap::IsComplete() const {
  const auto is_led = [&](const auto& entry) { return entry.first.first == num_shards && entry.second.primary() != 0; };
  return std::ranges::count_if(shards, is_led) == num_shards;
}

void ClusterMap::Describe(Shard own, const v1::ShardRecord& own_record, v1::LocateReply& reply) const {
  const Key own_key(own.count, own.index);
  reply.set_num_shards(num_shards);
  ListMembers(own_key, own_record, reply);
  for (const auto& [key, record] : shards) {
    if (key != own_key) ListMembers(key, record, reply);
  }
}

ClusterRecords::ClusterRecords(const ClusterOptions& options, Shard shard)
    : etcd_(options.etcd),
      shard_(shard),
      prefix_(absl::StrCat("/emberps/", options.name, "/")),
      own_key_(absl::StrCat(prefix_, "shards/", shard.count, "/", shard.index)) {}

absl::StatusOr<v1::ShardRecord> ClusterRecords::Read(const std::stop_token& stop) {
  EMBER_ASSIGN_OR_RETURN(const std::optional<std::string> value, etcd_.Get(own_key_, stop));
  return ParseRecord<v1::ShardRecord>(own_key_, value);
}

absl::StatusOr<v1::ShardRecord> ClusterRecords::Swap(const v1::ShardRecord& expected, const v1::ShardRecord& value,
                                                     const std::stop_token& stop) {
  // A record has no maps, so it serializes to the bytes that it was parsed from.
  const auto bytes = expected.version() != 0 ? std::optional(expected.SerializeAsString()) : std::nullopt;
  EMBER_ASSIGN_OR_RETURN(const std::optional<std::string> held,
                         etcd_.Swap(own_key_, bytes, value.SerializeAsString(), stop));
  return ParseRecord<v1::ShardRecord>(own_key_, held);
}

absl::StatusOr<ClusterMap> ClusterRecords::ReadMap(bool holds_data, const std::stop_token& stop) {
  EMBER_ASSIGN_OR_RETURN(const auto values, etcd_.List(prefix_, stop));
  ClusterMap map;
  for (const auto& [key, value] : values) {
    const std::vector<absl::string_view> parts = absl::StrSplit(absl::string_view(key).substr(prefix_.size()), '/');
    ClusterMap::Key place;
    if (parts.size() != 3 || parts[0] != "shards" || !absl::SimpleAtoi(parts[1], &place.first) ||
        !absl::SimpleAtoi(parts[2], &place.second)) {
      continue;
    }
    EMBER_ASSIGN_OR_RETURN(map.shards[place], ParseRecord<v1::ShardRecord>(key, value));
  }

  const std::string key = prefix_ + "current";
  std::optional<std::string> value = values.contains(key) ? std::optional(values.at(key)) : std::nullopt;
  EMBER_ASSIGN_OR_RETURN(v1::ClusterRecord current, ParseRecord<v1::ClusterRecord>(key, value));
  const bool current_has_data = std::ranges::any_of(map.shards, [&](const auto& entry) {
    return entry.first.first == current.num_shards() && HasData(entry.second);
  });
  if (!value || (current.num_shards() != shard_.count && holds_data && !current_has_data)) {
    current.set_format_version(kEtcdFormat);
    current.set_num_shards(shard_.count);
    EMBER_ASSIGN_OR_RETURN(value, etcd_.Swap(key, value, current.SerializeAsString(), stop));
    EMBER_ASSIGN_OR_RETURN(current, ParseRecord<v1::ClusterRecord>(key, value));
  }
  map.num_shards = current.num_shards();
  return map;
}

}  // namespace emberps::server
