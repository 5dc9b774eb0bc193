// Holds what training produced until the sink has acknowledged it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "client/transport/block_pool.h"
#include "client/transport/patience.h"
#include "common/base/digest.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Thread-safe. Any number of threads push; one sink reads. A spooler may move the oldest entries
// out of memory, and they then still wait for their acknowledgement.
class SendQueue {
 public:
  struct Options {
    int64_t max_bytes = int64_t{1} << 30;
    // Allocate waits for room until nothing has left the queue for this long.
    absl::Duration block_limit = absl::Seconds(30);
    // Frees some of the memory that was allocated and never pushed; false if there is none.
    std::function<bool()> reclaim;
    // With more than this many bytes waiting in memory, a spooler should begin.
    int64_t pressure_bytes = INT64_MAX;
    // Shortens or ends Allocate's waits. It must outlive the queue.
    const Patience* patience = &Patience::OfProcess();
    // Told every few milliseconds how much longer Allocate has waited, on the thread that waits.
    std::function<void(absl::Duration)> on_wait;
  };

  struct Count {
    uint64_t calls = 0;
    uint64_t records = 0;

    uint64_t both() const { return calls + records; }
    Count operator+(const Count& other) const {
      return {calls + other.calls, records + other.records};
    }
    // Never below zero.
    Count operator-(const Count& other) const {
      return {calls - std::min(calls, other.calls), records - std::min(records, other.records)};
    }
  };

  struct Entry {
    // A record is a call that gets no verdict. kOpenStep and kWriteFiles are for a folder alone.
    enum class Kind : uint8_t {
      kChunk,
      kCall,
      kRecord,
      kGap,
      kCoverage,
      kShortfall,
      kOpenStep,
      kWriteFiles,
      kGoodbye
    };
    Kind kind = Kind::kGoodbye;
    v1::Gap::Reason reason = v1::Gap::REASON_UNSPECIFIED;  // Of a gap.
    uint64_t position = 0;                                 // Set by Push.
    BlockPool::Slice bytes;  // Of a coverage or a shortfall: the object itself, and `size` is 0.
    int64_t size = 0;
    Digest digest{};    // Of a chunk.
    uint64_t step = 0;  // Of a call or a gap, or the one to open.
    // Of a gap.
    uint32_t calls = 0;
    uint32_t records = 0;

    // Set by Push; see v1::Batch.earlier_calls.
    Count earlier;

    bool counted() const { return kind == Kind::kCall || kind == Kind::kRecord; }
    Count count() const { return {kind == Kind::kCall, kind == Kind::kRecord}; }
  };

  struct Totals {
    Count acknowledged, waiting, lost;
    Count spooled;              // Of `waiting`.
    uint64_t compiled = 0;      // Calls that were not seen; they are not among the lost.
    int64_t waiting_bytes = 0;  // In memory and in the spool.
    bool shortfall = false;     // One came before the goodbye.

    Count made() const { return acknowledged + waiting + lost; }
    bool nothing_to_tell() const { return made().both() == 0 && !shortfall; }
  };

  explicit SendQueue(const Options& options);

  // Room for an entry's bytes. Null when the queue stays full, or after Goodbye.
  BlockPool::Slice Allocate(int64_t size);
  // The same, but null at once if the queue is full.
  BlockPool::Slice TryAllocate(int64_t size);
  // These four never block, and do nothing after Goodbye or CutOff.
  void Push(Entry entry);
  void CountGap(v1::Gap::Reason reason, uint64_t step, Entry::Kind of = Entry::Kind::kCall);
  void Goodbye(const v1::Shortfall& shortfall = {});  // That goes first, unless it is empty.
  // Ends the stream with no goodbye, for a process that may hold calls which it cannot count.
  void CutOff();

