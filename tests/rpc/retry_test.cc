#include "rpc/retry.h"

#include <random>
#include <vector>

#include "common/refusal.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

constexpr Clock::time_point At(int64_t milliseconds) { return Clock::time_point(Milliseconds(milliseconds)); }

absl::Status Down() { return absl::UnavailableError("Connection refused"); }
absl::Status Silent() { return absl::DeadlineExceededError("Deadline Exceeded"); }

TEST(RetryTest, OnlyAnUnavailableOrSilentServerIsRetryable) {
  EXPECT_TRUE(IsRetryable(Down()));
  EXPECT_TRUE(IsRetryable(Silent()));
  EXPECT_FALSE(IsRetryable(absl::OkStatus()));
  EXPECT_FALSE(IsRetryable(absl::InternalError("")));
  EXPECT_FALSE(IsRetryable(absl::CancelledError("")));
}

TEST(RetryTest, ARefusalIsFinalAndKeepsItsReason) {
  const RetryPolicy policy{.deadline = Milliseconds(1000), .retries = 3};
  const absl::Status refusal = Refuse(v1::Refusal::HISTORY_LOST, "gone");
  const RetrySchedule::Decision decision = RetrySchedule(policy, 2, At(0)).OnFailure(refusal, At(1), 0);
  EXPECT_EQ(decision.error, refusal);
  EXPECT_FALSE(decision.next_replica);
}

