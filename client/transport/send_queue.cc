#include "client/transport/send_queue.h"

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"

namespace probe {
namespace {

// An entry with no bytes still takes room in a message.
constexpr int64_t kEntryBytes = 32;
// A spool that has taken nothing for this long is on a disk that hangs.
constexpr absl::Duration kSlowestSpool = absl::Seconds(10);
// How often a thread that waits for room looks whether it still should.
constexpr absl::Duration kLookAgain = absl::Milliseconds(20);

}  // namespace

SendQueue::SendQueue(const Options& options)
    : block_limit_(options.block_limit),
      reclaim_(options.reclaim),
      pressure_bytes_(options.pressure_bytes),
      patience_(*options.patience),
      on_wait_(options.on_wait),
      pool_(options.max_bytes) {}

BlockPool::Slice SendQueue::TryAllocate(int64_t size) {
  BlockPool::Slice slice;
  do {
    slice = pool_.Allocate(size, absl::InfinitePast());
  } while (slice == nullptr && reclaim_ && reclaim_());
  return slice;
}

BlockPool::Slice SendQueue::Allocate(int64_t size) {
  if (BlockPool::Slice slice = TryAllocate(size)) return slice;
  if (size > max_bytes() / 2) return nullptr;
  for (const absl::Time began = absl::Now();;) {
    absl::Time deadline;
    {
      absl::MutexLock lock(mu_);
      if (closed_) return nullptr;
      urgent_ = pressed_ = true;
      readable_.Signal();
      pressure_.Signal();
      // With no entry waiting, only gRPC can still hold the memory, and not for long.
      deadline = (Empty() ? std::max(began, last_freed_) : last_freed_) +
                 patience_.Limit(spoolable_ ? std::max(block_limit_, kSlowestSpool) : block_limit_);
    }
    const absl::Time now = absl::Now();
    if (now > deadline || patience_.interrupted()) return nullptr;
    const absl::Cleanup tell = [&] {
      if (on_wait_) on_wait_(absl::Now() - now);
    };
    const absl::Time again = std::min(deadline, now + kLookAgain);
    if (BlockPool::Slice slice = pool_.Allocate(size, again)) return slice;
    if (absl::Now() >= again) continue;
    // The pool has room and the system has none, so only blocks that come back can help.
    if (absl::MutexLock lock(mu_); memory_bytes_ == 0) return nullptr;
    absl::SleepFor(again - absl::Now());
  }
}

void SendQueue::Append(Entry entry) {
  if (Empty()) last_progress_ = absl::Now();
  // The wait for room is counted from when there was something that could leave.
  if (memory_bytes_ == 0 && entry.size > 0) last_freed_ = absl::Now();
  entry.position = before_entries_ + entries_.size() + 1;
  entry.earlier = accounted_;
  accounted_ = accounted_ + entry.count();
  if (entry.reason != v1::Gap::REASON_COMPILED_KERNEL) {
    accounted_ = accounted_ + Count{entry.calls, entry.records};
  }
  if (awaited_bytes_ > 0) {
    awaited_bytes_ -= entry.size + kEntryBytes;
    if (awaited_bytes_ <= 0) readable_.Signal();
  }
  memory_bytes_ += entry.size;
  if (memory_bytes_ > pressure_bytes_ && memory_bytes_ - entry.size <= pressure_bytes_)
    pressure_.Signal();
  entries_.push_back(std::move(entry));
}

void SendQueue::AppendGaps() {
  for (auto& [key, gap] : std::exchange(gaps_, {})) Append(std::move(gap));
}

void SendQueue::Push(Entry entry) {
  absl::MutexLock lock(mu_);
  if (closed_) return;
  if (entry.kind == Entry::Kind::kWriteFiles) AppendGaps();
  totals_.waiting = totals_.waiting + entry.count();
  totals_.waiting_bytes += entry.size;
  Append(std::move(entry));
}

void SendQueue::CountGap(v1::Gap::Reason reason, uint64_t step, Entry::Kind of) {
  absl::MutexLock lock(mu_);
  if (closed_) return;
  const Entry none{.kind = Entry::Kind::kGap, .reason = reason, .step = step};
  Entry& gap = gaps_.try_emplace({step, reason}, none).first->second;
  const bool call = of == Entry::Kind::kCall;
  ++(call ? gap.calls : gap.records);
  if (reason == v1::Gap::REASON_COMPILED_KERNEL) {
    ++totals_.compiled;
  } else {
    ++(call ? totals_.lost.calls : totals_.lost.records);
  }
}

void SendQueue::Goodbye(const v1::Shortfall& shortfall) {
  absl::MutexLock lock(mu_);
  if (std::exchange(closed_, true)) return;
  AppendGaps();
  if (shortfall.ByteSizeLong() > 0) {
    const auto copy = std::make_shared<v1::Shortfall>(shortfall);
    Append({.kind = Entry::Kind::kShortfall, .bytes = {copy, reinterpret_cast<char*>(copy.get())}});
    totals_.shortfall = true;
  }
  Append({.kind = Entry::Kind::kGoodbye});
  goodbye_position_ = entries_.back().position;
}

void SendQueue::CutOff() {
  absl::MutexLock lock(mu_);
  if (!std::exchange(closed_, true)) AppendGaps();
}

int64_t SendQueue::Gather(uint64_t& position, int64_t max_bytes, Batch& batch) {
  const auto room = [&] {
    return max_bytes - batch.bytes - kEntryBytes * std::ssize(batch.entries);
  };
  position = std::max(position, acknowledged_);
  if (position < before_entries_) {
    batch.spooled = batch.entries.empty();
    batch.last = false;
    return 0;
  }
  AppendGaps();
  for (; position - before_entries_ < entries_.size() && room() > 0; ++position) {
    batch.bytes += batch.entries.emplace_back(entries_[position - before_entries_]).size;
  }
  batch.last = position - before_entries_ >= entries_.size();
  return room();
}

SendQueue::Batch SendQueue::Read(uint64_t position, int64_t max_bytes, absl::Duration timeout) {
  absl::MutexLock lock(mu_);
  Batch batch;
  const int64_t room = Gather(position, max_bytes, batch);
  if (room > 0 && (!urgent_ || batch.entries.empty())) {
    awaited_bytes_ = room;
    readable_.WaitWithTimeout(&mu_, timeout);
    awaited_bytes_ = 0;
    Gather(position, max_bytes, batch);
  }
  batch.awaited = urgent_;
  if (batch.last) urgent_ = false;
  return batch;
}

SendQueue::Spill SendQueue::Drop(uint64_t position) {
  Spill dropped;
  for (; before_entries_ < position && !entries_.empty(); entries_.pop_front()) {
    dropped.last_position = ++before_entries_;
    dropped.count = dropped.count + entries_.front().count();
    dropped.bytes += entries_.front().size;
  }
  dropped.accounted = entries_.empty() ? accounted_ : entries_.front().earlier;
  memory_bytes_ -= dropped.bytes;
  return dropped;
}

void SendQueue::Acknowledge(uint64_t position) {
  absl::MutexLock lock(mu_);
  position = std::min(position, before_entries_ + entries_.size());
  if (position <= acknowledged_) return;
  acknowledged_ = position;
  last_progress_ = last_freed_ = absl::Now();
  const auto settle = [this](const Spill& done) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    totals_.waiting = totals_.waiting - done.count;
    totals_.acknowledged = totals_.acknowledged + done.count;
    totals_.waiting_bytes -= done.bytes;
  };
  for (; !spills_.empty() && spills_.front().last_position <= position; spills_.pop_front()) {
    settle(spills_.front());
    totals_.spooled = totals_.spooled - spills_.front().count;
  }
  settle(Drop(position));
  if (Empty()) emptied_.SignalAll();
}

