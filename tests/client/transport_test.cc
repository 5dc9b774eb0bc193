#include <cstring>
#include <numeric>
#include <set>
#include <thread>

#include "client/transport/flat_call.h"
#include "client/transport/flight_recorder.h"
#include "client/transport/hold_notices.h"
#include "client/transport/send_queue.h"
#include "client/transport/snapshotter.h"
#include "common/record/content.h"
#include "tests/support.h"

namespace probe {
namespace {

using Entry = SendQueue::Entry;
constexpr int64_t kMiB = 1 << 20;

bool PushCall(SendQueue& queue, int64_t size, char fill = 0) {
  BlockPool::Slice bytes = queue.Allocate(size);
  if (bytes == nullptr) return false;
  std::memset(bytes.get(), fill, size);
  queue.Push({.kind = Entry::Kind::kCall, .bytes = std::move(bytes), .size = size});
  return true;
}

std::vector<Entry> Waiting(SendQueue& queue) {
  return queue.Read(0, INT64_MAX, absl::ZeroDuration()).entries;
}

TEST(SendQueueTest, FullQueueRefusesTheNewAndKeepsTheOldUntilAcknowledged) {
  SendQueue queue({.max_bytes = 4 * kMiB, .block_limit = absl::ZeroDuration()});
  int accepted = 0;
  while (PushCall(queue, 100'000)) ++accepted;
  EXPECT_LE(accepted * 100'000, 4 * kMiB);
  EXPECT_GE(accepted * 100'000, 3 * kMiB);
  EXPECT_EQ(std::ssize(Waiting(queue)), accepted);
  EXPECT_FALSE(PushCall(queue, 100'000)) << "reading is not acknowledgement";
  queue.Acknowledge(20);
  EXPECT_EQ(Waiting(queue).front().position, 21);
  EXPECT_TRUE(PushCall(queue, 100'000));
}

TEST(SendQueueTest, GapsAreMergedAndComeBeforeTheGoodbyeAfterWhichNothingDoes) {
  SendQueue queue({});
  for (const uint64_t step : {4, 4, 5}) queue.CountGap(v1::Gap::REASON_QUEUE_FULL, step);
  queue.Goodbye();
  PushCall(queue, 8);
  const std::vector<Entry> entries = Waiting(queue);
  ASSERT_EQ(entries.size(), 3);
  EXPECT_EQ(std::tie(entries[0].step, entries[0].calls, entries[1].calls), std::tuple(4, 2, 1));
  EXPECT_EQ(entries[2].kind, Entry::Kind::kGoodbye);
}

TEST(SendQueueTest, CuttingOffKeepsTheGapsAndSaysNoGoodbye) {
  SendQueue queue({});
  queue.CountGap(v1::Gap::REASON_QUEUE_FULL, 4);
  queue.CutOff();
  queue.Goodbye();
  ASSERT_EQ(Waiting(queue).size(), 1);
  EXPECT_EQ(Waiting(queue)[0].kind, Entry::Kind::kGap);
  EXPECT_EQ(queue.goodbye_position(), std::nullopt);
}

TEST(SendQueueTest, AnInterruptEndsTheWaitForRoomUntilWaitingResumes) {
  Patience patience;
  int waits = 0;
  SendQueue queue({.max_bytes = 2 * kMiB,
                   .block_limit = absl::InfiniteDuration(),
                   .patience = &patience,
                   .on_wait = [&](absl::Duration) { ++waits, patience.NoteInterrupt(); }});
  while (PushCall(queue, 100'000)) {
  }
  EXPECT_FALSE(PushCall(queue, 100'000));
  EXPECT_EQ(waits, 1);
  patience.Resume();
  EXPECT_FALSE(PushCall(queue, 100'000));
  EXPECT_EQ(waits, 2);
}

TEST(HoldNoticesTest, ShortWaitsAddUpAndNoticesGetRarer) {
  HoldNotices notices;
  std::vector<int> due;
  for (int second = 1; second <= 500; ++second) {
    if (notices.Add(absl::Milliseconds(250), absl::FromUnixSeconds(second))) due.push_back(second);
  }
  EXPECT_THAT(due, testing::ElementsAre(4, 64, 184, 424));
}

TEST(SendQueueTest, ManyWritersBlockAndLoseNothingWhileAcknowledgementsCome) {
  constexpr int kWriters = 4, kEach = 400;
  SendQueue queue({.max_bytes = 2 * kMiB, .block_limit = absl::Minutes(5)});
  std::vector<std::jthread> writers;
  writers.reserve(kWriters);
  for (char writer = 0; writer < kWriters; ++writer) {
    writers.emplace_back([&queue, writer] {
      for (int i = 1; i <= kEach; ++i)
        EXPECT_TRUE(PushCall(queue, i % 100 == 0 ? 900'000 : i * 100, writer));
    });
  }
  std::array<int, kWriters> seen{};
  for (uint64_t position = 0; position < uint64_t{kWriters} * kEach; queue.Acknowledge(position)) {
    for (const Entry& entry : queue.Read(position, kMiB, absl::Milliseconds(5)).entries) {
      ASSERT_EQ(entry.position, ++position);
      const char* bytes = entry.bytes.get();
      ASSERT_EQ(std::count(bytes, bytes + entry.size, bytes[0]), entry.size);
      ++seen.at(bytes[0]);
    }
  }
  EXPECT_THAT(seen, testing::Each(kEach));
  EXPECT_TRUE(queue.WaitUntilEmpty(absl::ZeroDuration()));
}

TEST(SnapshotterTest, CopiesOnlyChunksThatAreNewAndNeverTrustsAnAddress) {
  SendQueue queue({});
  Snapshotter snapshotter(queue);
  const int64_t count = 3 * kChunkBytes / 4, stride = 1;
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  const probe_view view{values.data(), v1::DTYPE_FLOAT32, 1, &count, &stride, 0};
  std::string reference(ReferenceBytes(4 * count), 0);
  const auto take = [&] {
    Statistics statistics;
    EXPECT_TRUE(snapshotter.Take(view, statistics, reference.data()));
    return statistics.sum;
  };
  const double sum = static_cast<double>(count) * static_cast<double>(count - 1) / 2;
  EXPECT_EQ(take(), sum);
  EXPECT_EQ(take(), sum);
  EXPECT_EQ(Waiting(queue).size(), 3);
  EXPECT_TRUE(Snapshotter::Unchanged(view, reference.data()));

  values.back() += 2;
  EXPECT_FALSE(Snapshotter::Unchanged(view, reference.data()));
  EXPECT_EQ(take(), sum + 2);
  const std::vector<Entry> chunks = Waiting(queue);
  ASSERT_EQ(chunks.size(), 4);
  EXPECT_NE(std::memcmp(chunks[2].bytes.get(), chunks[3].bytes.get(), kChunkBytes), 0);
}

TEST(FlightRecorderTest, SendsOnlyRecentCallsEachWithAllOfItsChunksAndNothingElse) {
  SendQueue queue({.max_bytes = 16 * kMiB, .block_limit = absl::ZeroDuration()});
  FlightRecorder recorder(queue, 8 * kMiB);
  const int64_t count = kChunkBytes / 4, stride = 1;
  // Each call has one tensor of its own, and one that all share, as they would a weight.
  for (uint64_t sequence = 1; sequence <= 200; ++sequence) {
    std::array<probe_tensor, 2> tensors{};
    std::array<char, 2 * sizeof(Digest)> references{};
    for (const uint32_t i : {0, 1}) {
      const std::vector<float> values(count, static_cast<float>(i * sequence));
      tensors[i] = {.content_size = kChunkBytes,
                    .flags = PROBE_TENSOR_HAS_CONTENT,
                    .reference = i * uint32_t{sizeof(Digest)}};
      Statistics statistics;
      ASSERT_TRUE(
          recorder.snapshotter().Take({values.data(), v1::DTYPE_FLOAT32, 1, &count, &stride},
                                      statistics, &references[tensors[i].reference]));
    }
    const probe_call call{.sequence = sequence,
                          .tensor_count = 2,
                          .byte_count = references.size(),
                          .tensors = tensors.data(),
                          .bytes = references.data()};
    Entry entry{.kind = Entry::Kind::kCall,
                .bytes = queue.Allocate(FlatSize(call)),
                .size = FlatSize(call)};
    Flatten(call, entry.bytes.get());
    recorder.Hold(std::move(entry));
  }
  EXPECT_THAT(Waiting(queue), testing::IsEmpty());

  const uint64_t sent = recorder.Send();
  EXPECT_THAT(sent, testing::AllOf(testing::Ge(20), testing::Le(32)));
  std::set<Digest> chunks;
  uint64_t expected = 200 - sent;
  for (const Entry& entry : Waiting(queue)) {
    if (entry.kind == Entry::Kind::kChunk) {
      EXPECT_TRUE(chunks.insert(entry.digest).second);
      continue;
    }
    EXPECT_EQ(reinterpret_cast<const probe_call*>(entry.bytes.get())->sequence, ++expected);
    EXPECT_TRUE(AllDigests(entry.bytes.get(), [&](const Digest& d) { return chunks.contains(d); }));
  }
  EXPECT_EQ(chunks.size(), sent + 1);
  EXPECT_EQ(recorder.Send(), 0);
}

}  // namespace
}  // namespace probe
