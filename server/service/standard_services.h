#pragma once

#include <functional>

#include "server/service/gate.h"

// gRPC's health and reflection services, for anyone who can connect. They go through the gate because gRPC's own
// implementations take any number of streams, and parse messages as large as a push.
namespace emberps::server {

void AddStandardServices(Gate& gate, const std::function<bool()>& ready);

}  // namespace emberps::server
