#include "tools/support/child_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

std::string EndOf(ChildProcess& child) {
  const std::optional<ProcessEnd> end = child.Wait(absl::Minutes(1));
  return end.has_value() ? end->ToString() : "still runs";
}

TEST(ChildProcessTest, GivesTheExitCodeAndBothOutputs) {
  const ProgramResult result = RunProgram("/bin/sh", {"-c", "echo \"$0\"; echo bad >&2; exit 3", "a 'b' $c"});
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_EQ(result.out, "a 'b' $c\n");
  EXPECT_EQ(result.err, "bad\n");
}

TEST(ChildProcessTest, AddsReplacesAndRemovesVariables) {
  ASSERT_EQ(setenv("EMBER_TEST_KEPT", "kept", 1) + setenv("EMBER_TEST_OLD", "old", 1) + setenv("EMBER_TEST", "x", 1),
            0);
  const ProgramResult result =
      RunProgram("/bin/sh", {"-c", "echo $EMBER_TEST_KEPT $EMBER_TEST_OLD $EMBER_TEST_NEW ${EMBER_TEST-unset}"},
                 {{"EMBER_TEST_OLD", "replaced"}, {"EMBER_TEST_NEW", "a=b"}, {"EMBER_TEST", std::nullopt}});
  EXPECT_EQ(result.out, "kept replaced a=b unset\n");
}

TEST(ChildProcessTest, NamesAProgramThatCannotBeRun) {
  const TempDir folder;
  EXPECT_ERROR(ChildProcess::Start({.command = {folder.path() / "absent"}}), kNotFound, "absent");
  EXPECT_ERROR(ChildProcess::Start({.command = {folder.Write("text", "")}}), kPermissionDenied, "text");
  EXPECT_ERROR(ChildProcess::Start({}), kInvalidArgument, "no command");
}

TEST(ChildProcessTest, IsKilledWithItsObject) {
  ASSERT_OK_AND_ASSIGN(auto child, ChildProcess::Start({.command = {"sleep", "600"}}));
  const std::filesystem::path entry = absl::StrCat("/proc/", child->pid());
  EXPECT_FALSE(child->Wait(absl::Milliseconds(5)).has_value());
  EXPECT_TRUE(std::filesystem::exists(entry));
  child.reset();
  EXPECT_FALSE(std::filesystem::exists(entry));
}

TEST(ChildProcessTest, OutlivesItsStartingThreadAndDoesNotInheritItsBlockedSignals) {
  absl::StatusOr<std::unique_ptr<ChildProcess>> child;
  pid_t thread_id = 0;
  std::thread([&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    thread_id = gettid();
    child = ChildProcess::Start({.command = {"sleep", "600"}});
  }).join();
  ASSERT_OK(child);
  ASSERT_TRUE(Eventually([&] { return !std::filesystem::exists(absl::StrCat("/proc/self/task/", thread_id)); }));
  (*child)->Signal(SIGTERM);
  EXPECT_EQ(EndOf(**child), "was killed by SIGTERM");
}

[[noreturn]] void StartAChildAndDie() {
  absl::StatusOr<std::unique_ptr<ChildProcess>> child;
  std::thread([&] { child = ChildProcess::Start({.command = {"sleep", "600"}}); }).join();
  if (child.ok()) raise(SIGKILL);
  std::_Exit(1);
}

TEST(ChildProcessDeathTest, DiesWithAParentThatIsKilled) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);  // The orphan becomes this process's child.
  EXPECT_EXIT(StartAChildAndDie(), testing::KilledBySignal(SIGKILL), "");
  int status = 0;
  EXPECT_TRUE(Eventually([&] { return waitpid(-1, &status, WNOHANG) > 0; }));
  EXPECT_EQ(ProcessEnd::FromWaitStatus(status).signal, SIGKILL);
  EXPECT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 0), 0);
}

}  // namespace
}  // namespace emberps
