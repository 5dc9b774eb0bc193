// Remembers the step in which a failing operator last passed. For a rare operator that takes a long
// search, and a page that is open asks again every few seconds.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "absl/synchronization/mutex.h"

namespace probe {

// Thread-safe.
class LastPassCache {
 public:
  // The run's id, the operator, the step that the pass must lie before, and how many calls of the
  // operator have passed in all. While that count stays the same, so does the answer.
  using Question = std::tuple<uint32_t, std::string, uint64_t, uint64_t>;

  std::optional<uint64_t> Find(const Question& question) const ABSL_LOCKS_EXCLUDED(mu_) {
    absl::MutexLock lock(mu_);
    const auto found = steps_.find(question);
    return found == steps_.end() ? std::nullopt : std::optional(found->second);
  }

  void Add(const Question& question, uint64_t step) ABSL_LOCKS_EXCLUDED(mu_) {
    absl::MutexLock lock(mu_);
    if (steps_.size() >= kMostEntries) steps_.clear();
    steps_[question] = step;
  }

 private:
  static constexpr size_t kMostEntries = 4096;
  mutable absl::Mutex mu_;
  std::map<Question, uint64_t> steps_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
