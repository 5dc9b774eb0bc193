// Chooses which calls are sent, under an overhead budget or with a flight recorder.
// docs/always-on.md explains the rule.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>

#include <ATen/core/ivalue.h>
#include <c10/util/flat_hash_map.h>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// Thread-safe. There is one for the process, and it is never destroyed.
class Sampler {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Choice { kSkip, kSend, kHold };

  static Sampler& Get();

  // `budget` may be 0, if there is a flight recorder. Returns false if even looking at this step's
  // calls would cost too much.
  bool BeginStep(double budget, const probe_orders& orders, uint32_t rank);
  // The budget is a share of the time between the job's start() and its stop().
  void SetRunning(bool running);
  // Tells the server of the coverage, if there is any; unless `now`, at most once a second.
  void Report(bool now);

  Choice Choose(uint32_t op, c10::ArrayRef<const c10::IValue> arguments);
  // For a call that computes nothing. It is not counted, though looking at it has taken time.
  void PassOver();
  // For the time that recording a call of kSend took.
  void Charge(Clock::duration time);

  // Whether the step is to end with a sample of the replicated weights. Samples are taken at the
  // multiples of a power of two, so ranks whose costs differ still have the rarer ones in common.
  bool WantsReplicaSample(uint64_t step);
  void ChargeReplicaSample(Clock::duration time);

  // Sends the flight recorder's calls, and favours those that follow.
  void RaiseAlarm(const std::string& reason);
  // Sends a call that has just reached the recorder, if it began before the latest alarm. A device
  // delivers its tensors late.
  void NoteHeld(uint64_t sequence);

 private:
  // For the flight recorder, which reports each call that it sends.
  static void CountRecorded(uint64_t step);

  // These need mutex_.
  void CountSent(uint64_t step);
  void Earn();
  void Spend(double seconds);
  bool Wants(uint32_t op, bool new_combination, uint64_t position);
  bool FitsTheQueue(uint32_t op, c10::ArrayRef<const c10::IValue> arguments);

  std::mutex mutex_;
  probe_coverage coverage_{};
  Clock::time_point earned_until_, reported_;
  bool running_ = false;
  double credit_ = 0;  // In seconds, as the next four.
  double elapsed_ = 0;
  double step_began_ = 0;
  double spent_ = 0;
  double sender_seconds_ = 0;
  bool backlogged_ = false;
  std::set<uint32_t> too_large_;  // Operators of which a call did not fit the queue.

  // The calls of a step are numbered, and a window moves over them from step to step.
  uint64_t position_ = 0;
  uint64_t calls_a_step_ = 0;
  uint64_t cursor_ = 0;
  bool window_closed_ = false;
  uint64_t passed_over_ = 0;       // In this step.
  uint64_t looks_a_step_ = 0;      // At calls of any kind, in the last step that was watched.
  std::set<uint64_t> sent_steps_;  // The latest of those that the coverage has counted.

  std::array<double, 2> sample_seconds_{};  // Of the latest samples of replicas.

  uint64_t begun_turn_ = 0;  // Of the latest step, and whether that is watched.
  bool watched_ = false;

  uint64_t alarm_turn_ = 0;
  std::atomic<uint64_t> alarm_sequence_ = 0;
  ska::flat_hash_map<uint64_t, bool> combinations_;  // Whether a call of it was sent.
  ska::flat_hash_map<uint32_t, int> suspects_;       // Calls of the operator still to be favoured.
};

}  // namespace probe::capture
