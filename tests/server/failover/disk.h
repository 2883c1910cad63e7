#pragma once

#include "tests/server/failover/chain.h"

namespace emberps::server::simulation {

// A data directory. The store and the journal are parts of one chain.
struct Disk {
  v1::MemberState state;
  Chain chain;
  // The store has the records up to this one, so they cannot be cut.
  uint64_t stored = 0;
  // The journal has only those after this one.
  uint64_t trimmed = 0;
  // A power loss may take those after this one.
  uint64_t synced = 0;

  bool stopped_cleanly = true;
  // What the boot id in the MEMBER file would tell the next start.
  bool distrusted = false;
  // It is an older copy, and its member may not have noticed yet.
  bool outdated = false;

  // The store takes all of `replacement` at once, and the journal is empty.
  void Replace(Chain replacement) {
    chain = std::move(replacement);
    stored = trimmed = synced = chain.end();
  }
  void CutAfter(uint64_t sequence) {
    chain.CutAfter(sequence);
    synced = std::min(synced, chain.end());
  }
};

}  // namespace emberps::server::simulation
