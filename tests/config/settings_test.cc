// What a process takes from its environment: a worker's settings and place, and where the servers are.
#include "config/addresses.h"
#include "config/communicator_settings.h"
#include "config/job_placement.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

using Settings = CommunicatorSettings;
using Variables = std::map<std::string, std::string>;

absl::StatusOr<Settings> Resolve(const Variables& variables, const std::map<std::string, SettingValue>& code = {}) {
  return ResolveSettings(code, Environment(variables));
}

TEST(SettingsTest, DefaultsArePaddlesAndSomeFollowCpuNum) {
  ASSERT_OK_AND_ASSIGN(const Settings settings, Resolve({{"CPU_NUM", "6"}}));
  EXPECT_EQ(settings.Describe(), R"(SETTING                         VALUE       SOURCE
mode                            async       default
cpu_num                         6           CPU_NUM
max_merge_var_num               6           default
send_queue_size                 6           default
send_wait_times                 5           default
thread_pool_size                5           default
independent_recv_thread         1           default
min_send_grad_num_before_recv   6           default
is_sgd_optimizer                1           default
worker_lease                    30000       default
straggler_timeout               3600000     default
allow_data_loss                 0           default
wire_type                       fp32        default
rpc_deadline                    180000      default
rpc_retry_times                 3           default
)");
  EXPECT_THAT(settings.warnings, IsEmpty());
}

TEST(SettingsTest, EachVariableSetsItsOwnSettingAndCodeBeatsIt) {
  struct Case {
    std::string prefix;
    std::string key;
    int64_t Settings::* field;
    int64_t value;
    int64_t in_code;
  };
  const std::string flag = "FLAGS_communicator_";
  for (const Case& one :
       std::vector<Case>{{flag, "max_merge_var_num", &Settings::max_merge_var_num, 11, 2},
                         {flag, "send_queue_size", &Settings::send_queue_size, 12, 2},
                         {flag, "send_wait_times", &Settings::send_wait_times, 13, 0},
                         {flag, "thread_pool_size", &Settings::thread_pool_size, 14, 2},
                         {flag, "independent_recv_thread", &Settings::independent_recv_thread, 0, 1},
                         {flag, "min_send_grad_num_before_recv", &Settings::min_send_grad_num_before_recv, 15, 2},
                         {flag, "is_sgd_optimizer", &Settings::is_sgd_optimizer, 0, 1},
                         {flag, "max_staleness", &Settings::max_staleness, 3, 0},
                         {flag, "geo_cache_mb", &Settings::geo_cache_mb, 16, 2},
                         {flag, "worker_lease", &Settings::worker_lease, 1700, 200},
                         {flag, "straggler_timeout", &Settings::straggler_timeout, 18, 2},
                         {flag, "allow_data_loss", &Settings::allow_data_loss, 1, 0},
                         {"FLAGS_", "rpc_deadline", &Settings::rpc_deadline, 19, 2},
                         {"FLAGS_", "rpc_retry_times", &Settings::rpc_retry_times, 20, 0}}) {
    const Variables variables = {{one.prefix + one.key, std::to_string(one.value)}};
    ASSERT_OK_AND_ASSIGN(const Settings plain, Resolve(variables));
    EXPECT_EQ(plain.*one.field, one.value) << one.key;
    EXPECT_THAT(plain.warnings, IsEmpty());
    ASSERT_OK_AND_ASSIGN(const Settings overridden, Resolve(variables, {{one.key, one.in_code}}));
    EXPECT_EQ(overridden.*one.field, one.in_code) << one.key;
  }
}

TEST(SettingsTest, StalenessHasNoLimitAndGeoAveragesOverWorkersUnlessTold) {
  ASSERT_OK_AND_ASSIGN(const Settings defaults, Resolve({}));
  EXPECT_EQ(defaults.max_staleness, kNoLimit);
  EXPECT_EQ(static_cast<GeoAverage>(defaults.geo_average), GeoAverage::kWorkers);
  ASSERT_OK_AND_ASSIGN(const Settings bounded, Resolve({{"FLAGS_communicator_max_staleness", "0"}}));
  EXPECT_THAT(bounded.Describe(), testing::ContainsRegex("max_staleness +0 +FLAGS"));
  ASSERT_OK_AND_ASSIGN(const Settings geo,
                       Resolve({{"EMBERPS_MODE", "geo"}, {"FLAGS_communicator_geo_average", "Writers"}}));
  EXPECT_THAT(geo.Describe(), testing::ContainsRegex("geo_average +writers +FLAGS"));
  EXPECT_ERROR(CheckSetting("geo_average", int64_t{1}), kInvalidArgument, "must be workers or writers, but is 1");
  EXPECT_ERROR(CheckSetting("max_staleness", int64_t{-1}), kInvalidArgument, "must be an integer from 0");
}

