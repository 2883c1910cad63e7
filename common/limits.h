#pragma once

#include <cstddef>
#include <cstdint>

// The fixed limits of tables, jobs and requests. docs/reference.md lists them for users.
namespace emberps {

inline constexpr size_t kMaxDim = 8192;
inline constexpr size_t kMaxDenseRank = 16;
inline constexpr uint64_t kMaxDenseValues = uint64_t{1} << 34;
inline constexpr size_t kMaxTables = 8192;
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr uint32_t kMaxServers = 4096;
// Each worker has a connection to every server.
inline constexpr uint32_t kMaxWorkers = 2048;
// The latest of a job's workers that lost their ranks, which each new worker has the servers fence.
inline constexpr size_t kMaxReplacedWorkers = size_t{2} * kMaxWorkers;
inline constexpr size_t kMaxJobs = 256;
inline constexpr size_t kMaxSumValues = 4096;
// All the workers' shares of one sync step, on one server.
inline constexpr size_t kMaxStepBytes = size_t{8} << 30;

// A checkpoint's `extra` bytes, and the increments on one full save, after which the next is full again.
inline constexpr size_t kMaxExtraBytes = size_t{16} << 20;
inline constexpr int kMaxIncrements = 31;

// The size of one gRPC message. The worker library splits batches far below this.
inline constexpr size_t kMaxMessageBytes = size_t{32} << 20;
inline constexpr size_t kMaxIdsPerRequest = size_t{1} << 20;
// The ids in one call of the worker library.
inline constexpr size_t kMaxIdsPerBatch = size_t{1} << 30;

// Clients whose request numbers a server remembers, and how far one may run ahead of its oldest unanswered request.
inline constexpr size_t kMaxClients = 32768;
inline constexpr uint64_t kMaxRequestWindow = 16384;
// The rescales that a client may sleep through with a request open.
inline constexpr uint32_t kMaxMissedRescales = 8;

}  // namespace emberps
