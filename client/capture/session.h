// The one capture of this process.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <vector>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// Thread-safe. It is never destroyed: other threads may be inside a callback at any time.
class Session {
 public:
  // At most once.
  static void Create(probe_client* client);
  static Session& Get() { return *instance_; }

  // Whether calls are to be recorded now. Always false in a child forked after connecting.
  static bool Capturing() { return capturing_.load(std::memory_order_relaxed); }
  void SetCapturing(bool on);
  // Rises each time capture is turned on.
  uint64_t epoch() const { return epoch_; }

  probe_client* client() const { return client_; }
  bool wants_bytes() const { return wants_bytes_; }
  uint32_t Intern(std::string_view text) { return probe_intern(client_, text.data(), text.size()); }

  uint64_t step() const { return step_; }
  // Also restarts the counters behind NextLabel.
  void SetStep(uint64_t step);
  probe_label NextLabel(uint32_t name);
  uint64_t NextSequence() { return ++sequence_; }

 private:
  explicit Session(probe_client* client);

  static inline Session* instance_ = nullptr;
  static inline std::atomic<bool> capturing_ = false;

  probe_client* const client_;
  const bool wants_bytes_;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<uint64_t> step_ = 0;
  std::atomic<uint64_t> sequence_ = 0;
  std::mutex mutex_;
  std::vector<uint32_t> uses_;  // By name. Guarded by mutex_.
};

}  // namespace probe::capture
