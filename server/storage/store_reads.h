#pragma once

#include <memory>

namespace rocksdb {
class FileSystem;
}

namespace emberps::server {

// The ordinary file system, except that it tells the kernel of all the blocks of a MultiGet before it reads the first.
// Debian's RocksDB has no io_uring, and would otherwise wait for the disk once a block.
std::shared_ptr<rocksdb::FileSystem> FilesWithOverlappedReads();

}  // namespace emberps::server
