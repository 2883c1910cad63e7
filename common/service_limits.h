#pragma once

#include <cstddef>

// What bounds a server's memory and threads, whatever its clients do. docs/reference.md lists them for users.
namespace emberps {

inline constexpr size_t kMaxTokenBytes = 1024;

// A worker process has one connection to each server.
inline constexpr size_t kMaxConnections = 2048;
// Followers' requests, which wait for records, have a share of their own.
inline constexpr size_t kMaxFollowers = 64;
// Scans of the rows for the new shards of a rescale. Further ones wait.
inline constexpr size_t kMaxChecks = 4;
// Open streams of the health and reflection services.
inline constexpr size_t kMaxStreams = 64;
// Open streams of reads, writes, shares and standbys' reports. Beyond them, clients make single calls.
inline constexpr size_t kMaxRowStreams = 1024;
// Single calls, from their first byte to their reply's last: those that may carry rows, the other ones that need a
// token, and health checks.
inline constexpr size_t kMaxBulkyCalls = 3072;
inline constexpr size_t kMaxPlainCalls = 3072;
inline constexpr size_t kMaxHealthCalls = 256;
// Calls that were refused as they opened, and whose clients have not taken the answer yet. Further ones get none.
inline constexpr size_t kMaxRefusedCalls = 1024;

// A request that carries neither rows nor a manifest.
inline constexpr size_t kMaxPlainRequestBytes = size_t{64} << 10;
// The fields of any request, at all depths. A field of two bytes can take a hundred once it is parsed.
inline constexpr size_t kMaxRequestFields = size_t{1} << 18;

// Requests that wait for other workers, of which a worker seldom has more than one.
inline constexpr size_t kMaxWaiters = kMaxConnections + 256;

// Requests that are being worked on, and the memory of those and of their replies. Those that may wait for write-back
// have this much, and reads as much again. The large ones have a share of their own, so that they cannot crowd out the
// worker library's.
inline constexpr size_t kMaxRequestsInFlight = 256;
inline constexpr size_t kLargeRequestBytes = size_t{4} << 20;
inline constexpr size_t kMaxSmallBytesInFlight = size_t{48} << 20;
inline constexpr size_t kMaxLargeBytesInFlight = size_t{32} << 20;
// gRPC's buffers, which hold the requests that are still arriving.
inline constexpr size_t kMaxTransportBytes = size_t{64} << 20;
// Handshake messages that are larger than any ordinary client's.
inline constexpr size_t kMaxLargeTlsBytes = size_t{16} << 20;

// For the calls that none of the above counts, and for polling.
inline constexpr size_t kSpareThreads = 64;
inline constexpr size_t kMaxRequestThreads =
    kMaxWaiters + 2 * kMaxRequestsInFlight + kMaxFollowers + kMaxStreams + kSpareThreads;
// A server that the system allows fewer does not start.
inline constexpr size_t kMinRequestThreads = 32;

inline constexpr size_t kMaxHttpConnections = 256;

}  // namespace emberps
