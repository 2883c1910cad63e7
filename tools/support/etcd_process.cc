#include "tools/support/etcd_process.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

constexpr absl::Duration kEtcdPollPeriod = absl::Milliseconds(20);
constexpr absl::Duration kEtcdWait = absl::Minutes(1);

std::string MemberName(size_t member) { return absl::StrCat("etcd-", member); }

// As much of the response as a port of 127.0.0.1 sends without a second's silence.
std::string FetchPage(uint16_t port, const std::string& path) {
  constexpr size_t kMostBytes = size_t{4} << 20;
  const FileDescriptor connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval timeout{.tv_sec = 1};
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const std::string request = absl::StrCat("GET ", path, " HTTP/1.0\r\n\r\n");
  if (!connection.valid() || setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) != 0 ||
      setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0 ||
      connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      send(connection.get(), request.data(), request.size(), MSG_NOSIGNAL) != std::ssize(request)) {
    return "";
  }
  std::string response;
  std::array<char, 16384> buffer{};
  while (response.size() < kMostBytes) {
    const ssize_t size = read(connection.get(), buffer.data(), buffer.size());
    if (size <= 0) break;
    response.append(buffer.data(), size);
  }
  return response;
}

// etcd takes settings from ETCD_* variables, which the user may have set for another etcd.
EnvironmentChanges WithoutEtcdSettings() {
  EnvironmentChanges changes;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view text = *entry;
    if (absl::StartsWith(text, "ETCD_")) changes[std::string(text.substr(0, text.find('=')))] = std::nullopt;
  }
  changes.erase("ETCD_UNSUPPORTED_ARCH");
  return changes;
}

}  // namespace

absl::StatusOr<std::unique_ptr<EtcdProcess>> EtcdProcess::Start(Options options) {
  std::error_code error;
  std::filesystem::create_directories(options.folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make " + Quoted(options.folder.string()));
  std::unique_ptr<EtcdProcess> etcd(new EtcdProcess(std::move(options)));
  etcd->members_.resize(etcd->options_.members);
  for (Member& member : etcd->members_) {
    for (ReservedPort* port : {&member.client, &member.peer, &member.http}) {
      EMBER_ASSIGN_OR_RETURN(*port, ReservedPort::Take());
    }
  }
  EMBER_RETURN_IF_ERROR(etcd->RestartAll());
  return etcd;
}

std::string EtcdProcess::endpoints() const {
  return absl::StrJoin(members_, ",", [](std::string* out, const Member& member) { *out += member.client.address(); });
}

std::optional<pid_t> EtcdProcess::pid(size_t member) const {
  return members_[member].process ? std::optional(members_[member].process->pid()) : std::nullopt;
}

absl::Status EtcdProcess::CheckRunning(size_t member) {
  const std::optional<ProcessEnd> end = members_[member].process ? members_[member].process->Poll() : std::nullopt;
  if (!end) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("etcd ", end->ToString(), "; see ", Quoted(LogPath(member).string())));
}

void EtcdProcess::Kill(size_t member) {
  members_[member].process = nullptr;
  members_[member].frozen = false;
}

void EtcdProcess::Signal(size_t member, int signal) {
  if (members_[member].process == nullptr) return;
  members_[member].process->Signal(signal);
  if (signal == SIGSTOP || signal == SIGCONT) members_[member].frozen = signal == SIGSTOP;
}