TEST(SettingsTest, SwitchesTakeDigitsAndWordsInAnyCase) {
  for (const auto& [text, value] : {std::pair("0", 0), {"1", 1}, {"False", 0}, {"TRUE", 1}, {"", 1}}) {
    ASSERT_OK_AND_ASSIGN(const Settings settings, Resolve({{"FLAGS_communicator_is_sgd_optimizer", text}}));
    EXPECT_EQ(settings.is_sgd_optimizer, value) << text;
  }
}

TEST(SettingsTest, AMalformedVariableIsNamed) {
  for (const auto& [name, text] : {std::pair("CPU_NUM", "0"),
                                   {"CPU_NUM", "true"},
                                   {"EMBERPS_MODE", "fast"},
                                   {"EMBERPS_GEO_STEPS", "-1"},
                                   {"FLAGS_rpc_deadline", "10s"},
                                   {"FLAGS_rpc_retry_times", "99999999999999999999"},
                                   {"FLAGS_communicator_send_queue_size", "1.5"},
                                   {"FLAGS_communicator_is_sgd_optimizer", "2"}}) {
    EXPECT_ERROR(Resolve({{name, text}}), kInvalidArgument, std::string(name) + " must be");
    EXPECT_ERROR(Resolve({{name, text}}), kInvalidArgument, text);
  }
}

TEST(SettingsTest, AnUnknownKeyListsTheValidOnesAndAWrongTypeNamesTheRightOne) {
  EXPECT_ERROR(CheckSetting("queue", true), kInvalidArgument, "\"queue\" is not a setting; the settings are mode, ");
  EXPECT_ERROR(CheckSetting("queue", true), kInvalidArgument, "send_queue_size");
  for (const SettingValue& value : {SettingValue(2.0), SettingValue("2"), SettingValue(true)}) {
    EXPECT_ERROR(CheckSetting("send_queue_size", value), kInvalidArgument, "must be an integer from 1 to");
  }
  EXPECT_ERROR(CheckSetting("is_sgd_optimizer", "yes"), kInvalidArgument, "must be a boolean");
  EXPECT_ERROR(CheckSetting("mode", int64_t{1}), kInvalidArgument, "must be sync, half_async, async or geo");
}

TEST(SettingsTest, LockstepModesOverrideTheMergeAndTheQueueWithAWarning) {
  for (const std::string mode : {"sync", "half_async"}) {
    ASSERT_OK_AND_ASSIGN(const Settings settings, Resolve({{"EMBERPS_MODE", mode},
                                                           {"CPU_NUM", "4"},
                                                           {"FLAGS_communicator_max_merge_var_num", "20"},
                                                           {"FLAGS_communicator_send_queue_size", "4"}}));
    EXPECT_EQ(settings.max_merge_var_num, 4);
    EXPECT_THAT(settings.warnings,
                ElementsAre("max_merge_var_num is 20, but in " + mode + " mode it must equal CPU_NUM: using 4"));
    EXPECT_THAT(settings.Describe(), ContainsRegex("send_wait_times +5 +default .no effect in this mode"));
    EXPECT_THAT(settings.Describe(), Not(ContainsRegex("is_sgd_optimizer|geo_steps")));
  }
}

TEST(SettingsTest, InGeoTheMergeAndTheQueueAreTheFrequency) {
  ASSERT_OK_AND_ASSIGN(
      const Settings settings,
      Resolve({{"EMBERPS_MODE", "GEO"}, {"EMBERPS_GEO_STEPS", "40"}, {"FLAGS_communicator_send_queue_size", "3"}}));
  EXPECT_THAT(settings.Describe(), ContainsRegex("geo_steps +40 +EMBERPS_GEO_STEPS\n"
                                                 "max_merge_var_num +40 +follows geo_steps\n"
                                                 "send_queue_size +40 +follows geo_steps\n"));
}

