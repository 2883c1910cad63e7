#pragma once

#include <sys/types.h>

#include <set>

#include "absl/time/time.h"

// For a process that adopts its orphaned descendants, as a child subreaper does. Each of them becomes its child once
// the processes in between have ended, whatever group or session it has moved to.
namespace emberps {

// This process's children. Their ids cannot pass to other processes before they are reaped, so they are safe to signal.
std::set<pid_t> Children(const std::set<pid_t>& except = {});

// Reaps the children that have ended, other than those in `spared`.
void ReapOrphans(const std::set<pid_t>& spared);

// Ends and reaps every descendant, except the children in `spared` and what runs below them. Each gets SIGTERM, and
// those still there after `grace` get SIGKILL.
void EndDescendants(absl::Duration grace, const std::set<pid_t>& spared = {});

}  // namespace emberps
