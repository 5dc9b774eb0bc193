#include "client/capture/signals.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>

#include "client/capture/host.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {
namespace {

using Action = struct sigaction;
using Handler = void (*)(int, siginfo_t*, void*);

constexpr auto kLookAgain = std::chrono::milliseconds(1);
// How long the kernel is given to deliver a signal that is passed on.
constexpr auto kLongestDelivery = std::chrono::seconds(2);

// Each action that probe stands in front of has a handler of its own. A library may save probe's
// handler and call it from its own, and with only one the two would call each other for ever.
constexpr size_t kMaxActions = 16;

struct HeldSignal {
  siginfo_t info;
  bool fatal;
};

// A handler may read all of this, so it is made of plain data and atomics.
struct State {
  std::array<Action, kMaxActions> actions{};  // Each is written once, before its handler is used.
  std::atomic<BeforeSigterm> before = nullptr;
  std::atomic<pid_t> owner = 0;  // The process that has the thread.
  std::array<int, 2> pipe{};     // Takes each HeldSignal to the thread.
  std::atomic<int> held = 0;
  // The next SIGTERM is the thread's own, and stands for the one that `released` describes.
  std::atomic<bool> releasing = false;
  siginfo_t released{};
  std::atomic<pid_t> passing_thread = 0;  // It is inside the job's handler for that signal.

  std::mutex mutex;  // Guards `action_count`, and the changing of handlers.
  size_t action_count = 0;
};

constinit State state;
thread_local bool pause_forbidden = false;

void Reset(int number) { std::signal(number, SIG_DFL); }

// The first process of a container is not ended by a signal that it has no handler for.
bool IsFatal(const Action& action) { return action.sa_handler == SIG_DFL && getpid() != 1; }

void PassOn(const Action& action, int number, siginfo_t* info, void* context) {
  if (IsFatal(action)) {
    Reset(number);
    raise(number);
  } else if (action.sa_handler != SIG_DFL) {
    if ((action.sa_flags & SA_RESETHAND) != 0) Reset(number);
    (action.sa_flags & SA_SIGINFO) != 0 ? action.sa_sigaction(number, info, context)
                                        : action.sa_handler(number);
  }
}

bool IsListening() { return state.before != nullptr && state.owner == getpid(); }

bool HoldBack(const HeldSignal& signal) {
  ++state.held;
  if (write(state.pipe[1], &signal, sizeof signal) != sizeof signal) return --state.held, false;
  PauseHostSoon();
  return true;
}

void Handle(const Action& action, int number, siginfo_t* info, void* context) {
  if (number == SIGINT) {
    if (IsListening()) probe_note_signal(/*interrupt=*/1);
  } else if (state.releasing && state.owner == getpid()) {
    state.passing_thread = gettid();
    state.releasing = false;
    PassOn(action, number, &state.released, context);
    state.passing_thread = 0;
    return;
  } else if (IsListening() && state.passing_thread != gettid()) {
    probe_note_signal(/*interrupt=*/0);
    if (HoldBack({info == nullptr ? siginfo_t{} : *info, IsFatal(action)})) return;
  }
  PassOn(action, number, info, context);
}

template <size_t kIndex>
void HandlerOf(int number, siginfo_t* info, void* context) {
  const int error = errno;
  Handle(state.actions[kIndex], number, info, context);
  errno = error;
}

constexpr auto kHandlers = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array<Handler, kMaxActions>{&HandlerOf<kIndex>...};
}(std::make_index_sequence<kMaxActions>());

// Needs state.mutex.
void StandInFront(int number) {
  Action job{};
  if (sigaction(number, nullptr, &job) != 0 || job.sa_handler == SIG_IGN ||
      std::ranges::count(kHandlers, job.sa_sigaction) > 0) {
    return;
  }
  // Ctrl-C then ends the process at once, and with it any wait.
  if (number == SIGINT && job.sa_handler == SIG_DFL) return;
  size_t index = 0;
  while (index < state.action_count && (state.actions[index].sa_handler != job.sa_handler ||
                                        state.actions[index].sa_flags != job.sa_flags)) {
    ++index;
  }
  if (index == kMaxActions) return;
  if (index == state.action_count) state.actions[state.action_count++] = job;
  Action own = job;
  own.sa_sigaction = kHandlers[index];
  own.sa_flags = static_cast<int>(job.sa_flags & ~SA_RESETHAND) | SA_SIGINFO |
                 (job.sa_handler == SIG_DFL ? SA_RESTART : 0);
  sigaction(number, &own, nullptr);
}

// The signal is sent again, and its handler not just called, so that it also wakes a main thread
// that is asleep in a system call.
void Release(const HeldSignal& signal) {
  if (signal.fatal) Reset(SIGTERM);
  state.released = signal.info;
  state.releasing = true;
  kill(getpid(), SIGTERM);
  const auto deadline = std::chrono::steady_clock::now() + kLongestDelivery;
  while ((state.releasing || state.passing_thread != 0) &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kLookAgain);
  }
  state.releasing = false;
}

void ServeHeldSignals() {
  // The job's handlers are to run on its own threads, and not on this one or those that it starts.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  pthread_setname_np(pthread_self(), "probe-signals");
  for (HeldSignal signal{}; read(state.pipe[0], &signal, sizeof signal) == sizeof signal;) {
    if (const BeforeSigterm before = state.before) before(signal.fatal);
    Release(signal);
    --state.held;
  }
  state.owner = 0;  // The job has closed the pipe.
}

}  // namespace

void ListenForSignals(BeforeSigterm before) {
  if (before != nullptr && state.owner == 0) {
    const std::lock_guard lock(state.mutex);
    if (state.owner != 0 || pipe2(state.pipe.data(), O_CLOEXEC) != 0) return;
    fcntl(state.pipe[1], F_SETFL, O_NONBLOCK);
    std::thread(ServeHeldSignals).detach();
    state.owner = getpid();
  }
  state.before = before;
  RenewSignalHandlers();
}

void RenewSignalHandlers() {
  if (!IsListening()) return;
  const std::lock_guard lock(state.mutex);
  StandInFront(SIGTERM);
  StandInFront(SIGINT);
}

bool ForbidPause(bool forbidden) { return std::exchange(pause_forbidden, forbidden); }

void AwaitSigterm() {
  if (pause_forbidden) return;
  while (state.held > 0 && state.owner == getpid()) std::this_thread::sleep_for(kLookAgain);
}

}  // namespace probe::capture
