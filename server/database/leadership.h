#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace emberps::server {

// What the primary of a cluster under etcd asks before it acts outside its log. A lone server needs none. Thread-safe.
class Leadership {
 public:
  // An error unless no other member can be the primary now.
  virtual absl::Status CheckLease() = 0;
  // Runs `replace`, which puts a restored state in the database's place, and has the standbys copy the result.
  virtual absl::Status Restore(absl::FunctionRef<absl::Status()> replace) = 0;

 protected:
  ~Leadership() = default;
};

}  // namespace emberps::server