uint64_t SendQueue::acknowledged() const {
  absl::MutexLock lock(mu_);
  return acknowledged_;
}

void SendQueue::SetSpoolable(bool able) {
  absl::MutexLock lock(mu_);
  spoolable_ = able;
}

bool SendQueue::spoolable() const {
  absl::MutexLock lock(mu_);
  return spoolable_;
}

bool SendQueue::WaitForPressure(absl::Duration timeout) {
  absl::MutexLock lock(mu_);
  if (!pressed_ && memory_bytes_ <= pressure_bytes_) pressure_.WaitWithTimeout(&mu_, timeout);
  return std::exchange(pressed_, false) || memory_bytes_ > pressure_bytes_;
}

void SendQueue::Press() {
  absl::MutexLock lock(mu_);
  pressed_ = true;
  pressure_.Signal();
}

SendQueue::Batch SendQueue::Oldest(int64_t max_bytes) {
  absl::MutexLock lock(mu_);
  Batch batch;
  uint64_t position = before_entries_;
  Gather(position, max_bytes, batch);
  return batch;
}

void SendQueue::Spooled(uint64_t position) {
  absl::MutexLock lock(mu_);
  const Spill spill = Drop(position);
  if (spill.last_position == 0) return;
  spills_.push_back(spill);
  totals_.spooled = totals_.spooled + spill.count;
  // A trickle of gaps must not keep training waiting.
  if (spill.bytes > 0) last_freed_ = absl::Now();
}

bool SendQueue::has_spooled() const {
  absl::MutexLock lock(mu_);
  return !spills_.empty();
}

uint64_t SendQueue::left_memory() const {
  absl::MutexLock lock(mu_);
  return before_entries_;
}

SendQueue::Batch SendQueue::StandIn(uint64_t position) const {
  absl::MutexLock lock(mu_);
  const auto spill = std::ranges::lower_bound(spills_, position, {}, &Spill::last_position);
  if (spill == spills_.end() || spill->last_position != position) return {};
  const bool last = position == goodbye_position_;
  return {.entries = {{.kind = last ? Entry::Kind::kGoodbye : Entry::Kind::kGap,
                       .reason = v1::Gap::REASON_UNDELIVERED,
                       .position = position,
                       .earlier = spill->accounted}}};
}

bool SendQueue::WaitUntilEmpty(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  absl::MutexLock lock(mu_);
  AppendGaps();
  urgent_ = true;
  readable_.Signal();
  while (!Empty() && !emptied_.WaitWithDeadline(&mu_, deadline)) {
  }
  return Empty();
}

absl::Duration SendQueue::Silence() const {
  absl::MutexLock lock(mu_);
  return Empty() ? absl::ZeroDuration() : absl::Now() - last_progress_;
}

absl::Time SendQueue::last_freed() const {
  absl::MutexLock lock(mu_);
  return last_freed_;
}

uint64_t SendQueue::last_position() const {
  absl::MutexLock lock(mu_);
  return before_entries_ + entries_.size();
}

std::optional<uint64_t> SendQueue::goodbye_position() const {
  absl::MutexLock lock(mu_);
  return goodbye_position_;
}

SendQueue::Totals SendQueue::totals() const {
  absl::MutexLock lock(mu_);
  return totals_;
}

}  // namespace probe
