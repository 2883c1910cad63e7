#pragma once

#include <string>

#include "emberps_v1/status.pb.h"
#include "server/service/connections.h"
#include "server/service/gate.h"

namespace emberps::server {

// A server's metrics in Prometheus's text format. `status` is null while it has none, but a member of a cluster has one
// before it is ready. docs/reference.md lists them.
std::string MetricsPage(bool ready, const v1::ServerStatus* status, const Gate& gate,
                        const Connections::Counts& connections);

}  // namespace emberps::server
