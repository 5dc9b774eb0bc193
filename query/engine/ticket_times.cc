#include "query/engine/ticket_times.h"

#include <algorithm>

namespace probe {
namespace {

constexpr size_t kMostNotes = 10'000;

}  // namespace

void TicketTimes::Answer(uint64_t time, const QueueTickets& queue, v1::GetSummaryResponse& part) {
  absl::MutexLock lock(mu_);
  // The first note also stands for the requests from before a restart, whatever their times.
  Note note{latest_ == 0 ? 0 : time, queue.newest};
  latest_ = std::max(latest_, time);
  if (!notes_.empty()) note.newest = std::max(note.newest, notes_.back().newest);
  // Two notes are joined by taking the earlier time and the later ticket, which promises no more.
  for (; !notes_.empty() && (notes_.back().time >= note.time ||
                             notes_.back().newest == note.newest || notes_.size() == kMostNotes);
       notes_.pop_back()) {
    note.time = std::min(note.time, notes_.back().time);
  }
  notes_.push_back(note);
  while (!notes_.empty() && notes_.front().newest < queue.oldest_pending) notes_.pop_front();
  part.set_newest_ticket(latest_);
  part.set_oldest_pending_ticket(notes_.empty() ? time + 1 : notes_.front().time);
}

uint64_t TicketClock::Begin(absl::Time now, v1::GetSummaryResponse& whole) {
  absl::MutexLock lock(mu_);
  latest_ = std::max<uint64_t>(latest_ + 1, absl::ToUnixMicros(now));
  whole.set_newest_ticket(latest_);
  whole.set_oldest_pending_ticket(latest_ + 1);
  return latest_;
}

void TicketClock::Add(const v1::GetSummaryResponse& part, v1::GetSummaryResponse& whole) {
  whole.set_oldest_pending_ticket(
      std::min(whole.oldest_pending_ticket(), part.oldest_pending_ticket()));
  absl::MutexLock lock(mu_);
  latest_ = std::max(latest_, part.newest_ticket());
}

}  // namespace probe
