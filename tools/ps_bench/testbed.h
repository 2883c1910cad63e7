#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "emberps/worker.h"
#include "emberps_v1/status.pb.h"
#include "tools/ps_bench/id_source.h"
#include "tools/support/server_process.h"

namespace emberps {

struct Workload {
  uint64_t rows;
  size_t dim;
  size_t batch;
  double seconds;
  int clients;
  double zipf;
  // 0 is enough for every row.
  int64_t cache_mb;
  std::string durability;
  // Empty to start a server.
  std::string servers;
  // The rows, and each batch, are divided among this many tables.
  size_t tables = 1;
  // Values of a dense table that each step pulls and pushes too.
  size_t dense = 0;
  ValueType value_type = ValueType::kFloat32;
  // Whether the rows are there at the start.
  bool filled = true;
  // Whether a step pulls its sparse rows before it pushes them.
  bool pulls = true;
};

absl::StatusOr<v1::ServerStatus> AskStatus(const std::string& server);
// A line of the process's status in /proc, such as "VmRSS:".
absl::StatusOr<double> MemoryMb(pid_t process, const std::string& key);

absl::StatusOr<double> CpuSecondsOf(pid_t process);

// A server with a filled table, and clients of it. It cleans up after itself.
class Testbed {
 public:
  struct Client {
    Worker worker;
    SparseTable table;
    Trainer trainer;
    IdSource ids;
    // The first is `table`.
    std::vector<SparseTable> tables;
    std::optional<DenseTable> dense;
  };

  static absl::StatusOr<std::unique_ptr<Testbed>> Create(const Workload& workload);
  ~Testbed();

  const Workload& workload() const { return workload_; }
  // What may differ from round to round.
  void SetRound(size_t batch, double seconds, double zipf);
  std::vector<Client>& clients() { return clients_; }
  const std::string& servers() const { return servers_; }

  // These are for a server of the testbed's own.
  bool owns_server() const { return server_ != nullptr; }
  ServerProcess& server() { return *server_; }
  const std::filesystem::path& folder() const { return folder_; }
  absl::StatusOr<double> PeakRssMb() const;
  absl::StatusOr<double> CpuSeconds() const { return CpuSecondsOf(server_->pid()); }
  std::filesystem::path store_folder() const { return folder_ / "data/state/rows"; }
  // Starts the server, which has ended, on its port and data again. Returns the seconds until it answered a lookup.
  absl::StatusOr<double> Restart();

  // Starts another server in the testbed's folder, with the same checkpoints. `flags` override its own.
  absl::StatusOr<std::unique_ptr<ServerProcess>> StartBeside(const std::vector<std::string>& flags) const;

  // Returns when write-back and compaction have written nothing for that long.
  absl::Status AwaitQuiet(Milliseconds silence = Milliseconds(1200));

 private:
  explicit Testbed(Workload workload) : workload_(std::move(workload)) {}

  absl::Status StartServer(const std::string& listen, uint64_t cache_mb);
  absl::Status AddClient(const std::string& name);
  absl::Status Fill(const SparseTable& table);

  Workload workload_;
  std::filesystem::path folder_;
  std::unique_ptr<ServerProcess> server_;
  std::string servers_;
  std::vector<Client> clients_;
};

}  // namespace emberps
