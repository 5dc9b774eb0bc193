// Holds calls and their chunks until a thread of the job hands them to a receiver in the process.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "client/transport/dictionary.h"
#include "client/transport/probe_local.h"
#include "client/transport/send_queue.h"

namespace probe {

// It stands in for both the queue and its sink; probe_local.h describes the use. Thread-safe, and
// no lock is held while the receiver runs.
class LocalSink {
 public:
  explicit LocalSink(const Dictionary& dictionary) : dictionary_(dictionary) {}

  // A chunk is to be added once for each time that a call names it, and before that call.
  void AddChunk(const SendQueue::Entry& chunk);
  void AddCall(const probe_call& call);
  void CountUses(const probe_call& call, int uses);
  void AddGap(v1::Gap::Reason reason);

  void Attach(const probe_receiver& receiver);
  void Deliver();
  void Detach();

 private:
  using Bytes = std::shared_ptr<const std::string>;
  struct Chunk {
    Bytes bytes;
    int uses = 0;
  };
  struct Waiting {
    v1::Gap::Reason gap = v1::Gap::REASON_UNSPECIFIED;
    std::string call;
    std::string source;
    std::vector<std::pair<Digest, Bytes>> chunks;
  };

  const Dictionary& dictionary_;
  absl::Mutex mu_;
  std::optional<probe_receiver> receiver_ ABSL_GUARDED_BY(mu_);
  absl::flat_hash_map<Digest, Chunk> chunks_ ABSL_GUARDED_BY(mu_);
  std::deque<Waiting> waiting_ ABSL_GUARDED_BY(mu_);
  int delivering_ ABSL_GUARDED_BY(mu_) = 0;  // Threads.
};

}  // namespace probe
