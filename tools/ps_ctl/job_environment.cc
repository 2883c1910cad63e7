#include "tools/ps_ctl/job_environment.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/file_descriptor.h"
#include "common/status.h"

namespace emberps {
namespace {

absl::StatusOr<int> FreePort() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (!probe.valid() || bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot find a free port for MASTER_PORT");
  }
  return ntohs(address.sin_port);
}

std::string NewJobId() {
  std::random_device random;
  return absl::StrFormat("launch-%08x%08x", random(), random());
}

}  // namespace

EnvironmentChanges WithoutOtherLaunchers() {
  EnvironmentChanges changes;
  for (const char* name : {"EMBERPS_RANK", "EMBERPS_WORLD_SIZE", "EMBERPS_SERVERS", "PADDLE_TRAINER_ID",
                           "PADDLE_TRAINERS_NUM", "PADDLE_PSERVERS_IP_PORT_LIST", "PADDLE_PORT", "RANK_ID", "RANK_SIZE",
                           "CM_WORKER_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "SLURM_PROCID",
                           "SLURM_NTASKS", "JOB_COMPLETION_INDEX", "TORCHELASTIC_USE_AGENT_STORE"}) {
    changes[name] = std::nullopt;
  }
  return changes;
}

absl::StatusOr<std::vector<EnvironmentChanges>> WorkerEnvironments(const std::vector<std::string>& servers,
                                                                   int num_workers) {
  EMBER_ASSIGN_OR_RETURN(const int master_port, FreePort());
  EnvironmentChanges shared = WithoutOtherLaunchers();
  shared["EMBERPS_SERVERS"] = absl::StrJoin(servers, ",");
  shared["EMBERPS_JOB_ID"] = NewJobId();
  shared["MASTER_ADDR"] = "127.0.0.1";
  shared["MASTER_PORT"] = std::to_string(master_port);
  shared["GROUP_RANK"] = "0";
  shared["GROUP_WORLD_SIZE"] = "1";
  // As under torchrun: otherwise each worker starts a thread for every core.
  if (num_workers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr) shared["OMP_NUM_THREADS"] = "1";

  // EMBERPS_RANK stays unset: it would beat the RANK that a torchrun among the workers gives its own children.
  std::vector<EnvironmentChanges> environments(num_workers, shared);
  for (int rank = 0; rank < num_workers; ++rank) {
    for (const std::string scope : {"", "LOCAL_", "ROLE_"}) {
      environments[rank][scope + "RANK"] = std::to_string(rank);
      environments[rank][scope + "WORLD_SIZE"] = std::to_string(num_workers);
    }
  }
  return environments;
}

}  // namespace emberps
