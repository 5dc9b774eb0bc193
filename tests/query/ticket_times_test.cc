// The tickets of a group's summary, when its servers' clocks differ.

#include "query/engine/ticket_times.h"

#include <array>

#include "tests/support.h"

namespace probe {
namespace {

// A server that has part of the run.
struct Holder {
  std::unique_ptr<TicketTimes> times = std::make_unique<TicketTimes>();
  QueueTickets queue{.oldest_pending = 1};
};
using Holders = std::array<Holder, 2>;

// A server that gathers a summary.
struct Asker {
  v1::GetSummaryResponse Ask(Holders& holders) {
    now += absl::Milliseconds(100);
    v1::GetSummaryResponse whole;
    const uint64_t time = clock->Begin(now, whole);
    for (Holder& holder : holders) {
      v1::GetSummaryResponse part;
      holder.times->Answer(time, holder.queue, part);
      clock->Add(part, whole);
    }
    return whole;
  }

  absl::Time now;
  std::unique_ptr<TicketClock> clock = std::make_unique<TicketClock>();
};

const absl::Time kNoon = absl::FromUnixSeconds(1'900'000'000);

TEST(TicketTimesTest, NoAnswerEndsAWaitEarlyWhateverTheClocksAndRestarts) {
  std::mt19937 random = SeededRandom();
  Holders holders;
  std::array askers = {Asker{kNoon}, Asker{kNoon + absl::Hours(1)}, Asker{kNoon - absl::Hours(1)},
                       Asker{kNoon + absl::Hours(2)}};
  struct Wait {
    uint64_t newest;
    std::array<uint64_t, 2> arrived;
  };
  std::vector<Wait> waits;
  size_t ended = 0;
  for (int i = 0; i < 20'000; ++i) {
    Holder& holder = holders[random() % holders.size()];
    Asker& asker = askers[random() % askers.size()];
    holder.queue.newest += random() % 2;
    holder.queue.oldest_pending =
        std::min(holder.queue.oldest_pending + random() % 3, holder.queue.newest + 1);
    if (random() % 100 == 0) holder.times = std::make_unique<TicketTimes>();
    if (random() % 100 == 0) asker.clock = std::make_unique<TicketClock>();
    if (random() % 100 == 0) asker.now -= absl::Seconds(5);
    const v1::GetSummaryResponse answer = asker.Ask(holders);
    waits.push_back({answer.newest_ticket(), {holders[0].queue.newest, holders[1].queue.newest}});
    ended += std::erase_if(waits, [&](const Wait& wait) {
      if (answer.oldest_pending_ticket() <= wait.newest) return false;
      EXPECT_GT(holders[0].queue.oldest_pending, wait.arrived[0]);
      EXPECT_GT(holders[1].queue.oldest_pending, wait.arrived[1]);
      return true;
    });
    ASSERT_FALSE(HasFailure()) << "at question " << i;
  }
  EXPECT_GT(ended, 10'000);
}

TEST(TicketTimesTest, AWaitEndsThoughCallsKeepComingAndASlowClockKeepsAsking) {
  // The second backlog has more questions than a server keeps notes.
  for (const uint64_t backlog : {5, 12'000}) {
    Holders holders;
    Asker fast{kNoon + absl::Hours(1)}, slow{kNoon};
    const auto arrive = [&] {
      for (Holder& holder : holders) ++holder.queue.newest;
      slow.Ask(holders);
      return fast.Ask(holders);
    };
    for (uint64_t i = 1; i < backlog; ++i) arrive();
    const uint64_t newest = arrive().newest_ticket();
    uint64_t judged = 0;
    while (arrive().oldest_pending_ticket() <= newest) {
      ASSERT_LT(++judged, backlog + 3);
      for (Holder& holder : holders) ++holder.queue.oldest_pending;
    }
    EXPECT_GE(judged, backlog);
  }
}

}  // namespace
}  // namespace probe
