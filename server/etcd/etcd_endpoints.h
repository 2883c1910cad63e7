#pragma once

#include <deque>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "common/deadline.h"
#include "config/credentials.h"
#include "rpc/renewing_channel.h"
#include "server/etcd/etcd_failure.h"

namespace emberps::server {

// Sends a request to whichever endpoint of etcd answers it. Used by one thread at a time.
//
// A call begins at the endpoint that answered last. It moves to the next at once after a failure, and after
// `hedge_after` without an answer. The silent attempt stays open, since etcd may only be slow. But a member drops what
// it has forwarded to a dead leader and says nothing, so only a new attempt can succeed after an election.
class EtcdEndpoints {
 public:
  // etcd may carry it out more than once.
  struct Request {
    std::string path;
    std::string message;
    // Empty for none.
    std::string token;
    Milliseconds hedge_after;
  };
  // The serialized response, or a failure whose message names the endpoints.
  using Outcome = std::variant<std::string, EtcdFailure>;

  // Contacts nothing yet.
  EtcdEndpoints(const std::vector<std::string>& addresses, const TlsFiles& tls);

  // Tries until `deadline` or `stop`, unless etcd refuses the request or every endpoint is misconfigured.
  Outcome Call(const Request& request, Deadline deadline, const std::stop_token& stop);

 private:
  // Makes one failure of the last at each endpoint.
  EtcdFailure Summarize(const std::vector<EtcdFailure>& failures) const;

  const std::vector<std::string> addresses_;
  const TlsFiles tls_;
  std::deque<RenewingChannel> channels_;
  size_t preferred_ = 0;
};

}  // namespace emberps::server
