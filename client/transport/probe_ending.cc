// The functions of probe_transport.h that wait for the queue to empty, or end a client.

#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/transport/client_state.h"
#include "client/transport/probe_transport.h"

namespace probe {
namespace {

// A wait for acknowledgements that is shorter than this is the usual cost of a flush.
constexpr absl::Duration kLongDrain = absl::Seconds(5);

// Returns why the sink was not waited for, and is still in use; empty if it has closed.
std::string_view CloseInTime(Sink& sink, const SendQueue& queue) {
  constexpr absl::Duration kSlowestDisk = absl::Seconds(20);
  const Patience& patience = Patience::OfProcess();
  const uint64_t interrupts = patience.interrupts();
  std::packaged_task<void()> closing([&sink] { sink.Close(); });
  const std::future<void> closed = closing.get_future();
  std::thread closer(std::move(closing));
  const absl::Time began = absl::Now();
  while (closed.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready) {
    const bool hangs =
        absl::Now() - std::max(began, queue.last_freed()) > patience.Limit(kSlowestDisk);
    if (!hangs && patience.interrupts() == interrupts) continue;
    closer.detach();
    return hangs ? "its disk does not answer" : "Ctrl-C ended the wait for its disk";
  }
  closer.join();
  return "";
}

void SayGoodbye(probe_client& client) {
  // The tools keep files of their own, in which a shortfall has no place.
  client.queue.Goodbye(client.config.tool_section.empty() ? client.shortfall.Get()
                                                          : v1::Shortfall());
}

bool ServerIsAway(const probe_client& client) ABSL_EXCLUSIVE_LOCKS_REQUIRED(client.mu) {
  return !client.config.to_dump_folder() && !client.sink->problem().empty();
}

// Tells the user why a drain goes on. It will give up after `left` more of silence.
void ReportDrain(probe_client& client, absl::Duration left)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(client.mu) {
  if (ServerIsAway(client)) {
    if (std::exchange(client.wait_reported, true)) return;
    return Report(client,
                  absl::StrCat("waiting up to ", absl::ToInt64Seconds(left) + 1,
                               " s for the server (exit_wait_seconds); Ctrl-C ends the wait"));
  }
  if (client.drained_for < kLongDrain || !client.drain_notices.Add(kLongDrain, absl::Now())) return;
  Report(client,
         absl::StrCat("the job is waiting until ", WithCommas(client.queue.totals().waiting_bytes),
                      " more bytes of its calls are stored, because ", CauseOfDelay(client),
                      "; Ctrl-C ends the wait"));
}

}  // namespace
}  // namespace probe

int probe_client_drain(probe_client* client, double seconds, int goodbye) {
  return probe::OrZero([&]() -> int {
    absl::MutexLock lock(client->mu);
    if (client->sink == nullptr) return client->connected ? PROBE_GAVE_UP : PROBE_DRAINED;
    // The acknowledgement of the goodbye then has the counts, which saves a round trip.
    if (goodbye != 0 && client->config.verdict_limit > absl::ZeroDuration())
      client->verdicts.StartAsking();
    if (goodbye != 0) probe::SayGoodbye(*client);
    const absl::Duration before = std::exchange(client->drained_for, absl::ZeroDuration());
    if (client->queue.WaitUntilEmpty(absl::Seconds(seconds))) return PROBE_DRAINED;
    const absl::Duration left =
        probe::Patience::OfProcess().Limit(client->config.exit_limit) - client->queue.Silence();
    // A job that has nothing to tell has no reason to wait for a server that is away.
    const bool nothing = client->queue.totals().nothing_to_tell() && probe::ServerIsAway(*client);
    if (left <= absl::ZeroDuration() || nothing) return PROBE_GAVE_UP;
    client->drained_for = before + absl::Seconds(seconds);
    probe::ReportDrain(*client, left);
    return PROBE_DRAINING;
  });
}