  struct Batch {
    std::vector<Entry> entries;
    int64_t bytes = 0;     // Of their calls and chunks.
    bool last = false;     // Nothing more is waiting.
    bool awaited = false;  // Somebody waits for them to be acknowledged.
    bool spooled = false;  // There are none, since the next is in the spool.
  };
  // The entries after `position`, up to about `max_bytes`. Waits up to `timeout` for that much to
  // gather, unless somebody is waiting for the queue to empty.
  Batch Read(uint64_t position, int64_t max_bytes, absl::Duration timeout);

  // Frees every entry up to `position`.
  void Acknowledge(uint64_t position);
  uint64_t acknowledged() const;

  // For the spooler. While it is able, Allocate waits for it whatever the `block_limit`.
  void SetSpoolable(bool able);
  bool spoolable() const;
  // Whether memory is short, or has become so within `timeout`. Press makes it return.
  bool WaitForPressure(absl::Duration timeout);
  void Press();
  // The oldest entries in memory, up to about `max_bytes`.
  Batch Oldest(int64_t max_bytes);
  // Frees the memory of every entry up to `position`.
  void Spooled(uint64_t position);
  bool has_spooled() const;
  // Every entry up to this position is acknowledged or in the spool.
  uint64_t left_memory() const;
  // One entry in place of those that were spooled together, up to `position`, and cannot be read.
  // It lets the server count them and acknowledge them. None if it has already.
  Batch StandIn(uint64_t position) const;

  // Whether everything was acknowledged within `timeout`.
  bool WaitUntilEmpty(absl::Duration timeout);
  // How long entries have waited with no acknowledgement.
  absl::Duration Silence() const;
  // When memory was last freed, by an acknowledgement or by the spooler.
  absl::Time last_freed() const;
  uint64_t last_position() const;
  // Nothing unless Goodbye has ended the stream.
  std::optional<uint64_t> goodbye_position() const;
  Totals totals() const;
  int64_t max_bytes() const { return pool_.max_bytes(); }

 private:
  // Entries that went to the spool together.
  struct Spill {
    uint64_t last_position = 0;
    Count count;
    int64_t bytes = 0;
    Count accounted;  // By them and all before them.
  };

  bool Empty() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    return entries_.empty() && spills_.empty();
  }
  // Adds the entries after `position` and advances it. Returns how far it is from `max_bytes`.
  int64_t Gather(uint64_t& position, int64_t max_bytes, Batch& batch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Drops the entries in memory up to `position`.
  Spill Drop(uint64_t position) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Append(Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void AppendGaps() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const absl::Duration block_limit_;
  const std::function<bool()> reclaim_;
  const int64_t pressure_bytes_;
  const Patience& patience_;
  const std::function<void(absl::Duration)> on_wait_;
  BlockPool pool_;
  mutable absl::Mutex mu_;
  absl::CondVar readable_;
  absl::CondVar emptied_;
  absl::CondVar pressure_;
  std::deque<Spill> spills_ ABSL_GUARDED_BY(mu_);
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mu_);
  uint64_t before_entries_ ABSL_GUARDED_BY(mu_) = 0;  // The last position that is not in memory.
  int64_t memory_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  Count accounted_ ABSL_GUARDED_BY(mu_);  // By all entries so far.
  bool spoolable_ ABSL_GUARDED_BY(mu_) = false;
  bool pressed_ ABSL_GUARDED_BY(mu_) = false;
  absl::Time last_freed_ ABSL_GUARDED_BY(mu_);
  uint64_t acknowledged_ ABSL_GUARDED_BY(mu_) = 0;
  // Bytes that Read still waits for; pushing wakes it only when they have come.
  int64_t awaited_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  bool urgent_ ABSL_GUARDED_BY(mu_) = false;
  bool closed_ ABSL_GUARDED_BY(mu_) = false;
  std::optional<uint64_t> goodbye_position_ ABSL_GUARDED_BY(mu_);
  absl::Time last_progress_ ABSL_GUARDED_BY(mu_);
  std::map<std::pair<uint64_t, v1::Gap::Reason>, Entry> gaps_ ABSL_GUARDED_BY(mu_);
  Totals totals_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
