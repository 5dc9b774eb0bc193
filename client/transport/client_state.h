// What is behind the C interface's probe_client, and what the files of its entry points share.
#pragma once

#include <array>
#include <atomic>
#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/transport/dictionary.h"
#include "client/transport/flat_settings.h"
#include "client/transport/flight_recorder.h"
#include "client/transport/hold_notices.h"
#include "client/transport/local_sink.h"
#include "client/transport/orders.h"
#include "client/transport/probe_transport.h"
#include "client/transport/send_queue.h"
#include "client/transport/shortfall.h"
#include "client/transport/sink.h"
#include "client/transport/snapshotter.h"
#include "client/transport/verdict_news.h"
#include "common/base/text.h"
#include "common/config/client_config.h"
#include "common/record/record.h"

struct probe_client {
  explicit probe_client(probe::ClientConfig from, bool is_local = false)
      : config(std::move(from)),
        local(is_local ? std::make_unique<probe::LocalSink>(dictionary) : nullptr),
        queue({.max_bytes = config.queue_bytes,
               .block_limit = config.block_limit,
               .reclaim = [this] { return recorder.Reclaim(); },
               .pressure_bytes = (config.queue_bytes - config.recorder_bytes) / 4 * 3,
               .on_wait = std::bind_front(&probe_client::NoteWaitForRoom, this)}),
        snapshotter(queue,
                    {.push = is_local ? std::bind_front(&probe::LocalSink::AddChunk, local.get())
                                      : decltype(probe::Snapshotter::Options::push)(),
                     .forget_after_bytes =
                         config.to_dump_folder() ? std::optional<int64_t>(0) : std::nullopt}),
        recorder(queue, config.recorder_bytes),
        settings(config, dictionary),
        shortfall(config) {}

  // Tells the user, now and then, that training is being held at the full queue.
  void NoteWaitForRoom(absl::Duration waited) ABSL_LOCKS_EXCLUDED(mu);

  // One for the process, since capture keeps its ids as it goes from one client to another.
  static inline probe::Dictionary& dictionary = *new probe::Dictionary;

  const probe::ClientConfig config;
  const std::unique_ptr<probe::LocalSink> local;  // Null unless calls stay in the process.
  probe::SendQueue queue;
  probe::Snapshotter snapshotter;
  probe::FlightRecorder recorder;

  const probe::FlatSettings settings;
  probe::ShortfallTracker shortfall;
  std::atomic<bool> shortfall_reported = false;
  probe::Orders orders;
  probe::VerdictNews verdicts;
  // By reason: of calls, and of the monitor's readings.
  std::array<std::atomic<bool>, probe::v1::Gap::Reason_ARRAYSIZE> gap_reported{},
      lost_readings_reported{};
  std::atomic<int64_t> rank = -1;
  // Of the monitor's latest record. Capture numbers its calls from 1, and never gets this far.
  std::atomic<uint64_t> monitoring_sequence = uint64_t{1} << 46;
  probe::HoldNotices queue_notices, drain_notices;
  absl::Mutex mu;
  bool connected ABSL_GUARDED_BY(mu) = false;
  std::string run ABSL_GUARDED_BY(mu);
  bool wait_reported ABSL_GUARDED_BY(mu) = false;
  absl::Duration drained_for ABSL_GUARDED_BY(mu);  // How long the present drain has lasted.
  std::unique_ptr<probe::Sink> sink ABSL_GUARDED_BY(mu);
  // A thread is stuck on the disk, and may yet use all of this.
  std::atomic<bool> abandoned = false;
};

namespace probe {

// One line on standard error, about the whole job.
void Say(std::string_view line);

// One line on standard error, with the client's rank.
void Report(const probe_client& client, std::string_view line);

// Why the queue does not empty, as a clause that can follow "because". The client needs a sink.
std::string CauseOfDelay(const probe_client& client) ABSL_EXCLUSIVE_LOCKS_REQUIRED(client.mu);

// Checks the folders and the certificates that the config, as read from `file`, names.
absl::StatusOr<ClientConfig> CheckPaths(ConfigObject file, ClientConfig config);

// Runs `body`, and turns its status or exception into text for the caller.
template <typename Body>
bool Attempt(char* error, size_t error_size, Body body) {
  const absl::Status status = Catching(body);
  if (!status.ok() && error_size > 0) {
    std::snprintf(error, error_size, "%s", Printable(status.message()).c_str());
  }
  return status.ok();
}

// For the calls on the training path, where only a want of memory can throw.
template <typename Body>
auto OrZero(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return decltype(body())();
  }
}

}  // namespace probe