TEST(RetryTest, TheBackoffDoublesUpToItsLimit) {
  const RetryPolicy policy{.deadline = Milliseconds(60'000)};
  RetrySchedule schedule(policy, 1, At(0));
  for (const int backoff_ms : {5, 10, 20, 40, 80, 160, 200, 200}) {
    EXPECT_EQ(schedule.OnFailure(Down(), At(0), /*random=*/0).retry_at - At(0),
              Clock::duration(Milliseconds(backoff_ms)) / 2);
  }
  EXPECT_EQ(schedule.OnFailure(Down(), At(0), /*random=*/32).retry_at, At(150));
}

TEST(RetryTest, EveryReplicaIsTriedBeforeAPauseAndGetsAShareOfTheDeadline) {
  const RetryPolicy policy{.deadline = Milliseconds(900)};
  RetrySchedule schedule(policy, 3, At(0));
  EXPECT_EQ(schedule.TryDeadline(At(0)), At(300));
  const RetrySchedule::Decision after_silence = schedule.OnFailure(Silent(), At(300), 0);
  EXPECT_OK(after_silence.error);
  EXPECT_TRUE(after_silence.next_replica);
  EXPECT_EQ(after_silence.retry_at, At(300));
  EXPECT_EQ(schedule.OnFailure(Down(), At(301), 0).retry_at, At(301));
  EXPECT_GT(schedule.OnFailure(Down(), At(302), 0).retry_at, At(302));
  EXPECT_EQ(schedule.TryDeadline(At(800)), At(900));
}

TEST(RetryTest, AnOutageIsReportedAfterASecondAndGivenUpAtTheDeadline) {
  const RetryPolicy policy{.deadline = Milliseconds(5000), .retries = 1};
  RetrySchedule schedule(policy, 1, At(0));
  EXPECT_FALSE(schedule.OnFailure(Down(), At(2000), 0).long_outage);
  EXPECT_FALSE(schedule.OnFailure(Down(), At(3000), 0).long_outage);
  EXPECT_TRUE(schedule.OnFailure(Down(), At(3001), 0).long_outage);
  EXPECT_OK(schedule.OnFailure(Down(), At(6900), 0).error);
  EXPECT_EQ(schedule.OnFailure(Down(), At(6999), 0).error,
            absl::DeadlineExceededError("unavailable for 5000 ms: Connection refused"));
}

TEST(RetryTest, SilenceUsesUpTheRetriesAndEndsAnOutage) {
  const RetryPolicy policy{.deadline = Milliseconds(1000), .retries = 1};
  RetrySchedule schedule(policy, 1, At(0));
  EXPECT_OK(schedule.OnFailure(Down(), At(0), 0).error);
  EXPECT_OK(schedule.OnFailure(Silent(), At(1010), 0).error);
  EXPECT_OK(schedule.OnFailure(Down(), At(1020), 0).error);
  EXPECT_EQ(schedule.TryDeadline(At(1030)), At(2030));
  EXPECT_EQ(schedule.OnFailure(Silent(), At(2030), 0).error,
            absl::DeadlineExceededError("no answer within 1000 ms, in 2 tries; before that: Connection refused"));
}

TEST(RetryTest, AFailureInTransitUsesUpTheRetriesAndKeepsItsMessage) {
  const RetryPolicy policy{.deadline = Milliseconds(1000), .retries = 1};
  RetrySchedule schedule(policy, 1, At(0));
  EXPECT_OK(schedule.OnFailure(absl::UnknownError("first"), At(1), 0).error);
  EXPECT_EQ(schedule.OnFailure(absl::InternalError("second"), At(9), 0).error, absl::InternalError("second"));
}

TEST(RetryTest, WithATryTimeoutSilenceIsRetriedUntilTheDeadline) {
  const RetryPolicy policy{.deadline = Milliseconds(600'000), .try_timeout = Milliseconds(10'000)};
  RetrySchedule schedule(policy, 1, At(0));
  EXPECT_EQ(schedule.TryDeadline(At(0)), At(10'000));
  EXPECT_OK(schedule.OnFailure(Silent(), At(10'000), 0).error);
  EXPECT_OK(schedule.OnFailure(Silent(), At(590'000), 0).error);
  EXPECT_EQ(schedule.TryDeadline(At(595'000)), At(600'000));
  EXPECT_ERROR(schedule.OnFailure(Silent(), At(600'000), 0).error, kDeadlineExceeded, "unavailable for 600000 ms");
}

TEST(RetryTest, RandomFailuresStayWithinTheBounds) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    RetryPolicy policy{.deadline = Milliseconds(1 + below(5000)), .retries = below(4)};
    if (below(3) == 0) policy.try_timeout = Milliseconds(1 + below(500));
    const int64_t replicas = 1 + below(3);
    RetrySchedule schedule(policy, replicas, At(0));

    Clock::time_point now = At(0);
    Milliseconds backoff = RetrySchedule::kFirstBackoff;
    int64_t retries_used = 0;
    for (int64_t tries = 1;; ++tries) {
      ASSERT_LT(tries, 10'000);
      const Deadline deadline = schedule.TryDeadline(now);
      ASSERT_GT(deadline, now);
      ASSERT_LE(deadline - now, Clock::duration(policy.deadline) / replicas);
      ASSERT_LE(deadline - now, policy.try_timeout.value_or(policy.deadline));

      const int64_t kind = below(20);
      const absl::Status failure = kind == 0 ? absl::InternalError("broken") : kind < 3 ? Silent() : Down();
      now += absl::IsDeadlineExceeded(failure) ? deadline - now : (deadline - now) * below(10) / 100;
      const bool outage = absl::IsUnavailable(failure) || (kind != 0 && (replicas > 1 || policy.try_timeout));
      if (!outage) ++retries_used;
      const RetrySchedule::Decision decision = schedule.OnFailure(failure, now, random());
      ASSERT_EQ(decision.next_replica, outage);

      const Clock::duration pause = decision.retry_at - now;
      if (tries % replicas == 0) {
        ASSERT_GE(2 * pause, backoff);
        ASSERT_LT(pause, backoff);
        backoff = std::min(2 * backoff, RetrySchedule::kLongestBackoff);
      } else {
        ASSERT_EQ(pause, Clock::duration::zero());
      }

      if (!outage) {
        ASSERT_EQ(decision.error.ok(), retries_used <= policy.retries);
      }
      if (!decision.error.ok()) {
        ASSERT_TRUE(!outage || decision.retry_at >= At(0) + policy.deadline) << "it gave up early";
        break;
      }
      now = decision.retry_at;
    }
    // Before each retry, and after the last, there may be a try, an outage, and the try that ends the outage.
    const auto longest = (policy.retries + 1) * (3 * policy.deadline + RetrySchedule::kLongestBackoff);
    ASSERT_LE(now - At(0), policy.retries == 0 ? policy.deadline : longest);
  }
}

}  // namespace
}  // namespace emberps
