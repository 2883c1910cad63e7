// A key is looked for in a block of any bytes, with the right checksum or without one.
#include <memory>
#include <utility>

#include "common/hashing.h"
#include "server/storage/row_store.h"
#include "server/storage/store/data_block.h"
#include "tests/fuzz/fuzzer.h"

namespace emberps::fuzz {
namespace {

using server::BlockEntry, server::EncodedKey, server::RowKey, server::RowStore, server::StoreKey;

// The key that the block is known to hold comes first, and then the one that is looked for.
enum Kind : char { kKey = 'K', kBody = 'B', kBodyAndTrailer = 'T' };

// The first block of a file that RocksDB has written.
Input SeedOf(uint32_t floats, uint64_t hash_step) {
  const std::unique_ptr<RowStore> store = Required(RowStore::Open(FreshFolder()));
  RowStore::Batch batch(*store);
  for (uint64_t number = 0; number < 40; ++number) {
    const RowKey key{number * hash_step, 1, floats};
    Require(batch.Put(key, std::string(key.row_bytes(), 'r')));
  }
  Require(batch.Commit({}));
  const std::shared_ptr<server::TableFile> file = store->files().layout()->runs[0][0].file;
  const StoreKey first = server::KeyOf(1, 0);
  server::FileIndex::Search search(*file->index);
  const server::BlockHandle handle = Required(search.Finish(*search.Begin(first), first)).value();
  const std::string block = ReadBytes(file->blocks->path()).substr(0, handle.bytes);
  return {{kKey, std::string(EncodedKey(first).bytes())},
          {kKey, std::string(EncodedKey(first + StoreKey{3} * hash_step).bytes())},
          {kBody, block.substr(0, block.size() - server::kBlockTrailerBytes)},
          {kBodyAndTrailer, block}};
}

}  // namespace

std::vector<Input> Seeds() { return {SeedOf(0, 1), SeedOf(4, uint64_t{1} << 58), SeedOf(100, 300)}; }

const google::protobuf::Message* MessageOf(char /*kind*/) { return nullptr; }

void Run(const Input& input) {
  StoreKey known = 0;
  StoreKey key = 0;
  for (auto [kind, bytes] : input) {
    if (kind == kKey) {
      bytes.resize(EncodedKey::kBytes);
      known = std::exchange(key, EncodedKey::Decode(bytes));
      continue;
    }
    if (kind == kBody) {
      const auto checksum = static_cast<uint32_t>(HashBytes(bytes));
      bytes.append(1, '\0').append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
    }
    // With no spare capacity, so that a read past the end is seen.
    const std::vector<char> block(bytes.begin(), bytes.end());
    const absl::StatusOr<BlockEntry> entry = server::FindInBlock({block.data(), block.size()}, known, key);
    Require(entry.ok() || absl::IsInternal(entry.status()), "damage has another code");
    if (!entry.ok() || entry->kind != BlockEntry::Kind::kValue) continue;
    Require(entry->value.data() >= block.data() &&
                entry->value.data() + entry->value.size() <= block.data() + block.size() - server::kBlockTrailerBytes,
            "a value lies outside its block");
  }
}

}  // namespace emberps::fuzz
