#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tools/ps_bench/id_source.h"
#include "tools/ps_peers/peer.h"

namespace emberps::peers {

using Figures = std::vector<std::pair<std::string, double>>;

// Each works for `seconds` and at least once. Drawing ids is not timed, and a repeated id counts each time.
absl::StatusOr<Figures> MeasureSteps(Peer& peer, const Workload& workload, IdSource& source, double seconds);
absl::StatusOr<Figures> MeasureLookups(Peer& peer, const Workload& workload, IdSource& source, double seconds);

// MeasureSteps, and this process's peak resident memory so far, for a peer that lives inside it.
absl::StatusOr<Figures> MeasureStepsAndMemory(Peer& peer, const Workload& workload, IdSource& source, double seconds);

}  // namespace emberps::peers
