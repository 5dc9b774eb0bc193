#include "client/transport/sender.h"

#include <filesystem>
#include <fstream>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/transport/fork_delay.h"
#include "common/base/cause.h"
#include "common/base/text.h"
#include "common/record/limits.h"
#include "common/record/monitoring.h"
#include "google/protobuf/arena.h"

namespace probe {
namespace {

constexpr int64_t kBytesBetweenAcknowledgements = int64_t{64} << 20;
constexpr absl::Duration kBatchDelay = absl::Milliseconds(100);
constexpr absl::Duration kHeartbeat = absl::Seconds(1);
constexpr absl::Duration kFirstRetry = absl::Milliseconds(100);
constexpr absl::Duration kLongestRetry = absl::Seconds(2);

// The processor time of gRPC's own threads, which do part of the writing and encrypting.
double GrpcSeconds() {
  double nanoseconds = 0;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    double used = 0;
    if (name == "event_engine") std::ifstream(thread.path() / "schedstat") >> used;
    nanoseconds += used;
  }
  return nanoseconds / 1e9;
}

// Says what a job has left in its spool. The command that uploads it follows.
std::string SpoolText(const SendQueue::Totals& totals) {
  if (totals.spooled.calls > 0) return CallsText(totals.spooled, "left in the spool") + ", for:";
  if (totals.spooled.records > 0) {
    return Counted(totals.spooled.records, "record") + " left in the spool, for:";
  }
  return absl::StrCat("the server has not heard ",
                      (totals.lost + totals.waiting).both() > 0 ? "how many calls were lost"
                                                                : "that this rank has ended",
                      "; to tell it, run:");
}

}  // namespace

Sender::Sender(Options options, SendQueue& queue, const Dictionary& dictionary)
    : options_(std::move(options)),
      queue_(queue),
      dictionary_(dictionary),
      spooler_(options_.spool_bytes == 0
                   ? nullptr
                   : std::make_unique<Spooler>(
                         Spooler::Options{.spool = {options_.spool_folder, options_.spool_bytes,
                                                    options_.hello, options_.on_missing_chunks},
                                          .away = [this] { return !problem_.get().empty(); },
                                          .report = options_.report},
                         queue, dictionary)),
      thread_([this] { Run(); }) {}

void Sender::Stop() {
  if (!thread_.joinable()) return;
  stopping_.Notify();
  {
    absl::MutexLock lock(mu_);
    if (context_ != nullptr) context_->TryCancel();
  }
  thread_.join();
}

void Sender::Close() {
  Stop();
  if (spooler_ != nullptr) spooler_->Close();
}

double Sender::cpu_seconds() const {
  return cpu_seconds_ + (spooler_ == nullptr ? 0 : spooler_->cpu_seconds());
}

std::string Sender::spool_problem() const { return spooler_ == nullptr ? "" : spooler_->problem(); }

std::string Sender::Describe(const SendQueue::Totals& totals) const {
  absl::MutexLock lock(mu_);
  std::string line = CallsText(totals.acknowledged - undelivered_,
                               absl::StrCat("stored as run \"", options_.hello.run(), "\""));
  std::string why = problem();
  if (spooler_ != nullptr && spooler_->left_files()) {
    absl::StrAppend(&line, "; ", SpoolText(totals), " probe upload ",
                    ShellWord(options_.spool_folder.string()));
  }
  if (const std::string full = spool_problem(); !full.empty()) {
    absl::StrAppend(&why, why.empty() ? "" : ", and ", full);
  }
  return line + LossText(totals.lost + undelivered_ + totals.waiting - totals.spooled, why);
}

void Sender::SetProblem(const absl::Status& status) {
  const std::string problem(status.message());
  const bool was_connected = problem_.Exchange(problem).empty();
  if (problem.empty() && was_connected) return;
  if (!problem.empty()) {
    // A cut stream is often followed by its true cause, such as a revoked certificate.
    constexpr size_t kMostCauses = 4;
    if (was_connected) told_causes_.clear();
    if (told_causes_.size() == kMostCauses ||
        !told_causes_.insert(absl::StrCat(status.raw_code(), " ", CauseOf(status))).second) {
      return;
    }
  }
  options_.report(problem.empty() ? "connected to the server at " + options_.endpoint.address
                                  : problem + " (training goes on, and probe keeps trying)");
}

void Sender::Run() {
  YieldToTraining();
  absl::Duration pause = kFirstRetry;
  do {
    const uint64_t before = queue_.acknowledged();
    const absl::Status status = Catching([this] { return Connect(); });
    if (stopping_.HasBeenNotified()) return;
    SetProblem(status.ok() ? absl::AbortedError("the server ended the stream") : status);
    pause = queue_.acknowledged() > before ? kFirstRetry : std::min(2 * pause, kLongestRetry);
  } while (!stopping_.WaitForNotificationWithTimeout(pause));
}

