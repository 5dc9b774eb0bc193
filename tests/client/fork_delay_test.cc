#include "client/transport/fork_delay.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "absl/synchronization/notification.h"
#include "gtest/gtest.h"

namespace probe {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;

bool HoldsInAChild(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) _exit(condition() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(ForkDelayTest, AChildIsForkedOnlyOnceTheDelayHasEnded) {
  absl::Notification begun;
  std::atomic<bool> finished = false;
  const std::jthread connecting([&] {
    const ForkDelay delay(hours(1));
    begun.Notify();
    std::this_thread::sleep_for(milliseconds(100));
    finished = true;
  });
  begun.WaitForNotification();
  EXPECT_TRUE(HoldsInAChild([&] { return finished.load(); }));
}

TEST(ForkDelayTest, ADelayThatNeverEndsLetsTheForkGoOnAndTheChildCanMakeItsOwn) {
  const ForkDelay endless(milliseconds(50));
  EXPECT_TRUE(HoldsInAChild([] {
    {
      const ForkDelay own(hours(1));
    }
    return HoldsInAChild([] { return true; });
  }));
}

}  // namespace
}  // namespace probe
