#include "server/service/dispatcher.h"

#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <list>
#include <optional>

#include "tests/support/run_program.h"

namespace emberps::server {
namespace {

class DispatcherTest : public testing::Test {
 protected:
  ~DispatcherTest() override { Stop(); }

  void Start(size_t max_threads) {
    dispatcher_.emplace(max_threads, [this](bool wait) -> Dispatcher::Task* {
      const MutexLock lock(mutex_);
      while (wait && queue_.empty() && !closed_) posted_.Wait(mutex_);
      if (queue_.empty()) return nullptr;
      Job* job = queue_.front();
      queue_.pop_front();
      return job;
    });
  }

  void Post(std::function<void()> run) {
    const MutexLock lock(mutex_);
    queue_.push_back(&jobs_.emplace_back(std::move(run)));
    posted_.NotifyOne();
  }

  void Stop() {
    if (!released_.exchange(true)) release_.set_value();
    {
      const MutexLock lock(mutex_);
      closed_ = true;
      posted_.NotifyAll();
    }
    dispatcher_.reset();
  }

  // Until Stop.
  void Block() const { blocked_.wait(); }
  bool HandOver() { return dispatcher_->HandOver(); }

  std::atomic<size_t> count_ = 0;
  std::atomic<size_t> refused_ = 0;

 private:
  struct Job final : Dispatcher::Task {
    explicit Job(std::function<void()> given) : run(std::move(given)) {}
    void Run() override { run(); }
    std::function<void()> run;
  };

  Mutex mutex_;
  CondVar posted_;
  std::list<Job> jobs_ ABSL_GUARDED_BY(mutex_);
  std::deque<Job*> queue_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> released_ = false;
  std::promise<void> release_;
  const std::shared_future<void> blocked_ = release_.get_future();
  std::optional<Dispatcher> dispatcher_;
};

TEST_F(DispatcherTest, TasksThatBlockWithoutWarningKeepNoOtherWaiting) {
  Start(100);
  for (size_t blocked = 1; blocked <= 20; ++blocked) {
    Post([&] {
      ++count_;
      Block();
    });
    ASSERT_TRUE(Eventually([&] { return count_ == blocked; }));
  }
}

TEST_F(DispatcherTest, TheLastThreadCannotHandOverAndSoGoesOnServing) {
  Start(4);
  for (size_t posted = 1; posted <= 10; ++posted) {
    Post([&] {
      const bool handed_over = HandOver();
      ++(handed_over ? count_ : refused_);
      if (handed_over) Block();
    });
    ASSERT_TRUE(Eventually([&] { return count_ + refused_ == posted; }));
  }
  EXPECT_EQ(count_, 3);
}

TEST_F(DispatcherTest, RunsEveryTaskOnceBeforeItEnds) {
  constexpr size_t kTasks = 20'000;
  std::vector<std::atomic<int>> runs(kTasks);
  Start(8);
  for (size_t i = 0; i < kTasks; ++i) {
    Post([&, i] {
      if (i % 7 == 0) std::this_thread::yield();
      ++runs[i];
    });
  }
  Stop();
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), kTasks);
}

}  // namespace
}  // namespace emberps::server
