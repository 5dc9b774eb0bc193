// The capture of this process: the job's, or for a while that of a check in the process.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// What is captured in one step.
struct Plan {
  bool apis = false;       // Records of msprobe's APIs.
  bool modules = false;    // Records of modules.
  bool operators = false;  // Calls for the server to judge.
  bool values = false;     // Anything more than names.
  bool bytes = false;      // Every tensor's, and not only those of `tensor_list`.
  bool sampled = false;    // The sampler says which calls are sent.
  bool overflows = false;  // Only the calls that touch a NaN or an infinity are.

  bool reruns = false;  // The job computes the references that only it can.

  // Whether tensors are followed from the operator that makes them to those that read them.
  bool traces() const { return operators && !sampled && !overflows; }
};

// Thread-safe. It is never destroyed: other threads may be inside a callback at any time.
class Session {
 public:
  // The job's. It may take the place of an earlier one, while capture is off.
  static void Create(probe_client* client);
  static bool Exists() { return instance_ != nullptr; }
  static Session& Get() { return *instance_.load(std::memory_order_acquire); }

  // Puts the session of checks in the process in the place of the job's, or the job's back if there
  // is one. Names and frames have the same ids in both. Capture must be off.
  static void UseLocal(bool local);
  bool local() const { return local_; }

  // Whether calls are to be recorded now. Always false in a forked child.
  static bool Capturing() { return capturing_.load(std::memory_order_relaxed); }
  void SetCapturing(bool on);
  // Rises each time capture is turned on.
  uint64_t epoch() const { return epoch_.load(std::memory_order_relaxed); }
  // Names the present step, even among steps of one number. Whatever was made in another turn is
  // out of date, as all of a parent's things are in a forked child.
  uint64_t turn() const { return turn_.load(std::memory_order_relaxed); }

  probe_client* client() const { return client_; }
  const probe_settings& settings() const { return settings_; }
  Plan plan() const { return plan_.load(std::memory_order_relaxed).plan; }
  void SetPlan(const Plan& plan) { plan_ = PaddedPlan{plan}; }

  uint32_t Intern(std::string_view text) { return probe_intern(client_, text.data(), text.size()); }
  std::string_view Text(uint32_t name) const { return probe_text(client_, name); }

  uint64_t step() const { return step_.load(std::memory_order_relaxed); }
  // Also restarts the counters behind NextLabel.
  void SetStep(uint64_t step);
  probe_label NextLabel(uint32_t name);
  uint64_t NextSequence() { return ++sequence_; }
  uint64_t last_sequence() const { return sequence_; }

 private:
  // The size at which it needs no lock.
  struct alignas(8) PaddedPlan {
    Plan plan;
  };
  // Counters by name, in pages that are made when first used and never move.
  static constexpr uint32_t kPageSize = 4096;
  using Page = std::array<std::atomic<uint32_t>, kPageSize>;

  Session(probe_client* client, bool local);

  static inline std::atomic<Session*> instance_ = nullptr;
  static inline std::atomic<bool> capturing_ = false;

  const bool local_;
  probe_client* const client_;
  const probe_settings& settings_;
  std::atomic<PaddedPlan> plan_;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<uint64_t> turn_ = 1;
  std::atomic<uint64_t> step_ = 0;
  std::atomic<uint64_t> sequence_ = 0;
  std::array<std::atomic<Page*>, 1024> uses_{};
};

}  // namespace probe::capture