TEST(SettingsTest, RetiredAndMisspeltVariablesGetAWarning) {
  for (const char* name : {"fake_rpc", "merge_sparse_grad", "merge_sparse_bucket", "max_send_grad_num_before_recv"}) {
    const std::string variable = std::string("FLAGS_communicator_") + name;
    ASSERT_OK_AND_ASSIGN(const Settings settings, Resolve({{variable, "anything"}}));
    EXPECT_THAT(settings.warnings, ElementsAre(variable + " has no effect"));
  }
  ASSERT_OK_AND_ASSIGN(const Settings settings, Resolve({{"FLAGS_communicator_rpc_deadline", "1"},
                                                         {"FLAGS_communicator_threadpool_size", "1"},
                                                         {"FLAGS_eager_delete_tensor_gb", "0"}}));
  EXPECT_THAT(settings.warnings, ElementsAre(HasSubstr("the nearest is FLAGS_rpc_deadline"),
                                             HasSubstr("the nearest is FLAGS_communicator_thread_pool_size")));
}

// "RANK/SIZE", or the error.
std::string Place(const Variables& variables, std::optional<int> rank = {}, std::optional<int> size = {}) {
  const absl::StatusOr<JobPlacement> place = ResolvePlacement(rank, size, std::nullopt, Environment(variables));
  return place.ok() ? absl::StrCat(place->rank, "/", place->world_size) : std::string(place.status().message());
}

