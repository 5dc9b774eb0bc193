// Workers that fail to start, as against those that fail later. Shell commands stand for them.

#include "server/replay/supervisor.h"

#include <unistd.h>

#include "absl/time/clock.h"
#include "tests/support.h"

namespace probe {
namespace {

// Its workers with a number up to `ready_up_to` count as ready at once.
class Workers {
 public:
  Workers(const std::string& script, int count, uint64_t ready_up_to)
      : supervisor_({.command = {"sh", "-c", script},
                     .workers = count,
                     .start_time = absl::Milliseconds(200),
                     .serve = [this, ready_up_to](int socket, uint64_t serial, const auto& watch) {
                       close(socket);
                       if (serial <= ready_up_to) watch->Ready();
                       starts_ = serial;
                     }}) {
    supervisor_.StartAll();
  }

  const Supervisor& After(uint64_t starts) const {
    const absl::Time deadline = absl::Now() + absl::Seconds(60);
    while (starts_ < starts && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(10));
    EXPECT_GE(starts_, starts);
    return supervisor_;
  }

 private:
  std::atomic<uint64_t> starts_ = 0;
  Supervisor supervisor_;
};

TEST(SupervisorTest, OnlyStartsThatFailWhileNoWorkerRunsCountAsFailing) {
  const Workers refusing("exit 2", 1, 0), hanging("exec sleep 100", 1, 0);
  const Workers crashing("ulimit -c 0; kill -ABRT $$", 1, UINT64_MAX),
      broken_by_calls("exit 2", 1, UINT64_MAX);
  const Workers one_sound("[ $0 = --serial=1 ] && exec sleep 100", 2, 1);
  EXPECT_GT(refusing.After(3).failing_for(), absl::ZeroDuration());
  EXPECT_GT(hanging.After(3).failing_for(), absl::ZeroDuration());
  EXPECT_EQ(hanging.After(3).last_exit(), "was not ready after 200ms");
  EXPECT_EQ(crashing.After(3).failing_for(), absl::ZeroDuration());
  EXPECT_EQ(broken_by_calls.After(3).failing_for(), absl::ZeroDuration());
  EXPECT_EQ(one_sound.After(4).failing_for(), absl::ZeroDuration());
}

}  // namespace
}  // namespace probe
