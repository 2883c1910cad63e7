#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tools/support/child_process.h"
#include "tools/support/reserved_port.h"

namespace emberps {

// A real etcd cluster on loopback, whose members are children: they are killed with this object or this process.
// Members are counted from 0, and keep their ports across restarts. One thread at a time may use it.
class EtcdProcess {
 public:
  struct Options {
    // Member I keeps its data in etcd-I/ and appends its log to etcd-I.log. The folder is made if need be. Only a
    // cluster of one member can start on the data of an earlier object, since the ports differ.
    std::filesystem::path folder;
    size_t members = 1;
    // These override the defaults.
    std::vector<std::string> flags;
    // Whether clients need TLS. Then `flags` must have --cert-file and --key-file.
    bool tls = false;
    std::string program = "etcd";
  };

  // Starts every member and waits until they are healthy. NotFound if etcd is not installed.
  static absl::StatusOr<std::unique_ptr<EtcdProcess>> Start(Options options);

  // A member's HOST:PORT for clients, and all of them as a value of --etcd.
  std::string endpoint(size_t member) const { return members_[member].client.address(); }
  std::string endpoints() const;

  // Nothing after Kill.
  std::optional<pid_t> pid(size_t member) const;
  // Unavailable if the member has ended other than by Kill.
  absl::Status CheckRunning(size_t member);

  // Sends SIGKILL and waits.
  void Kill(size_t member);
  // SIGSTOP freezes a member until SIGCONT.
  void Signal(size_t member, int signal);
  // Kills the member if it runs, and starts it on its data. It does not wait, since health may need other members.
  absl::Status Restart(size_t member);
  // Kills every member, deletes their data, starts them, and waits until they are healthy.
  absl::Status WipeAndRestart();

  // These two ask the members that were not killed or frozen through this object. They fail if one of those has ended,
  // or after a minute.
  absl::Status WaitUntilHealthy();
  // Waits until exactly one of them says that it leads.
  absl::StatusOr<size_t> Leader();

 private:
  struct Member {
    bool awake() const { return process != nullptr && !frozen; }

    ReservedPort client;
    ReservedPort peer;
    // It serves /health and /metrics without TLS.
    ReservedPort http;
    // Null after Kill.
    std::unique_ptr<ChildProcess> process;
    bool frozen = false;
  };

  explicit EtcdProcess(Options options) : options_(std::move(options)) {}

  absl::Status RestartAll();
  std::vector<std::string> Command(size_t member) const;
  std::filesystem::path DataPath(size_t member) const;
  std::filesystem::path LogPath(size_t member) const;
  // Those awake whose page at `path` holds `text`.
  absl::StatusOr<std::vector<size_t>> MembersThatSay(const std::string& path, absl::string_view text);

  const Options options_;
  std::vector<Member> members_;
};

}  // namespace emberps
