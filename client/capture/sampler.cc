#include "client/capture/sampler.h"

#include <algorithm>
#include <cmath>

#include <c10/util/StringUtil.h>

#include "client/capture/flat_values.h"
#include "client/capture/session.h"
#include "client/capture/step_count.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

// All in seconds. Urgent calls may overdraw the budget by this much, which later steps repay.
constexpr double kMaxDebt = 1;
// No more than this is saved up.
constexpr double kMaxCredit = 0.25;
// What it costs to look at one call. Most of it is the dispatcher's, and cannot be timed from here.
constexpr double kLookCost = 2.5e-6;

// Room for what is not timed, such as the job's data being pushed out of the caches.
constexpr double kShareToSpend = 0.8;
// Of the budget. What a sample costs the sender is not timed with it.
constexpr double kShareForReplicas = 0.1;
constexpr uint64_t kLongestSamplePeriod = 1 << 16;
constexpr double kMaxQueueFill = 0.25;
constexpr size_t kMaxCombinations = 200'000;
// More steps than the flight recorder is likely to hold.
constexpr size_t kRememberedSteps = 1 << 16;
constexpr int kSuspectCalls = 16;

double Seconds(Sampler::Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

uint64_t MixLayout(uint64_t hash, const c10::IValue& value) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) hash = MixLayout(hash, item);
  }
  if (!value.isTensor() || !value.toTensor().defined()) return hash;
  const at::Tensor& tensor = value.toTensor();
  hash = Mix(hash, static_cast<uint64_t>(tensor.scalar_type()) << 8 |
                       static_cast<uint64_t>(tensor.key_set().highestBackendKey()));
  if (UnreadableKind(tensor) != nullptr) return hash;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    hash = Mix(hash, static_cast<uint64_t>(tensor.sizes()[d]) << 32 ^ tensor.strides()[d]);
  }
  return hash;
}

}  // namespace

Sampler& Sampler::Get() {
  static auto* const sampler = new Sampler;
  return *sampler;
}

void Sampler::Earn() {
  const Clock::time_point now = Clock::now();
  const double seconds = Seconds(now - std::exchange(earned_until_, now));
  if (!running_ || coverage_.steps == 0) return;
  elapsed_ += seconds;
  credit_ = std::min(credit_ + kShareToSpend * coverage_.budget * seconds, kMaxCredit);
}

void Sampler::SetRunning(bool running) {
  const std::lock_guard lock(mutex_);
  Earn();
  running_ = running;
}

void Sampler::Spend(double seconds) {
  spent_ += seconds;
  credit_ -= seconds * (1 + coverage_.budget);  // Time spent here has been earning too.
}

bool Sampler::BeginStep(double budget, const probe_orders& orders, uint32_t rank) {
  const std::lock_guard lock(mutex_);
  Earn();
  if (coverage_.steps++ == 0) sender_seconds_ = orders.sender_seconds;
  coverage_.budget = budget;
  Spend(orders.sender_seconds - std::exchange(sender_seconds_, orders.sender_seconds));
  // A whole step, or the recorder's calls, are sent on request and are not held against later ones.
  credit_ = std::max(credit_, -2 * kMaxDebt);
  backlogged_ = orders.queue_fill > kMaxQueueFill;
  for (uint32_t i = 0; i < orders.failed_count; ++i)
    suspects_[orders.failed_ops[i]] = kSuspectCalls;

  if (const uint64_t looks = position_ + std::exchange(passed_over_, 0)) looks_a_step_ = looks;
  if (position_ > 0) {
    if (calls_a_step_ == 0) {
      // Multiples of the golden ratio lie far apart, however many ranks there are.
      const double offset = std::fmod(rank * 0.6180339887, 1.0);
      cursor_ = static_cast<uint64_t>(offset * static_cast<double>(position_));
    } else if (!window_closed_) {
      cursor_ = 0;
    }
    calls_a_step_ = std::exchange(position_, 0);
    window_closed_ = false;
  }
  const double looking = kLookCost * static_cast<double>(looks_a_step_);
  const double step_seconds = elapsed_ - std::exchange(step_began_, elapsed_);
  // Where looking would take most of the budget, it is saved up for whole steps.
  const bool watch = Session::Get().settings().recorder_bytes > 0 ||
                     looking <= budget * step_seconds / 2 ||
                     credit_ >= std::min(2 * looking, kMaxCredit);
  coverage_.watched_steps += watch;
  begun_turn_ = Session::Get().turn();
  watched_ = watch;
  return watch;
}

void Sampler::Report(bool now) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point time = Clock::now();
  if (coverage_.steps == 0 || (!now && time - reported_ < std::chrono::seconds(1))) return;
  reported_ = time;
  Earn();
  const double training = elapsed_ - spent_;
  coverage_.overhead = coverage_.budget > 0 && training > 0 ? spent_ / training : 0;
  const Session& session = Session::Get();
  probe_coverage coverage = coverage_;
  if (begun_turn_ == session.turn() && StepIsInDoubt()) {
    --coverage.steps;
    coverage.watched_steps -= watched_;
    coverage.sent_steps -= sent_steps_.count(session.step());
  }
  probe_report_coverage(session.client(), &coverage);
}

