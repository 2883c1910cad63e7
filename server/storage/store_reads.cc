#include "server/storage/store_reads.h"

#include <rocksdb/file_system.h>

namespace emberps::server {
namespace {

class OverlappedFile final : public rocksdb::FSRandomAccessFileOwnerWrapper {
 public:
  using FSRandomAccessFileOwnerWrapper::FSRandomAccessFileOwnerWrapper;

  rocksdb::IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count, const rocksdb::IOOptions& options,
                              rocksdb::IODebugContext* context) override {
    // The first is read at once anyway. A failure here is one that the read will meet again.
    for (size_t i = 1; i < count; ++i) {
      Prefetch(requests[i].offset, requests[i].len, options, context).PermitUncheckedError();
    }
    return target()->MultiRead(requests, count, options, context);
  }
};

class OverlappedFiles final : public rocksdb::FileSystemWrapper {
 public:
  OverlappedFiles() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

  const char* Name() const override { return "emberps.OverlappedFiles"; }
  rocksdb::IOStatus NewRandomAccessFile(const std::string& path, const rocksdb::FileOptions& options,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                        rocksdb::IODebugContext* context) override {
    rocksdb::IOStatus status = target()->NewRandomAccessFile(path, options, file, context);
    if (status.ok()) *file = std::make_unique<OverlappedFile>(std::move(*file));
    return status;
  }
};

}  // namespace

std::shared_ptr<rocksdb::FileSystem> FilesWithOverlappedReads() { return std::make_shared<OverlappedFiles>(); }

}  // namespace emberps::server
