#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/flags/flag.h"
#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"
#include "config/environment.h"
#include "tools/ps_ctl/commands.h"
#include "tools/ps_ctl/local_job.h"
#include "tools/ps_ctl/supervisor.h"

ABSL_FLAG(int, num_servers, 1, "How many shards to start, each with one ps_server and its standbys.");
ABSL_FLAG(int, standbys, 0, "How many more servers each shard gets, to take over if its primary dies. It needs etcd.");
ABSL_FLAG(int, num_workers, 1, "How many copies of COMMAND to start. Leave it at 1 for torchrun.");
ABSL_FLAG(std::string, data_dir, "",
          "Keeps each server's tables and log in this folder, for a later job with as many servers. Without it they go "
          "to a temporary folder, which is removed afterwards.");
ABSL_FLAG(std::string, token_file, "", "As for ps_server. The workers get it as EMBERPS_TOKEN_FILE.");
ABSL_FLAG(std::string, tls_cert, "",
          "As for ps_server, and valid for 127.0.0.1. The workers trust it, unless --tls_ca or EMBERPS_TLS_CA is set.");
ABSL_FLAG(std::string, tls_key, "", "As for ps_server.");
ABSL_FLAG(std::string, tls_ca, "",
          "As for ps_server. The workers trust it too, and show --tls_cert unless EMBERPS_TLS_CERT is set.");

namespace emberps {
namespace {

constexpr const char* kUsage = R"(Usage: ps_ctl launch [flags] [ps_server flags] -- COMMAND...

Runs a whole job on this machine: starts the servers, runs the workers to their end, and stops the
servers. If a worker fails or a server dies, the job ends. No process is left behind.

With --standbys it also starts an etcd on loopback, and runs the workers once every server is in
sync. A server that dies is then restarted, and the job goes on.

Each worker gets EMBERPS_SERVERS, EMBERPS_JOB_ID and torchrun's variables (RANK, WORLD_SIZE,
LOCAL_RANK, MASTER_ADDR, MASTER_PORT and so on). COMMAND is looked for on PATH, then beside ps_ctl.
Flags that are not listed here go to every server; see ps_server --help.

Example: ps_ctl launch --num_servers 2 --num_workers 4 --cache_mb 256 -- ps_train --train clicks.csv)";

absl::Status CheckCount(absl::string_view flag, int count, int least, int64_t most) {
  if (count >= least && count <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("--", flag, " must be from ", least, " to ", most, ", not ", count));
}

absl::Status Validate(const JobPlan& plan) {
  EMBER_RETURN_IF_ERROR(CheckCount("num_servers", plan.num_servers, 1, kMaxServers));
  EMBER_RETURN_IF_ERROR(CheckCount("num_workers", plan.num_workers, 1, kMaxWorkers));
  EMBER_RETURN_IF_ERROR(CheckCount("standbys", plan.standbys, 0, kMaxStandbys));
  if (plan.command.empty()) return absl::InvalidArgumentError("launch needs the workers' command after \"--\"");
  for (const std::string& flag : plan.server_flags) {
    const std::string name = flag.substr(0, flag.find('='));
    if (name == "--shard" || name == "-shard") {
      return absl::InvalidArgumentError("launch sets --shard itself; use --num_servers");
    }
    for (const std::string own : {"-etcd", "-cluster", "-listen", "-advertise"}) {
      if (plan.standbys == 0 || (name != own && name != "-" + own)) continue;
      return absl::InvalidArgumentError(absl::StrCat("with --standbys, launch sets -", own, " itself"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::filesystem::path> MakeFolder(const std::string& wanted) {
  if (!wanted.empty()) {
    std::error_code error;
    std::filesystem::create_directories(wanted, error);
    if (error) return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot create --data_dir ", Quoted(wanted)));
    return wanted;
  }
  const char* variable = std::getenv("TMPDIR");
  const std::string parent = variable != nullptr && *variable != '\0' ? variable : "/tmp";
  std::string pattern = parent + "/emberps-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot create a temporary folder in ", Quoted(parent)));
  }
  return pattern;
}

// Gives the servers their credentials, and the workers what matches them.
void ShareCredentials(JobPlan& plan) {
  const auto pass = [&](const char* name, const absl::Flag<std::string>& flag) {
    // A worker may change its directory.
    std::error_code ignored;
    std::string path = std::filesystem::absolute(absl::GetFlag(flag), ignored);
    if (!path.empty()) plan.server_flags.push_back(absl::StrCat("--", name, "=", path));
    return path;
  };
  const std::string token = pass("token_file", FLAGS_token_file);
  const std::string cert = pass("tls_cert", FLAGS_tls_cert);
  const std::string key = pass("tls_key", FLAGS_tls_key);
  const std::string ca = pass("tls_ca", FLAGS_tls_ca);

  const Environment environment = Environment::OfProcess();
  if (!token.empty()) plan.credentials["EMBERPS_TOKEN_FILE"] = token;
  if (!cert.empty() && !environment.Get("EMBERPS_TLS_CA")) plan.credentials["EMBERPS_TLS_CA"] = ca.empty() ? cert : ca;
  if (!ca.empty() && !environment.Get("EMBERPS_TLS_CERT")) {
    plan.credentials["EMBERPS_TLS_CERT"] = cert;
    plan.credentials["EMBERPS_TLS_KEY"] = key;
  }
}

absl::StatusOr<int> Launch(const CommandArguments& arguments) {
  const std::string data_dir = absl::GetFlag(FLAGS_data_dir);
  JobPlan plan{.num_servers = absl::GetFlag(FLAGS_num_servers),
               .standbys = absl::GetFlag(FLAGS_standbys),
               .num_workers = absl::GetFlag(FLAGS_num_workers),
               .server_flags = arguments.forwarded,
               .command = arguments.words,
               .keep_data = !data_dir.empty()};
  EMBER_RETURN_IF_ERROR(Validate(plan));
  ShareCredentials(plan);
  EMBER_ASSIGN_OR_RETURN(plan.folder, MakeFolder(data_dir));
  return Supervisor::Run([&plan](Supervisor& supervisor) { return RunLocalJob(plan, supervisor); },
                         [&plan] {
                           std::error_code ignored;
                           if (!plan.keep_data) std::filesystem::remove_all(plan.folder, ignored);
                         });
}

}  // namespace

Command LaunchCommand() {
  return {.name = "launch",
          .summary = "Runs servers and workers on this machine.",
          .syntax = {.usage = kUsage,
                     .flags = {"num_servers", "standbys", "num_workers", "data_dir", "token_file", "tls_cert",
                               "tls_key", "tls_ca"},
                     .forwards = true},
          .run = Launch};
}

}  // namespace emberps
