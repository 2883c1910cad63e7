#include <gmock/gmock.h>

#include <algorithm>

#include "tests/support/run_program.h"

namespace emberps {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

TEST(PsCtlTest, HelpListsTheCommandsAndEachCommandItsOwnFlags) {
  const ProgramResult all = RunProgram("ps_ctl", {"--help"});
  EXPECT_EQ(all.exit_code, 0);
  EXPECT_THAT(all.out, AllOf(HasSubstr("  launch "), Not(HasSubstr("--num_workers"))));
  const ProgramResult launch = RunProgram("ps_ctl", {"launch", "--help"});
  EXPECT_EQ(launch.exit_code, 0);
  EXPECT_THAT(launch.out, AllOf(HasSubstr("  --num_workers "), Not(HasSubstr("--flagfile"))));
}

TEST(PsCtlTest, TellsItsVersion) {
  const ProgramResult result = RunProgram("ps_ctl", {"--version"});
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_THAT(result.out, testing::MatchesRegex("ps_ctl [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST(PsCtlTest, ABadCommandLineGivesOneLineWithTheCause) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{}, "no command"},
      {{"lunch", "--", "true"}, "unknown command \"lunch\""},
      {{"--num_servers", "2", "two\nlines"}, "unknown command \"two\\nlines\""},
      {{"launch"}, "after \"--\""},
      {{"launch", "true"}, "after \"--\""},
      {{"launch", "--num_workers", "--", "true"}, "--num_workers needs a value"},
      {{"launch", "--num_workers=many", "--", "true"}, "--num_workers cannot be \"many\""},
      {{"launch", "--num_workers", "0", "--", "true"}, "--num_workers must be from 1"},
      {{"--num-servers", "-1", "launch", "--", "true"}, "--num_servers must be from 1"},
      {{"launch", "--num_servers", "1000000", "--", "true"}, "--num_servers must be from 1"},
      {{"launch", "--shard=0/2", "--", "true"}, "--shard"},
      {{"launch", "--data_dir", "/dev/null/data", "--", "true"}, "cannot create --data_dir \"/dev/null/data\""},
      {{"launch", "--num_servers=2", "--no_such_flag", "--", "true"}, "unknown flag \"--no_such_flag\""},
      {{"launch", "--", "no-such-program"}, "cannot run \"no-such-program\""},
  };
  for (const auto& [arguments, cause] : cases) {
    const ProgramResult result = RunProgram("ps_ctl", arguments);
    EXPECT_EQ(result.exit_code, 1) << result;
    EXPECT_EQ(result.out, "");
    EXPECT_THAT(result.err, AllOf(StartsWith("ps_ctl: "), HasSubstr(cause)));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result;
  }
}

}  // namespace
}  // namespace emberps
