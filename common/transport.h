#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/deadline.h"

// The gRPC settings and timings that both ends share.
namespace emberps {

// Integer channel arguments, by gRPC's names for them.
using ChannelSettings = std::vector<std::pair<std::string, int>>;

ChannelSettings ClientChannelSettings();
ChannelSettings ServerChannelSettings();

// Debian's Abseil looks for cycles whenever gRPC takes a lock. This turns that off for the process, as it is in
// Abseil's own optimized builds.
void SkipDeadlockDetection();

// An RPC's name with this suffix is a stream of the same requests, if the server has one.
inline constexpr const char* kStreamSuffix = "Stream";

// A call carries its token under this key, after this prefix.
inline constexpr const char* kTokenKey = "authorization";
inline constexpr const char* kTokenPrefix = "Bearer ";

// The trailer of every call that a server fails: a serialized v1::Refusal. Servers of release 0.1.0 send none.
inline constexpr const char* kRefusalTrailer = "emberps-refusal-bin";
// The trailer on a RESOURCE_EXHAUSTED that names one of our limits. Without it, gRPC was short of buffers or threads.
inline constexpr const char* kLimitTrailer = "emberps-limit";

// How long a peer may leave data unacknowledged before its connection counts as broken.
inline constexpr int kPeerTimeoutMs = 10'000;

// How often a worker renews a lease of this length.
inline Milliseconds HeartbeatPeriod(Milliseconds lease) { return std::min(lease / 6, Milliseconds(1000)); }

}  // namespace emberps
