#include "client/transport/spooler.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace probe {
namespace {

// What a job made in the last of these before it was killed may be neither spooled nor counted.
constexpr absl::Duration kInterval = absl::Milliseconds(200);
// A server that is connected and has acknowledged nothing for this long counts as away.
constexpr absl::Duration kLongSilence = absl::Seconds(5);
constexpr absl::Duration kRetry = absl::Milliseconds(20);

}  // namespace

Spooler::Spooler(Options options, SendQueue& queue, const Dictionary& dictionary)
    : options_(std::move(options)), queue_(queue), spool_(options_.spool, dictionary) {
  queue_.SetSpoolable(true);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

void Spooler::Stop() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  queue_.Press();
  thread_.join();
  queue_.SetSpoolable(false);
}

void Spooler::Run(const std::stop_token& stop) {
  YieldToTraining();
  bool more = false;
  while (true) {
    const bool pressed = queue_.WaitForPressure(more ? absl::ZeroDuration() : kInterval);
    if (stop.stop_requested()) return;
    const absl::Status status = Catching([&] {
      spool_.RemoveUpTo(queue_.acknowledged());
      const absl::Duration silence = queue_.Silence();
      const bool away =
          silence > kLongSilence || (silence > absl::ZeroDuration() && options_.away());
      more = (pressed || away) && Spill();
      if (!pressed && !away && !queue_.has_spooled()) spool_.RemoveTally();
      if (!spool_.has_tally()) return absl::OkStatus();
      return spool_.WriteTally(queue_.totals().made(), std::nullopt);
    });
    if (pressed && (!status.ok() || !problem_.get().empty())) absl::SleepFor(kRetry);
    cpu_seconds_ = ThreadSeconds();
  }
}

bool Spooler::Spill() {
  const SendQueue::Batch oldest = queue_.Oldest(spool_.batch_bytes());
  if (oldest.entries.empty() || (oldest.bytes == 0 && queue_.totals().nothing_to_tell())) {
    return false;
  }
  absl::Status status = Catching([&]() -> absl::Status {
    // The tally comes first, while there is room for it, and its lock keeps `probe upload` away.
    if (!spool_.has_tally()) {
      ABSL_RETURN_IF_ERROR(spool_.WriteTally(queue_.totals().made(), std::nullopt));
    }
    return spool_.Append(oldest);
  });
  if (!status.ok() || spool_.open_bytes() >= spool_.part_bytes()) spool_.ClosePart();
  if (status.ok()) queue_.Spooled(oldest.entries.back().position);
  queue_.SetSpoolable(status.ok());
  problem_.Exchange(std::string(status.message()));
  if (status.ok() && options_.away() && !std::exchange(told_of_spool_, true)) {
    options_.report("keeping calls in " + spool_.folder().string() +
                    " until the server takes them");
  }
  if (!status.ok() && !std::exchange(told_of_problem_, true)) {
    options_.report(absl::StrCat("the spool takes no more: ", status.message()));
  }
  return status.ok() && !oldest.last;
}

void Spooler::Close() {
  Stop();
  spool_.RemoveUpTo(queue_.acknowledged());
  const SendQueue::Count made = queue_.totals().made();
  if (queue_.WaitUntilEmpty(absl::ZeroDuration()) || queue_.totals().nothing_to_tell()) {
    spool_.RemoveUpTo(UINT64_MAX);
    return spool_.RemoveTally();
  }
  while (Spill()) {
  }
  spool_.ClosePart();
  spool_.WriteTally(made, queue_.goodbye_position()).IgnoreError();  // Spill has told of the disk.
  left_files_ = spool_.has_tally();
}

}  // namespace probe
