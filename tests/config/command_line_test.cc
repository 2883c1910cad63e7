#include "config/command_line.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"

ABSL_FLAG(int, sample_count, 1, "A number.");
ABSL_FLAG(bool, sample_switch, false, "A switch.");
ABSL_FLAG(std::string, sample_text, "", "Some text.");
ABSL_FLAG(std::vector<std::string>, sample_list, {"default"}, "A list.");
ABSL_FLAG(emberps::RepeatedFlag, sample_files, {}, "Paths.");
ABSL_FLAG(int, sample_other, 0, "Belongs to another command.");

namespace emberps {
namespace {

using ::testing::ElementsAre;
using ::testing::ExitedWithCode;

class CommandLineTest : public testing::Test {
 protected:
  static CommandArguments Parse(const std::vector<std::string>& arguments, bool forwards = false) {
    return ParseCommandLine("tool", arguments,
                            {.flags = {"sample_count", "sample_switch", "sample_text", "sample_list", "sample_files"},
                             .forwards = forwards});
  }

  absl::FlagSaver saver_;
};

TEST_F(CommandLineTest, FlagsAndWordsMayBeMixed) {
  EXPECT_THAT(Parse({"a", "--sample_count", "-3", "--sample_switch", "b", "-sample-text=x=y-z"}).words,
              ElementsAre("a", "b"));
  EXPECT_EQ(absl::GetFlag(FLAGS_sample_count), -3);
  EXPECT_TRUE(absl::GetFlag(FLAGS_sample_switch));
  EXPECT_EQ(absl::GetFlag(FLAGS_sample_text), "x=y-z");
}

TEST_F(CommandLineTest, TheLastValueWins) {
  Parse({"--sample_count=2", "--sample_switch", "--sample_text=a", "--sample_count=3", "--nosample_switch",
         "--sample_text="});
  EXPECT_EQ(absl::GetFlag(FLAGS_sample_count), 3);
  EXPECT_FALSE(absl::GetFlag(FLAGS_sample_switch));
  EXPECT_EQ(absl::GetFlag(FLAGS_sample_text), "");
}

TEST_F(CommandLineTest, ARepeatedListGrowsUntilAnEmptyValue) {
  Parse({"--sample_list=a,b", "--sample_files=x,y", "--sample_list", "c", "--sample_files", "z"});
  EXPECT_THAT(absl::GetFlag(FLAGS_sample_list), ElementsAre("a", "b", "c"));
  EXPECT_THAT(absl::GetFlag(FLAGS_sample_files).values, ElementsAre("x,y", "z"));
  Parse({"--sample_list=a", "--sample_list=", "--sample_list=d"});
  EXPECT_THAT(absl::GetFlag(FLAGS_sample_list), ElementsAre("d"));
}

TEST_F(CommandLineTest, NegativeNumbersAndWhatFollowsTwoDashesAreWords) {
  EXPECT_THAT(Parse({"-1", "-", "", "--", "--help", "--"}).words, ElementsAre("-1", "-", "", "--help", "--"));
}

TEST_F(CommandLineTest, ForwardsWhatItDoesNotKnow) {
  const CommandArguments arguments = Parse({"--cache", "8", "--sample_count", "2", "--x=y", "--", "run"}, true);
  EXPECT_THAT(arguments.forwarded, ElementsAre("--cache", "8", "--x=y"));
  EXPECT_THAT(arguments.words, ElementsAre("run"));
  EXPECT_EQ(absl::GetFlag(FLAGS_sample_count), 2);
}

TEST_F(CommandLineTest, ABadFlagExitsWithOneLine) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(Parse({"--sample_other=1", "--worse"}), ExitedWithCode(1),
              "^tool: unknown flag \"--sample_other\"; see --help\n$");
  EXPECT_EXIT(Parse({"--nosample_count"}), ExitedWithCode(1), "^tool: unknown flag [^\n]*\n$");
  EXPECT_EXIT(Parse({"--sample_count=1\n2"}), ExitedWithCode(1), "^tool: --sample_count cannot be [^\n]*\n$");
  EXPECT_EXIT(Parse({"--sample_text", "--sample_switch"}), ExitedWithCode(1), "^tool: --sample_text needs a value\n$");
}

}  // namespace
}  // namespace emberps
