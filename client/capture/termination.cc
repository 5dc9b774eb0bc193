#include "client/capture/termination.h"

#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "client/capture/collectives.h"
#include "client/capture/gradients.h"
#include "client/capture/host.h"
#include "client/capture/record.h"
#include "client/capture/sampler.h"
#include "client/capture/session.h"
#include "client/capture/signals.h"

namespace probe::capture {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Deadlines, counted from the signal.
struct Schedule {
  Seconds hand_over;  // For the calls that are not yet in a queue.
  Seconds server;     // After this, what the server has not taken goes to the spool.
  Seconds save;
  Seconds release;  // The signal is passed on, whatever is still going on.
};

// torchrun, Slurm and Kubernetes follow SIGTERM with SIGKILL after 30 s, unless told otherwise.
constexpr Schedule kFatal{Seconds(4), Seconds(8), Seconds(15), Seconds(20)};
// The job's handler may need that time for a checkpoint, so the saving goes on beside it.
constexpr Schedule kHandled{Seconds(2), Seconds(3), Seconds(15), Seconds(5)};

struct Guarded {
  std::mutex mutex;
  std::vector<probe_client*> clients;         // Guarded by mutex.
  std::shared_ptr<const HandOver> hand_over;  // Likewise.
};

Guarded& TheGuarded() {
  static auto* const guarded = new Guarded;
  return *guarded;
}

// Any part of the work may hang on a device, a disk or the GIL, so each has a thread that is never
// joined. The future holds what `work` returns or throws.
std::future<bool> Detached(std::function<bool()> work) {
  std::packaged_task<bool()> task(std::move(work));
  std::future<bool> result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

bool SucceedsBy(std::future<bool>& work, Clock::time_point began, Seconds limit) try {
  return work.wait_until(began + limit) == std::future_status::ready && work.get();
} catch (const std::exception&) {
  return false;
}

// Queues the calls that capture holds. If the job may go on, those that are still open stay open.
bool HandOverCalls(bool fatal) {
  if (!Session::Exists() || Session::Get().local()) return true;
  const Unobserved unobserved;
  if (fatal) Session::Get().SetCapturing(false);
  // The recorder comes first, since all that follows may wait for a device that hangs.
  Sampler::Get().RaiseAlarm("the job got a SIGTERM");
  if (fatal) FinishModuleGradients();
  fatal ? GiveUpTransfers() : PollTransfers({});
  const bool all = Record::SubmitFinished(true);
  Sampler::Get().Report(true);
  return all;
}

void Save(bool fatal, const Schedule& schedule, Clock::time_point began) {
  Guarded& guarded = TheGuarded();
  std::unique_lock lock(guarded.mutex);
  const std::vector<probe_client*> clients = guarded.clients;
  const std::shared_ptr<const HandOver> host = guarded.hand_over;
  lock.unlock();

  std::future<bool> calls = Detached([fatal] { return HandOverCalls(fatal); });
  std::future<bool> rest = Detached([fatal, host] { return host == nullptr || (*host)(fatal); });
  const bool has_calls = SucceedsBy(calls, began, schedule.hand_over);
  const bool whole = SucceedsBy(rest, began, schedule.hand_over) && has_calls;
  if (fatal) Detached([] { return FreezeHost(), true; });

  const auto left = [began](Seconds limit) { return (limit - (Clock::now() - began)).count(); };
  std::vector<std::future<bool>> saving;
  saving.reserve(clients.size());
  for (probe_client* client : clients) {
    saving.push_back(Detached([=] {
      probe_client_write_files(client, 0, /*even_if_empty=*/0);
      if (fatal && !whole) {
        probe_report(client,
                     "the job got a SIGTERM, and its last calls could not be collected in time, so "
                     "its results will show it as cut off");
      }
      if (fatal) probe_client_end_stream(client, /*goodbye=*/whole);
      probe_client_save(client, left(schedule.server), left(schedule.save));
      if (fatal) probe_client_close(client);
      return true;
    }));
  }
  for (std::future<bool>& saved : saving) SucceedsBy(saved, began, schedule.release);
}

void SaveBeforeSigterm(bool fatal) try {
  Save(fatal, fatal ? kFatal : kHandled, Clock::now());
} catch (const std::exception&) {
  return;  // There are no threads or no memory to be had. The signal must still be passed on.
}

}  // namespace

void GuardClient(probe_client* client) try {
  Guarded& guarded = TheGuarded();
  const std::lock_guard lock(guarded.mutex);
  if (std::ranges::count(guarded.clients, client) == 0) guarded.clients.push_back(client);
  ListenForSignals(SaveBeforeSigterm);
} catch (const std::system_error&) {
  probe_report(client,
               "warning: no thread could be started, so a SIGTERM will lose the last calls");
}

void CloseClient(probe_client* client) {
  probe_client_close(client);
  Guarded& guarded = TheGuarded();
  {
    const std::lock_guard lock(guarded.mutex);
    std::erase(guarded.clients, client);
    if (guarded.clients.empty()) ListenForSignals(nullptr);
  }
  AwaitSigterm();  // A signal that came just before must not be outrun by the exit.
}

void SetHostHandOver(HandOver hand_over) {
  Guarded& guarded = TheGuarded();
  const std::lock_guard lock(guarded.mutex);
  guarded.hand_over = std::make_shared<const HandOver>(std::move(hand_over));
}

}  // namespace probe::capture
