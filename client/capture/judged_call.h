// Decides what becomes of a call that the server would judge, and keeps account of what it costs.
#pragma once

#include <optional>

#include "client/capture/record.h"
#include "client/capture/sampler.h"
#include "client/capture/session.h"

namespace probe::capture {

// Asks the sampler, if it is in charge, and changes `heading` to suit. Returns false if the call is
// not to be recorded.
inline bool Sample(Record::Heading& heading, c10::ArrayRef<const c10::IValue> arguments) {
  if (!Session::Get().plan().sampled || !heading.depth) return true;
  const Sampler::Choice choice = Sampler::Get().Choose(heading.op.name, arguments);
  heading.held = choice == Sampler::Choice::kHold;
  return choice != Sampler::Choice::kSkip;
}

// Charges its lifetime to the budget, if the call is one that the sampler chose to send.
class OverheadTimer {
 public:
  explicit OverheadTimer(const Record::Heading& heading) {
    if (Session::Get().plan().sampled && !heading.held) start_ = Sampler::Clock::now();
  }
  ~OverheadTimer() {
    if (start_) Sampler::Get().Charge(Sampler::Clock::now() - *start_);
  }
  OverheadTimer(const OverheadTimer&) = delete;
  OverheadTimer& operator=(const OverheadTimer&) = delete;

 private:
  std::optional<Sampler::Clock::time_point> start_;
};

}  // namespace probe::capture