absl::Status EtcdProcess::Restart(size_t member) {
  Kill(member);
  const FileDescriptor log(open(LogPath(member).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log.valid()) return absl::ErrnoToStatus(errno, "cannot open the log " + Quoted(LogPath(member).string()));
  auto process = ChildProcess::Start({.command = Command(member),
                                      .environment = WithoutEtcdSettings(),
                                      .stdout_fd = log.get(),
                                      .stderr_fd = log.get(),
                                      // Ctrl-C must not end etcd before the servers that use it.
                                      .process_group = 0});
  if (absl::IsNotFound(process.status())) {
    return absl::NotFoundError(absl::StrCat("cannot find the program ", Quoted(options_.program),
                                            ": install etcd (on Debian: sudo apt-get install etcd-server)"));
  }
  EMBER_ASSIGN_OR_RETURN(members_[member].process, std::move(process));
  return absl::OkStatus();
}

absl::Status EtcdProcess::WipeAndRestart() {
  for (size_t i = 0; i < members_.size(); ++i) {
    Kill(i);
    std::error_code error;
    std::filesystem::remove_all(DataPath(i), error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot delete " + Quoted(DataPath(i).string()));
  }
  return RestartAll();
}

absl::Status EtcdProcess::WaitUntilHealthy() {
  const absl::Time deadline = absl::Now() + kEtcdWait;
  do {
    EMBER_ASSIGN_OR_RETURN(const std::vector<size_t> healthy, MembersThatSay("/health", R"("health":"true")"));
    if (std::ssize(healthy) == std::ranges::count_if(members_, &Member::awake)) return absl::OkStatus();
    absl::SleepFor(kEtcdPollPeriod);
  } while (absl::Now() < deadline);
  return absl::DeadlineExceededError(absl::StrCat("etcd is not healthy after ", absl::FormatDuration(kEtcdWait),
                                                  "; its logs are in ", Quoted(options_.folder.string())));
}

absl::StatusOr<size_t> EtcdProcess::Leader() {
  const absl::Time deadline = absl::Now() + kEtcdWait;
  do {
    EMBER_ASSIGN_OR_RETURN(const std::vector<size_t> leaders,
                           MembersThatSay("/metrics", "\netcd_server_is_leader 1\n"));
    if (leaders.size() == 1) return leaders.front();
    absl::SleepFor(kEtcdPollPeriod);
  } while (absl::Now() < deadline);
  return absl::DeadlineExceededError(absl::StrCat("etcd has no leader after ", absl::FormatDuration(kEtcdWait)));
}

absl::Status EtcdProcess::RestartAll() {
  for (size_t i = 0; i < members_.size(); ++i) EMBER_RETURN_IF_ERROR(Restart(i));
  return WaitUntilHealthy();
}

std::vector<std::string> EtcdProcess::Command(size_t member) const {
  std::vector<std::string> peers;
  for (size_t i = 0; i < members_.size(); ++i) peers.push_back(MemberName(i) + "=http://" + members_[i].peer.address());
  const std::string client_url = (options_.tls ? "https://" : "http://") + endpoint(member);
  const std::string peer_url = "http://" + members_[member].peer.address();
  // A lone member has no rival, so its timeout only delays its start. Others must outlast a stall on a loaded machine.
  const bool alone = members_.size() == 1;
  std::vector<std::string> command = {
      options_.program, "--name=" + MemberName(member), "--data-dir=" + DataPath(member).string(),
      "--listen-client-urls=" + client_url, "--advertise-client-urls=" + client_url, "--listen-peer-urls=" + peer_url,
      "--initial-advertise-peer-urls=" + peer_url, "--listen-metrics-urls=http://" + members_[member].http.address(),
      "--initial-cluster=" + absl::StrJoin(peers, ","), absl::StrCat("--heartbeat-interval=", alone ? 20 : 50),
      absl::StrCat("--election-timeout=", alone ? 100 : 500),
      // A member that returns then leaves the leader in place.
      "--pre-vote=true"};
  command.insert(command.end(), options_.flags.begin(), options_.flags.end());
  return command;
}

std::filesystem::path EtcdProcess::DataPath(size_t member) const { return options_.folder / MemberName(member); }

std::filesystem::path EtcdProcess::LogPath(size_t member) const {
  return options_.folder / (MemberName(member) + ".log");
}

absl::StatusOr<std::vector<size_t>> EtcdProcess::MembersThatSay(const std::string& path, absl::string_view text) {
  std::vector<size_t> found;
  for (size_t i = 0; i < members_.size(); ++i) {
    if (!members_[i].awake()) continue;
    EMBER_RETURN_IF_ERROR(CheckRunning(i));
    if (absl::StrContains(FetchPage(members_[i].http.number, path), text)) found.push_back(i);
  }
  return found;
}

}  // namespace emberps
