#pragma once

#include <cstddef>

// What bounds a server's memory and threads, whatever its clients do. docs/limits.md lists them for users.
namespace emberps {

inline constexpr size_t kMaxTokenBytes = 1024;

// A worker process has one connection to each server.
inline constexpr size_t kMaxConnections = 2048;
// Followers' requests, which wait for records, have a share of their own.
inline constexpr size_t kMaxFollowers = 64;
// Open streams of the health and reflection services.
inline constexpr size_t kMaxStreams = 64;
// Open streams of reads, writes and shares. Beyond them, clients make single calls.
inline constexpr size_t kMaxRowStreams = 1024;

// A request that carries neither rows nor a manifest.
inline constexpr size_t kMaxPlainRequestBytes = size_t{64} << 10;
// The fields of any request, at all depths. A field of two bytes can take a hundred once it is parsed.
inline constexpr size_t kMaxRequestFields = size_t{1} << 18;

// Requests that are being worked on, and the memory of those and of their replies. The large ones have a share of
// their own, so that they cannot crowd out the worker library's.
inline constexpr size_t kMaxRequestsInFlight = 256;
inline constexpr size_t kLargeRequestBytes = size_t{4} << 20;
inline constexpr size_t kMaxSmallBytesInFlight = size_t{48} << 20;
inline constexpr size_t kMaxLargeBytesInFlight = size_t{32} << 20;
// gRPC's buffers, which hold the requests that are still arriving.
inline constexpr size_t kMaxTransportBytes = size_t{64} << 20;

}  // namespace emberps
