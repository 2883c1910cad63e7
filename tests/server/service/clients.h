#pragma once

#include <google/protobuf/message.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/file_descriptor.h"
#include "emberps/worker.h"
#include "rpc/connector.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

// Ways to talk to a test's own servers that the worker library does not offer.
namespace emberps {

using Variables = std::map<std::string, std::string>;

// Sends any bytes to any method, once, over a connection of its own. Thread-safe.
class RawClient {
 public:
  explicit RawClient(const std::string& address, const Variables& variables = {});

  // A `method` without a slash is one of ParameterServer's.
  absl::StatusOr<std::string> Call(const std::string& method, const std::string& request = "") const;
  absl::StatusOr<std::string> Call(const std::string& method, const google::protobuf::Message& request) const {
    return Call(method, request.SerializeAsString());
  }

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

 private:
  Connector connector_;
  std::shared_ptr<grpc::Channel> channel_;
};

// Connects with these variables in the process's environment.
absl::StatusOr<Worker> ConnectWith(const Variables& variables, const Options& options);

// Steps once with a gradient that adds 1 to the rows 0 to `count` - 1 of the table "counters", and returns the last's.
absl::StatusOr<float> CountOnce(Worker& worker, Trainer& trainer, size_t count = 10);

// To 127.0.0.1:PORT.
FileDescriptor ConnectSocket(const std::string& address);

// Until the other side closes.
std::string ReceiveAll(const FileDescriptor& connection);

// The --http port of the latest run of server 0.
std::string HttpAddress(const TestCluster& cluster);
// The whole answer from that port, with its status line.
std::string HttpGet(const TestCluster& cluster, const std::string& path, const std::string& method = "GET");
// The value of a series, given with its labels. The test is left, failed, if there is none.
double Metric(const TestCluster& cluster, const std::string& series);

// A sanitizer maps terabytes, has a heap of its own, and its bookkeeping is resident too.
bool IsSanitized(pid_t pid);

}  // namespace emberps