int probe_client_await_verdicts(probe_client* client, double seconds) {
  return probe::OrZero([&]() -> int {
    bool may_come = !client->config.host.empty() && !probe::Patience::OfProcess().hurried();
    {
      absl::MutexLock lock(client->mu);
      may_come = may_come && client->sink != nullptr && !probe::ServerIsAway(*client);
    }
    if (may_come) client->verdicts.StartAsking();
    if (may_come &&
        !client->verdicts.AwaitFinalCounts(client->queue.last_position(), absl::Seconds(seconds))) {
      return PROBE_DRAINING;
    }
    client->verdicts.StopAsking();
    return may_come ? PROBE_DRAINED : PROBE_GAVE_UP;
  });
}

const char* probe_client_failure(const probe_client* client, size_t index) {
  return client->verdicts.FailureJson(index);
}

void probe_client_end_stream(probe_client* client, int goodbye) {
  probe::OrZero([&] { goodbye != 0 ? probe::SayGoodbye(*client) : client->queue.CutOff(); });
}

void probe_client_save(probe_client* client, double server_seconds, double seconds) {
  constexpr absl::Duration kLookAgain = absl::Milliseconds(2);
  probe::OrZero([&] {
    probe::SendQueue& queue = client->queue;
    const absl::Time began = absl::Now();
    if (queue.WaitUntilEmpty(absl::ZeroDuration())) return;
    // Training may go on, and what it adds from here on is not waited for.
    const uint64_t held = queue.last_position();
    while (queue.acknowledged() < held && absl::Now() - began < absl::Seconds(seconds)) {
      bool away = false;
      {
        absl::MutexLock lock(client->mu);
        if (client->sink == nullptr) return;
        away = probe::ServerIsAway(*client);
      }
      const absl::Duration silence = queue.Silence();
      const bool late = std::max(absl::Now() - began, silence) > absl::Seconds(server_seconds);
      if ((away || late) && queue.totals().nothing_to_tell()) return;
      if ((away || late) && queue.spoolable()) {
        if (queue.left_memory() >= held) return;
        queue.Press();
      } else if (silence > probe::Patience::OfProcess().Limit(client->config.exit_limit)) {
        return;
      }
      queue.WaitUntilEmpty(kLookAgain);
    }
  });
}

void probe_report_shortfall(probe_client* client) {
  if (client->shortfall_reported.exchange(true)) return;
  probe::OrZero([&] {
    for (const std::string& line : client->shortfall.Lines()) {
      probe::Report(*client, "warning: " + line);
    }
  });
}

void probe_client_close(probe_client* client) {
  probe::OrZero([&] {
    absl::MutexLock lock(client->mu);
    probe::SayGoodbye(*client);
    if (client->sink == nullptr) return;
    probe_report_shortfall(client);
    const std::string_view unfinished = probe::CloseInTime(*client->sink, client->queue);
    const probe::SendQueue::Totals totals = client->queue.totals();
    std::string line = client->sink->Describe(totals);
    if (!unfinished.empty()) {
      client->abandoned = true;
      absl::StrAppend(&line, "; ", unfinished);
      std::ignore = client->sink.release();
    }
    client->sink.reset();
    if (totals.compiled > 0) {
      absl::StrAppend(&line, "; ", probe::Counted(totals.compiled, "compiled call"), " not seen");
    }
    probe::Report(*client, line);
    if (const std::string summary = client->verdicts.Summary(client->run);
        !summary.empty() && client->config.verdict_limit > absl::ZeroDuration()) {
      probe::Report(*client, summary);
    }
  });
}

void probe_note_signal(int interrupt) {
  probe::Patience& patience = probe::Patience::OfProcess();
  interrupt != 0 ? patience.NoteInterrupt() : patience.NoteSignal();
}

void probe_resume_waiting() { probe::Patience::OfProcess().Resume(); }

uint64_t probe_interrupts() { return probe::Patience::OfProcess().interrupts(); }
