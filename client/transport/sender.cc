#include "client/transport/sender.h"

#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "google/protobuf/arena.h"

namespace probe {
namespace {

constexpr int64_t kBatchBytes = int64_t{2} << 20;
constexpr int64_t kBytesBetweenAcknowledgements = int64_t{64} << 20;
constexpr absl::Duration kBatchDelay = absl::Milliseconds(100);
// A tenth of a contested core. With less, a full queue would stall a job on a saturated host.
constexpr int kNiceness = 10;
constexpr absl::Duration kHeartbeat = absl::Seconds(1);
constexpr absl::Duration kFirstRetry = absl::Milliseconds(100);
constexpr absl::Duration kLongestRetry = absl::Seconds(2);

double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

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

}  // namespace

Sender::Sender(Options options, SendQueue& queue, const Dictionary& dictionary)
    : options_(std::move(options)),
      queue_(queue),
      dictionary_(dictionary),
      thread_([this] { Run(); }) {}

Sender::~Sender() {
  stopping_.Notify();
  {
    absl::MutexLock lock(mu_);
    if (context_ != nullptr) context_->TryCancel();
  }
  thread_.join();
}

std::string Sender::problem() const {
  absl::MutexLock lock(mu_);
  return problem_;
}

std::string Sender::Describe(const SendQueue::Totals& totals) const {
  const auto with = [](uint64_t records) {
    return records == 0 ? "" : absl::StrCat(" (with ", Counted(records, "other record"), ")");
  };
  std::string line = absl::StrCat(Counted(totals.acknowledged.calls, "call"), " stored as run \"",
                                  options_.hello.run(), "\"", with(totals.acknowledged.records));
  if (totals.lost.both() + totals.waiting.both() == 0) return line;
  const std::string why = problem();
  return absl::StrCat(line, "; ", WithCommas(totals.lost.calls + totals.waiting.calls), " LOST",
                      with(totals.lost.records + totals.waiting.records), why.empty() ? "" : ": ",
                      why);
}

void Sender::SetProblem(const std::string& problem) {
  std::string before;
  {
    absl::MutexLock lock(mu_);
    before = std::exchange(problem_, problem);
  }
  if (before.empty() == problem.empty()) return;
  options_.report(problem.empty() ? "connected to the server at " + options_.endpoint.address
                                  : problem + " (training goes on, and probe keeps trying)");
}

void Sender::Run() {
  // Where cores are short, training goes first. It still waits for this thread at a full queue.
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + kNiceness);
  absl::Duration pause = kFirstRetry;
  do {
    const uint64_t before = queue_.acknowledged();
    absl::Status status;
    try {
      status = Connect();
    } catch (const std::exception& error) {
      status = absl::InternalError(error.what());
    }
    if (stopping_.HasBeenNotified()) return;
    SetProblem(status.ok() ? "the server ended the stream" : std::string(status.message()));
    pause = queue_.acknowledged() > before ? kFirstRetry : std::min(2 * pause, kLongestRetry);
  } while (!stopping_.WaitForNotificationWithTimeout(pause));
}

absl::Status Sender::Connect() {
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
  if (stream->Read(&welcome)) {
    SetProblem("");
    if (welcome.durable_position() < queue_.acknowledged()) {
      options_.on_missing_chunks();
      options_.report("the server no longer has this rank's earlier calls");
    }
    const auto take = [this](const v1::UploadResponse& response) {
      if (response.forget_chunks()) options_.on_missing_chunks();
      options_.on_response(response);
      queue_.Acknowledge(response.durable_position());
    };
    take(welcome);
    absl::Notification broken;
    const std::jthread reader([&] {
      for (v1::UploadResponse ack; stream->Read(&ack);) take(ack);
      broken.Notify();
    });
    try {
      Pump(*stream, welcome.durable_position(), broken);
    } catch (...) {
      context.TryCancel();
      throw;
    }
  }
  return options_.endpoint.Explain(stream->Finish());
}

// The server would refuse a chunk that was written while it was copied. Under its true digest it is
// harmless, and its call is skipped for want of data.
void Sender::MendDigest(const SendQueue::Entry& entry, v1::Chunk& chunk) const {
  const Digest digest = DigestOf(entry.bytes.get(), entry.size);
  if (digest == entry.digest) return;
  chunk.set_digest(View(digest));
  options_.on_missing_chunks();
}

void Sender::Pump(Stream& stream, uint64_t position, const absl::Notification& broken) {
  const int64_t acknowledge_every = std::min(kBytesBetweenAcknowledgements, queue_.max_bytes() / 4);
  int64_t unacknowledged = 0;
  Dictionary::Cursor cursor;
  absl::Time asked = absl::Now(), counted = asked;
  while (!broken.HasBeenNotified()) {
    const SendQueue::Batch taken = queue_.Read(position, kBatchBytes, kBatchDelay);
    const bool due = absl::Now() - asked > kHeartbeat;
    if (taken.entries.empty() && unacknowledged == 0 && !due) continue;
    google::protobuf::Arena arena;
    auto& request = *google::protobuf::Arena::Create<v1::UploadRequest>(&arena);
    v1::Batch& batch = *request.mutable_batch();
    while (!dictionary_.Export(cursor, *batch.mutable_dictionary())) {
      if (!stream.Write(request)) return;
      batch.Clear();
    }
    for (const SendQueue::Entry& entry : taken.entries) {
      v1::Entry& encoded = *batch.add_entries();
      Encode(entry, encoded);
      if (encoded.has_chunk()) MendDigest(entry, *encoded.mutable_chunk());
      unacknowledged += entry.size;
      position = entry.position;
    }
    batch.set_acknowledge(taken.last || due || unacknowledged >= acknowledge_every);
    if (batch.acknowledge()) unacknowledged = 0, asked = absl::Now();
    if (!stream.Write(request)) return;
    if (absl::Now() - counted > kHeartbeat) {
      counted = absl::Now();
      grpc_seconds_ = std::max(grpc_seconds_, GrpcSeconds());  // Its threads come and go.
    }
    cpu_seconds_ = ThreadSeconds() + grpc_seconds_;
  }
}

}  // namespace probe