TEST(PlacementTest, EachLauncherBeatsThoseAfterIt) {
  EXPECT_EQ(Place({}), "0/1");
  Variables variables;
  int number = 0;
  for (const auto& [rank, size] : {std::pair("SLURM_PROCID", "SLURM_NTASKS"),
                                   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                   {"RANK_ID", "RANK_SIZE"},
                                   {"RANK", "WORLD_SIZE"},
                                   {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"},
                                   {"EMBERPS_RANK", "EMBERPS_WORLD_SIZE"}}) {
    variables[rank] = std::to_string(++number);
    variables[size] = std::to_string(number + 10);
    EXPECT_EQ(Place(variables), absl::StrCat(number, "/", number + 10));
  }
  EXPECT_EQ(Place(variables, 0, 2), "0/2");
  EXPECT_EQ(Place({{"RANK_ID", "1"}, {"CM_WORKER_SIZE", "2"}}), "1/2");
}

TEST(PlacementTest, OursAndCodePairWithAnyLauncher) {
  EXPECT_EQ(Place({{"JOB_COMPLETION_INDEX", "2"}, {"EMBERPS_WORLD_SIZE", "3"}}), "2/3");
  EXPECT_EQ(Place({{"EMBERPS_RANK", "2"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "3"}}), "2/3");
  EXPECT_EQ(Place({{"WORLD_SIZE", "9"}, {"SLURM_PROCID", "1"}}, std::nullopt, 4), "1/4");
}

TEST(PlacementTest, HalfAPairYieldsToAWholeOneThatAgrees) {
  EXPECT_EQ(Place({{"WORLD_SIZE", "4"}, {"SLURM_PROCID", "3"}, {"SLURM_NTASKS", "4"}}), "3/4");
  // Otherwise all four would be rank 0 of 1.
  EXPECT_THAT(Place({{"WORLD_SIZE", "1"}, {"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}}),
              HasSubstr("WORLD_SIZE is \"1\", but OMPI_COMM_WORLD_SIZE is \"4\""));
  EXPECT_THAT(Place({{"RANK", "1"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}),
              HasSubstr("RANK is \"1\", but SLURM_PROCID is \"0\""));
}

// The variables are those that Slurm 22.05 set.
TEST(PlacementTest, SlurmsWorkersAreTheTasksThatWereStartedAndNotThoseAllocated) {
  Variables variables = {{"SLURM_PROCID", "0"}};
  EXPECT_EQ(Place(variables), "0/1") << "sbatch";
  variables["SLURM_NTASKS"] = "4";
  EXPECT_EQ(Place(variables), "0/1") << "sbatch -n 4";
  variables["SLURM_STEP_NUM_TASKS"] = "1";
  EXPECT_EQ(Place(variables), "0/1") << "salloc -n 4";
  variables["SLURM_STEP_NUM_TASKS"] = "2";
  EXPECT_EQ(Place(variables), "0/2") << "srun --preserve-env -n 2";
  variables["SLURM_STEP_NUM_TASKS"] = "4";
  EXPECT_EQ(Place(variables), "0/4") << "srun";
  EXPECT_THAT(Place({{"WORLD_SIZE", "4"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}), HasSubstr("without srun"));
}

TEST(PlacementTest, ALauncherWithinAnIndexedJobsPodsCountsTheWorkers) {
  Variables variables = {{"EMBERPS_WORLD_SIZE", "2"}, {"RANK", "1"}, {"WORLD_SIZE", "8"}};
  EXPECT_EQ(Place(variables), "1/2");
  variables["JOB_COMPLETION_INDEX"] = "0";
  EXPECT_EQ(Place(variables), "1/8");
  EXPECT_EQ(Place(variables, std::nullopt, 2), "1/2");
  EXPECT_EQ(Place(variables, 0), "0/2");
  // That is no equal number of processes per pod, so ours does not count pods.
  variables["WORLD_SIZE"] = "3";
  EXPECT_EQ(Place(variables), "1/2");
}

TEST(PlacementTest, ContradictionsAndBadValuesNameTheVariables) {
  EXPECT_THAT(Place({{"RANK", "4"}, {"WORLD_SIZE", "4"}}),
              HasSubstr("RANK must be a whole number from 0 to 3, since WORLD_SIZE is 4, but is \"4\""));
  EXPECT_THAT(Place({{"RANK", "-1"}, {"WORLD_SIZE", "4"}}), HasSubstr("RANK must be"));
  EXPECT_THAT(Place({{"RANK", "0"}, {"WORLD_SIZE", "0"}}), HasSubstr("WORLD_SIZE must be"));
  EXPECT_THAT(Place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "2(x2)"}}), HasSubstr("SLURM_NTASKS must be"));
  EXPECT_THAT(Place({{"RANK_ID", "0"}, {"RANK_SIZE", "2"}, {"CM_WORKER_SIZE", "2"}}),
              HasSubstr("both RANK_SIZE and CM_WORKER_SIZE are set"));
  EXPECT_THAT(Place({{"PADDLE_TRAINERS_NUM", "2"}}), HasSubstr("PADDLE_TRAINERS_NUM is 2, but no rank is given"));
  EXPECT_THAT(Place({{"RANK", "1"}, {"SLURM_NTASKS", "2"}}), HasSubstr("RANK is set, but the number of workers"));
}

TEST(PlacementTest, TheJobsNameComesFromCodeOrElseTheEnvironment) {
  const Environment environment(Variables{{"EMBERPS_JOB_ID", "nightly"}});
  EXPECT_EQ(ResolvePlacement({}, {}, std::nullopt, environment)->job, "nightly");
  EXPECT_EQ(ResolvePlacement({}, {}, "other", environment)->job, "other");
  EXPECT_ERROR(ResolvePlacement({}, {}, std::string(1000, 'x'), environment), kInvalidArgument, "job");
}

TEST(AddressesTest, ServersComeFromCodeThenOurVariableThenPaddles) {
  Variables variables = {{"PADDLE_PSERVERS_IP_PORT_LIST", "ps-0.svc:1, [::1]:2,"}};
  EXPECT_THAT(*ResolveServers({}, Environment(variables)), ElementsAre("ps-0.svc:1", "[::1]:2"));
  variables["EMBERPS_SERVERS"] = "a:3";
  EXPECT_THAT(*ResolveServers({}, Environment(variables)), ElementsAre("a:3"));
  EXPECT_THAT(*ResolveServers({"b:4,c:5", "d:6"}, Environment(variables)), ElementsAre("b:4", "c:5", "d:6"));
  EXPECT_ERROR(ResolveServers({}, Environment({})), kFailedPrecondition, "set EMBERPS_SERVERS");
  for (const char* list : {"host", "host:", ":1", "host:0", "host:65536", "::1:5", "a:1;b:2", "unix:/path:1", ","}) {
    EXPECT_ERROR(ResolveServers({}, Environment(Variables{{"EMBERPS_SERVERS", list}})), kInvalidArgument,
                 "EMBERPS_SERVERS");
  }
}

TEST(AddressesTest, AServersShardIsThePlaceOfItsOwnAddress) {
  const auto shard = [](const std::string& host, const std::string& port) {
    return OwnShard(Environment(
        {{"PADDLE_PSERVERS_IP_PORT_LIST", "a:1,a:11,[::1]:1,b:1,b:1"}, {"POD_IP", host}, {"PADDLE_PORT", port}}));
  };
  EXPECT_EQ(shard("a", "11")->ToString(), "1/5");
  EXPECT_EQ(shard("::1", "1")->ToString(), "2/5");
  EXPECT_ERROR(shard("a", "2"), kInvalidArgument, "POD_IP:PADDLE_PORT is \"a:2\", which must stand once in PADDLE_PS");
  EXPECT_ERROR(shard("b", "1"), kInvalidArgument, "must stand once");
}

}  // namespace
}  // namespace emberps
