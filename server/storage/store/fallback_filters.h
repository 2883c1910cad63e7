#pragma once

#include <rocksdb/filter_policy.h>

#include <atomic>
#include <memory>

namespace emberps::server {

// RocksDB's own Bloom filters, which it writes only while they are `wanted`. They serve the reads that are left to
// RocksDB, which would otherwise read a block of every run on their way to an old file without an index.
class FallbackFilters final : public rocksdb::FilterPolicy {
 public:
  const char* Name() const override { return bloom_->Name(); }
  const char* CompatibilityName() const override { return bloom_->CompatibilityName(); }
  rocksdb::FilterBitsBuilder* GetBuilderWithContext(const rocksdb::FilterBuildingContext& context) const override {
    return wanted ? bloom_->GetBuilderWithContext(context) : nullptr;
  }
  rocksdb::FilterBitsReader* GetFilterBitsReader(const rocksdb::Slice& contents) const override {
    return bloom_->GetFilterBitsReader(contents);
  }

  std::atomic<bool> wanted = false;

 private:
  const std::unique_ptr<const rocksdb::FilterPolicy> bloom_{rocksdb::NewBloomFilterPolicy(10)};
};

}  // namespace emberps::server
