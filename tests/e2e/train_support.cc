#include "tests/e2e/train_support.h"

#include <gtest/gtest.h>

#include <cmath>
#include <list>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace emberps {

std::vector<ProgramResult> RunTrainWorkers(const TestCluster& cluster, int workers, std::vector<std::string> flags,
                                           int threads, const EnvironmentChanges& environment) {
  flags.emplace_back("--json");
  std::list<RunningProgram> programs;
  for (int rank = 0; rank < workers; ++rank) {
    EnvironmentChanges changes = environment;
    changes["EMBERPS_SERVERS"] = cluster.server_list();
    changes["EMBERPS_RANK"] = absl::StrCat(rank);
    changes["EMBERPS_WORLD_SIZE"] = absl::StrCat(workers);
    changes["CPU_NUM"] = absl::StrCat(threads);
    programs.emplace_back("ps_train", flags, changes);
  }
  std::vector<ProgramResult> results;
  for (RunningProgram& program : programs) results.push_back(program.Wait());
  return results;
}

ProgramResult Train(const TestCluster& cluster, int workers, std::vector<std::string> flags, int threads,
                    const EnvironmentChanges& environment) {
  const std::vector<ProgramResult> results = RunTrainWorkers(cluster, workers, std::move(flags), threads, environment);
  for (int rank = 0; rank < workers; ++rank) {
    EXPECT_EQ(results[rank].exit_code, 0) << results[rank];
    EXPECT_EQ(results[rank].out.empty(), rank != 0) << results[rank];
  }
  return results[0];
}

double Figure(const ProgramResult& result, const std::string& key) {
  const std::string before = absl::StrCat("\"", key, "\": ");
  const size_t found = result.out.find(before);
  double value = 0;
  if (found != std::string::npos) {
    const std::string rest = result.out.substr(found + before.size());
    if (absl::SimpleAtod(rest.substr(0, rest.find_first_of(",}")), &value)) return value;
  }
  ADD_FAILURE() << "no number for " << key << " in " << result;
  return NAN;
}

}  // namespace emberps
