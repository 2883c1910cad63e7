// Running ps_train and reading its result.
#pragma once

#include <string>
#include <vector>

#include "tests/support/run_program.h"
#include "tests/support/test_cluster.h"

namespace emberps {

// Runs one job of ps_train with --json on the cluster, and returns every worker's result in rank order.
std::vector<ProgramResult> RunTrainWorkers(const TestCluster& cluster, int workers, std::vector<std::string> flags,
                                           int threads = 1, const EnvironmentChanges& environment = {});

// Rank 0's result of the same. The test fails unless every worker succeeds and only rank 0 prints a result.
ProgramResult Train(const TestCluster& cluster, int workers, std::vector<std::string> flags, int threads = 1,
                    const EnvironmentChanges& environment = {});

// A number in the result's JSON. If there is none, the test fails.
double Figure(const ProgramResult& result, const std::string& key);

}  // namespace emberps
