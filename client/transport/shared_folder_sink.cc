#include "client/transport/shared_folder_sink.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace probe {
namespace {

constexpr absl::Duration kBatchDelay = absl::Milliseconds(100);
// Making a file is what costs on a shared file system, and every rank does it.
constexpr absl::Duration kPartInterval = absl::Seconds(1);
constexpr absl::Duration kRetry = absl::Milliseconds(100);

}  // namespace

SharedFolderSink::SharedFolderSink(Spool::Options options, Report report, SendQueue& queue,
                                   const Dictionary& dictionary)
    : run_(options.hello.run()),
      report_(std::move(report)),
      queue_(queue),
      spool_(std::move(options), dictionary),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

std::string SharedFolderSink::Describe(const SendQueue::Totals& totals) const {
  return absl::StrCat(
      CallsText(totals.acknowledged, absl::StrCat("handed over in ", spool_.folder().string(),
                                                  " as run \"", run_, "\"")),
      LossText(totals.lost + totals.waiting, problem()));
}

void SharedFolderSink::Run(const std::stop_token& stop) {
  YieldToTraining();
  for (bool told = false; !stop.stop_requested();) {
    const absl::Status status = Catching([&] { return WritePart(stop); });
    problem_.Exchange(std::string(status.message()));
    cpu_seconds_ = ThreadSeconds();
    if (status.ok()) continue;
    if (!std::exchange(told, true)) {
      report_(absl::StrCat(
          status.message(),
          " (training goes on, and probe keeps trying; is a server watching the folder?)"));
    }
    absl::SleepFor(kRetry);
  }
}

absl::Status SharedFolderSink::WritePart(const std::stop_token& stop) {
  ABSL_RETURN_IF_ERROR(spool_.WriteTally(queue_.totals().made(), std::nullopt));
  uint64_t position = queue_.acknowledged();
  const int64_t most_bytes = std::min(spool_.part_bytes(), queue_.max_bytes() / 8);
  absl::Status status;
  for (const absl::Time due = absl::Now() + kPartInterval;
       spool_.open_bytes() < most_bytes && absl::Now() < due && !stop.stop_requested();) {
    const SendQueue::Batch taken = queue_.Read(position, spool_.batch_bytes(), kBatchDelay);
    if (!taken.entries.empty()) {
      spool_.ForgetTaken();
      status = Catching([&] { return spool_.Append(taken); });
      if (!status.ok()) break;
      position = taken.entries.back().position;
    }
    if (taken.awaited && taken.last) break;
  }
  ABSL_RETURN_IF_ERROR(spool_.PublishPart());
  queue_.Acknowledge(position);
  return status;
}

void SharedFolderSink::Close() {
  thread_.request_stop();
  if (thread_.joinable()) thread_.join();
  if (queue_.WaitUntilEmpty(absl::ZeroDuration())) return spool_.RemoveTally();
  const std::optional<uint64_t> goodbye = queue_.goodbye_position();
  if (spool_.WriteTally(queue_.totals().made(), goodbye).ok() && goodbye) {
    spool_.PublishTally(*goodbye).IgnoreError();  // `probe upload` can still take it.
  }
}

}  // namespace probe
