#pragma once

#include <optional>
#include <string>

#include "tools/ps_ctl/cluster_view.h"
#include "tools/ps_ctl/overview.h"

// What ps_ctl status prints.
namespace emberps {

// With an overview from `before`, it has request rates too.
std::string StatusText(const Overview& overview, const std::optional<Overview>& before);

// One object on one line.
std::string StatusJson(const Overview& overview);

// An array with each shard's primary, term and copies.
std::string ShardsJson(const ClusterView& view);

}  // namespace emberps