absl::Status Sender::Connect() {
  std::optional<ForkDelay> connecting(std::in_place);
  // A new channel each time looks the host up again, and reads renewed certificates.
  ABSL_ASSIGN_OR_RETURN(const auto channel, options_.endpoint.Open());
  grpc::ClientContext context;
  {
    absl::MutexLock lock(mu_);
    if (stopping_.HasBeenNotified()) return absl::CancelledError();
    context_ = &context;
  }
  const absl::Cleanup forget = [this] {
    absl::MutexLock lock(mu_);
    context_ = nullptr;
  };
  const auto stub = v1::IngestService::NewStub(channel);
  const std::unique_ptr<Stream> stream = stub->Upload(&context);
  v1::UploadRequest hello;
  *hello.mutable_hello() = options_.hello;
  hello.mutable_hello()->set_forgets_chunks(true);
  v1::UploadResponse welcome;
  stream->Write(hello);
  if (!stream->Read(&welcome)) return options_.endpoint.Explain(stream->Finish());
  connecting.reset();
  // A server with a full disk may welcome each stream and refuse its first batch.
  if (!refused_midway_) SetProblem(absl::OkStatus());
  if (welcome.durable_position() < queue_.acknowledged()) {
    options_.on_missing_chunks();
    if (!refused_midway_) options_.report("the server no longer has this rank's earlier calls");
  }
  Hear(welcome);
  absl::Notification broken;
  std::jthread reader([&] {
    for (v1::UploadResponse ack; stream->Read(&ack);) {
      Catching([&] {
        return Hear(ack), SetProblem(absl::OkStatus()), absl::OkStatus();
      }).IgnoreError();
    }
    broken.Notify();
  });
  const absl::Status pumped =
      Catching([&] { return Pump(*stream, welcome.durable_position(), broken); });
  if (!pumped.ok()) context.TryCancel();
  reader.join();
  const grpc::Status ending = stream->Finish();
  refused_midway_ = !pumped.ok() || ending.error_code() != grpc::StatusCode::UNAVAILABLE;
  return pumped.ok() ? options_.endpoint.Explain(ending) : pumped;
}

void Sender::Hear(const v1::UploadResponse& response) {
  if (response.forget_chunks()) options_.on_missing_chunks();
  options_.on_response(response);
  {
    absl::MutexLock lock(mu_);
    undelivered_ = {response.undelivered().calls(), response.undelivered().records()};
  }
  queue_.Acknowledge(response.durable_position());
}

absl::Status Sender::ReadSpool(uint64_t& position, v1::UploadRequest& request) {
  const uint64_t before = position;
  absl::Status status = spooler_->spool().Read(position, request);
  if (status.ok() || position == before) return status;
  request.Clear();
  if (position <= queue_.acknowledged()) return absl::OkStatus();  // And so it was removed.
  options_.on_missing_chunks();
  if (!std::exchange(told_of_damage_, true)) {
    options_.report(absl::StrCat(status.message(), "; the calls in it are counted as lost"));
  }
  Encode(queue_.StandIn(position), options_.on_missing_chunks, *request.mutable_batch());
  return absl::OkStatus();
}

absl::Status Sender::Pump(Stream& stream, uint64_t position, const absl::Notification& broken) {
  const int64_t acknowledge_every = std::min(kBytesBetweenAcknowledgements, queue_.max_bytes() / 4);
  // A write that stalls keeps its entries' memory, though the spool has taken them.
  const int64_t batch_bytes =
      std::min(BatchBytesAmong(options_.hello.environment().world_size()), queue_.max_bytes() / 8);
  int64_t unacknowledged = 0;
  Dictionary::Cursor cursor;
  absl::Time asked = absl::Now(), counted = asked;
  while (!broken.HasBeenNotified()) {
    SendQueue::Batch taken =
        queue_.Read(position, batch_bytes, std::min(kBatchDelay, options_.verdict_interval()));
    // Counts are of no use before all has been sent.
    const absl::Duration verdict_interval = taken.last || (taken.entries.empty() && !taken.spooled)
                                                ? options_.verdict_interval()
                                                : absl::InfiniteDuration();
    const bool due = absl::Now() - asked > std::min(kHeartbeat, verdict_interval);
    if (taken.entries.empty() && !taken.spooled && unacknowledged == 0 && !due) continue;
    google::protobuf::Arena arena;
    auto& request = *google::protobuf::Arena::Create<v1::UploadRequest>(&arena);
    if (taken.spooled) {
      ABSL_RETURN_IF_ERROR(ReadSpool(position, request));
      taken.bytes = request.ByteSizeLong();
      request.mutable_batch()->clear_dictionary();
    } else if (!taken.entries.empty()) {
      Encode(taken, options_.on_missing_chunks, *request.mutable_batch());
      position = taken.entries.back().position;
      taken.entries.clear();
    }
    v1::Batch& batch = *request.mutable_batch();
    while (!dictionary_.Export(cursor, *batch.mutable_dictionary())) {
      v1::UploadRequest definitions;
      definitions.mutable_batch()->mutable_dictionary()->Swap(batch.mutable_dictionary());
      if (!stream.Write(definitions)) return absl::OkStatus();
    }
    unacknowledged += taken.bytes;
    batch.set_acknowledge(taken.last || due || unacknowledged >= acknowledge_every);
    batch.set_ask_verdicts(verdict_interval != absl::InfiniteDuration());
    if (batch.acknowledge()) unacknowledged = 0, asked = absl::Now();
    if (!stream.Write(request)) break;
    if (absl::Now() - counted > kHeartbeat) {
      const ForkDelay checking;
      ABSL_RETURN_IF_ERROR(options_.endpoint.CheckAgain());
      counted = absl::Now();
      grpc_seconds_ = std::max(grpc_seconds_, GrpcSeconds());  // Its threads come and go.
    }
    cpu_seconds_ = ThreadSeconds() + grpc_seconds_;
  }
  return absl::OkStatus();
}

}  // namespace probe
