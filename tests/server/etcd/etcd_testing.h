#pragma once

#include "absl/strings/str_split.h"
#include "server/etcd/etcd_client.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tools/support/etcd_process.h"

namespace emberps::server {

class EtcdTest : public testing::Test {
 protected:
  void StartEtcd(EtcdProcess::Options options = {}) {
    options.folder = folder_.path();
    etcd_ = Must(EtcdProcess::Start(options));
  }

  EtcdOptions Options() const { return {.endpoints = absl::StrSplit(etcd_->endpoints(), ',')}; }

  // Runs a program from PATH, which must succeed.
  static void RunTool(std::vector<std::string> command) {
    command.insert(command.begin(), "ETCDCTL_API=3");
    const ProgramResult result = RunProgram("/usr/bin/env", command);
    ASSERT_EQ(result.exit_code, 0) << result;
  }

  // The first result that is not UNAVAILABLE, since a loaded machine may outlast a call.
  template <class Call>
  static auto Retried(const Call& call) {
    decltype(call()) result;
    EXPECT_TRUE(Eventually([&] { return !absl::IsUnavailable((result = call()).status()); }, absl::Seconds(20)))
        << result.status();
    return result;
  }
  static absl::StatusOr<std::optional<std::string>> Get(EtcdClient& client, const std::string& key) {
    return Retried([&] { return client.Get(key, {}); });
  }
  static absl::StatusOr<std::optional<std::string>> Swap(EtcdClient& client, const std::string& key,
                                                         const std::optional<std::string>& expected,
                                                         const std::string& value) {
    return Retried([&] { return client.Swap(key, expected, value, {}); });
  }

  TempDir folder_;
  std::unique_ptr<EtcdProcess> etcd_;
};

}  // namespace emberps::server
