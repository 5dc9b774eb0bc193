// Keeps the answers to the last few costly questions.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace probe::ui {

// Thread-safe. A value lives on for as long as someone holds it.
template <typename Value>
class Recent {
 public:
  using Pointer = std::shared_ptr<const Value>;

  explicit Recent(size_t most) : most_(most) {}

  // Calls `make` unless the key is kept. Others that ask for it meanwhile wait. An error is not
  // kept.
  absl::StatusOr<Pointer> Get(const std::string& key,
                              absl::FunctionRef<absl::StatusOr<Pointer>()> make)
      ABSL_LOCKS_EXCLUDED(mu_) {
    const std::shared_ptr<Slot> slot = SlotOf(key);
    absl::MutexLock lock(slot->mu);
    if (slot->value != nullptr) return slot->value;
    ABSL_ASSIGN_OR_RETURN(slot->value, make());
    return slot->value;
  }

  // The next Get makes it anew.
  void Forget(const std::string& key) ABSL_LOCKS_EXCLUDED(mu_) {
    absl::MutexLock lock(mu_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.first == key; });
  }

 private:
  struct Slot {
    absl::Mutex mu;
    Pointer value ABSL_GUARDED_BY(mu);
  };
  using Entry = std::pair<std::string, std::shared_ptr<Slot>>;

  std::shared_ptr<Slot> SlotOf(const std::string& key) ABSL_LOCKS_EXCLUDED(mu_) {
    absl::MutexLock lock(mu_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found == entries_.end()) {
      entries_.emplace_front(key, std::make_shared<Slot>());
    } else {
      entries_.splice(entries_.begin(), entries_, found);
    }
    if (entries_.size() > most_) entries_.pop_back();
    return entries_.front().second;
  }

  const size_t most_;
  absl::Mutex mu_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mu_);  // Latest first.
};

}  // namespace probe::ui
