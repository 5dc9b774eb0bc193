// Tells ThreadSanitizer what Abseil's locks do, which it cannot see in a library built without it.
// The linker sends our own calls here (--wrap), so the libraries' locks order nothing of ours.

#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);

namespace {

using absl::Condition;
using absl::Mutex;
using absl::Notification;
using absl::synchronization_internal::KernelTimeout;

// A lock runs its waiters' conditions, on any thread, at moments when it counts as not held.
class Inside {
 public:
  Inside(const void* released, const void* acquired) : acquired_(acquired) {
    if (released != nullptr) __tsan_release(const_cast<void*>(released));
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  }
  ~Inside() {
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
    if (acquired_ != nullptr) __tsan_acquire(const_cast<void*>(acquired_));
  }

 private:
  const void* const acquired_;
};

}  // namespace

// PROBE_SYMBOL_name is the mangled name, which CMake reads from the library.
#define PROBE_WRAP(name, parameters, arguments, released, acquired, Result) \
  Result Real##name parameters asm("__real_" PROBE_SYMBOL_##name);          \
  Result Wrapped##name parameters asm("__wrap_" PROBE_SYMBOL_##name);       \
  Result Wrapped##name parameters {                                         \
    const Inside inside(released, acquired);                                \
    return Real##name arguments;                                            \
  }

// clang-format off
PROBE_WRAP(lock, (Mutex* mu), (mu), nullptr, mu, void)
PROBE_WRAP(lock_shared, (Mutex* mu), (mu), nullptr, mu, void)
PROBE_WRAP(try_lock, (Mutex* mu), (mu), nullptr, mu, bool)
PROBE_WRAP(unlock, (Mutex* mu), (mu), mu, nullptr, void)
PROBE_WRAP(unlock_shared, (Mutex* mu), (mu), mu, nullptr, void)
PROBE_WRAP(LockWhenCommon, (Mutex* mu, const Condition& when, KernelTimeout limit, bool write),
           (mu, when, limit, write), nullptr, mu, bool)
PROBE_WRAP(AwaitCommon, (Mutex* mu, const Condition& until, KernelTimeout limit),
           (mu, until, limit), mu, mu, bool)
PROBE_WRAP(WaitCommon, (absl::CondVar* signal, Mutex* mu, KernelTimeout limit),
           (signal, mu, limit), mu, mu, bool)
PROBE_WRAP(WaitForNotification, (const Notification* note), (note), nullptr, note, void)
PROBE_WRAP(WaitForNotificationWithTimeout, (const Notification* note, absl::Duration limit),
           (note, limit), nullptr, note, bool)
PROBE_WRAP(WaitForNotificationWithDeadline, (const Notification* note, absl::Time limit),
           (note, limit), nullptr, note, bool)
// clang-format on

// HasBeenNotified is inline, and acquires from the flag that follows the notification's mutex.
void RealNotify(Notification* note) asm("__real_" PROBE_SYMBOL_Notify);
void WrappedNotify(Notification* note) asm("__wrap_" PROBE_SYMBOL_Notify);
void WrappedNotify(Notification* note) {
  __tsan_release(reinterpret_cast<char*>(note) + sizeof(Mutex));
  const Inside inside(note, nullptr);
  RealNotify(note);
}
