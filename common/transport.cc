#include "common/transport.h"

#include <grpc/grpc.h>

#include "absl/synchronization/mutex.h"
#include "common/limits.h"

namespace emberps {
namespace {

constexpr int kKeepaliveMs = 10'000;

ChannelSettings With(ChannelSettings settings) {
  settings.insert(settings.end(), {
                                      {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, static_cast<int>(kMaxMessageBytes)},
                                      // A batch should cross in one frame, without waiting for the window to open.
                                      {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1},
                                      {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20},
                                      {GRPC_ARG_HTTP2_WRITE_BUFFER_SIZE, 8 << 20},
                                      // Finds a peer that vanished without closing its connection.
                                      {GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs},
                                      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPeerTimeoutMs},
                                      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
                                      {GRPC_ARG_ENABLE_CHANNELZ, 0},
                                  });
  return settings;
}

}  // namespace

void SkipDeadlockDetection() { absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore); }

ChannelSettings ClientChannelSettings() {
  return With({
      {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
      // Our own retries carry request numbers. gRPC's would also keep a copy of every message.
      {GRPC_ARG_ENABLE_RETRIES, 0},
      // By default gRPC waits up to two minutes before it looks for a restarted server.
      {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100},
      {GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500},
      // This is how long an attempt to connect may take. Only when it has failed does gRPC resolve the name again.
      {GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 4000},
      // This holds after a lookup that succeeded. RenewingChannel bounds the wait after one that failed.
      {GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000},
      {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
  });
}

ChannelSettings ServerChannelSettings() {
  return With({
      {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kPeerTimeoutMs},
      // gRPC would inflate a message before it looks at its size.
      {GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0},
      {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
      {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kKeepaliveMs / 2},
  });
}

}  // namespace emberps