bool Sampler::Wants(uint32_t op, bool new_combination, uint64_t position) {
  if (coverage_.budget == 0) return false;
  Spend(kLookCost);
  if (backlogged_) return false;
  Earn();
  if (credit_ > -kMaxDebt) {
    if (new_combination) return true;
    if (alarm_turn_ != 0 && Session::Get().turn() <= alarm_turn_ + 1) return true;
    if (const auto found = suspects_.find(op); found != suspects_.end()) {
      if (--found->second == 0) suspects_.erase(found);
      return true;
    }
  }
  // A job that never calls step() has one endless step.
  if (position < cursor_ || (window_closed_ && credit_ < kMaxCredit - kLookCost)) return false;
  window_closed_ = credit_ <= 0;
  if (window_closed_) cursor_ = position;
  return !window_closed_;
}

// Training would wait for the server throughout a larger call, which no budget can pay for. One
// fused optimizer call reads several times the model's weights.
bool Sampler::FitsTheQueue(uint32_t op, c10::ArrayRef<const c10::IValue> arguments) {
  int64_t bytes = 0;
  for (const c10::IValue& argument : arguments) {
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      if (!tensor.defined() || UnreadableKind(tensor) != nullptr) return;
      bytes += std::min(tensor.numel(), Extent(tensor)) * tensor.element_size();
    });
  }
  const Session& session = Session::Get();
  if (bytes <= session.settings().queue_bytes) return true;
  if (too_large_.insert(op).second) {
    probe_report(session.client(), c10::str("the budget leaves out calls of ", session.Text(op),
                                            " whose inputs (", std::to_string(bytes >> 20),
                                            " MiB) are larger than queue_bytes; `probe capture "
                                            "RUN up` checks one step whole")
                                       .c_str());
  }
  return false;
}

Sampler::Choice Sampler::Choose(uint32_t op, c10::ArrayRef<const c10::IValue> arguments) {
  uint64_t combination = Mix(0, op);
  for (const c10::IValue& argument : arguments) combination = MixLayout(combination, argument);
  const Session& session = Session::Get();
  const bool recorder = session.settings().recorder_bytes > 0;

  const std::lock_guard lock(mutex_);
  ++coverage_.calls;
  auto known = combinations_.find(combination);
  if (known == combinations_.end() && combinations_.size() < kMaxCombinations) {
    known = combinations_.emplace(combination, false).first;
    ++coverage_.combinations;
  }
  const bool unsent = known != combinations_.end() && !known->second;
  const bool chosen = Wants(op, unsent, position_++) && FitsTheQueue(op, arguments);
  // What the recorder sent is the first part of the step, and this is the rest.
  if (!chosen && !(recorder && alarm_turn_ == session.turn())) {
    return recorder ? Choice::kHold : Choice::kSkip;
  }
  CountSent(session.step());
  if (unsent) known->second = true, ++coverage_.sent_combinations;
  return Choice::kSend;
}

void Sampler::PassOver() {
  const std::lock_guard lock(mutex_);
  ++passed_over_;
  if (coverage_.budget > 0) Spend(kLookCost);
}

void Sampler::CountSent(uint64_t step) {
  ++coverage_.sent_calls;
  if (!sent_steps_.insert(step).second) return;
  ++coverage_.sent_steps;
  if (sent_steps_.size() > kRememberedSteps) sent_steps_.erase(sent_steps_.begin());
}

void Sampler::CountRecorded(uint64_t step) {
  Sampler& sampler = Get();
  const std::lock_guard lock(sampler.mutex_);
  sampler.CountSent(step);
}

void Sampler::Charge(Clock::duration time) {
  const std::lock_guard lock(mutex_);
  Spend(Seconds(time));
}

bool Sampler::WantsReplicaSample(uint64_t step) {
  const std::lock_guard lock(mutex_);
  Earn();
  // The first sample is slow, and so is any that the system interrupts.
  const double cost = std::ranges::min(sample_seconds_);
  const double a_step = kShareForReplicas * coverage_.budget * (elapsed_ - spent_) /
                        static_cast<double>(coverage_.steps);
  uint64_t period = 1;
  while (cost > 0 && static_cast<double>(period) * a_step < cost && period < kLongestSamplePeriod) {
    period *= 2;
  }
  return step % period == 0;
}

void Sampler::ChargeReplicaSample(Clock::duration time) {
  const std::lock_guard lock(mutex_);
  sample_seconds_ = {sample_seconds_[1], Seconds(time)};
  Spend(Seconds(time));
}

void Sampler::RaiseAlarm(const std::string& reason) {
  if (Session::Get().settings().overflow_limit != 0) return;  // Its recorder holds no calls.
  alarm_sequence_ = Session::Get().last_sequence();
  probe_send_recorder(Session::Get().client(), reason.c_str(), CountRecorded);
  const std::lock_guard lock(mutex_);
  alarm_turn_ = Session::Get().turn();
}

void Sampler::NoteHeld(uint64_t sequence) {
  if (sequence > alarm_sequence_) return;
  probe_send_recorder(Session::Get().client(), nullptr, CountRecorded);
}

}  // namespace probe::capture
