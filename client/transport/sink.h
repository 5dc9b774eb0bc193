// What empties the queue: a stream to a server, a folder shared with one, or a dump folder.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "client/transport/send_queue.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// It works on threads of its own, which its destructor stops without waiting for the queue.
// Thread-safe.
class Sink {
 public:
  // Takes a line for the user, on one of the sink's threads.
  using Report = std::function<void(const std::string&)>;

  virtual ~Sink() = default;

  // After the queue's goodbye: stops, and keeps on disk what it can of what still waits. It blocks
  // if the disk does.
  virtual void Close() = 0;

  // Why it is not taking entries now, or has lost some; empty if all is well.
  virtual std::string problem() const = 0;
  // Why its spool takes no more; empty if it does, or if there is none.
  virtual std::string spool_problem() const { return ""; }
  // Says where what was acknowledged has gone, and how much never will.
  virtual std::string Describe(const SendQueue::Totals& totals) const = 0;
  // The processor time that it has used, if that is to be charged to a budget.
  virtual double cpu_seconds() const { return 0; }
};

// `out` shares a chunk's bytes. A call that is not valid becomes a gap.
void Encode(const SendQueue::Entry& entry, v1::Entry& out);
// Likewise, for a server. Calls `on_missing_chunks` if a chunk is not the one that calls will name.
void Encode(const SendQueue::Batch& entries, const std::function<void()>& on_missing_chunks,
            v1::Batch& out);

// "3 calls `what` (with 2 other records)".
std::string CallsText(const SendQueue::Count& count, std::string_view what);
// "; 3 LOST: `why`", or nothing.
std::string LossText(const SendQueue::Count& lost, const std::string& why);

// Where cores are short, training goes before the calling thread. It still waits at a full queue.
void YieldToTraining();
// The processor time of the calling thread.
double ThreadSeconds();

// No exception may leave a thread of probe's, for that would end the job.
template <typename Body>
absl::Status Catching(Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

// Thread-safe.
class SharedText {
 public:
  std::string get() const {
    absl::MutexLock lock(mu_);
    return text_;
  }
  std::string Exchange(std::string text) {
    absl::MutexLock lock(mu_);
    return std::exchange(text_, std::move(text));
  }

 private:
  mutable absl::Mutex mu_;
  std::string text_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
