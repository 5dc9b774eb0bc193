#include "server/ingest/upload_stream.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/net/channel.h"
#include "server/log.h"

namespace probe {
namespace {

// Reading ahead lets one fast client send while its last message is stored, and through the
// syncs of an acknowledgement. Many clients keep the store busy without it.
constexpr int64_t kAheadBytes = 16 << 20;
constexpr int64_t kAllAheadBytes = 32 << 20;
constexpr int kHelloSeconds = 20;

// Even an empty message takes room.
int64_t Weight(const grpc::ByteBuffer& message) {
  return std::max<int64_t>(message.Length(), 16 << 10);
}

}  // namespace

void UploadStream::Start(const absl::Status& admission) {
  absl::MutexLock lock(mu_);
  self_ = shared_from_this();
  if (++shared_.streams > shared_.limits.streams) {
    ending_ = absl::ResourceExhaustedError(absl::StrCat(
        "the server is taking as many uploads as its --max-uploads, ", shared_.limits.streams));
  }
  if (!admission.ok()) ending_ = admission;
  Advance();
}

void UploadStream::Advance() {
  const bool room =
      held_bytes_ == 0 || (held_bytes_ < kAheadBytes && shared_.held_bytes < kAllAheadBytes);
  if (room && !reading_ && !read_all_ && !ending_) {
    reading_ = true;
    StartRead(&incoming_);
  }
  if (in_line_ || writing_ || (inbox_.empty() && !read_all_ && !ending_)) return;
  in_line_ = true;
  shared_.turns.Add([self = self_] { self->TakeTurn(); });
}

void UploadStream::Charge(int64_t bytes) {
  held_bytes_ += bytes;
  shared_.held_bytes += bytes;
}

void UploadStream::OnReadDone(bool ok) {
  absl::MutexLock lock(mu_);
  reading_ = false;
  read_all_ = !ok;
  if (ok && !ending_) {
    if (shared_.held_bytes + Weight(incoming_) > shared_.limits.mib << 20) {
      ending_ = absl::ResourceExhaustedError(absl::StrCat(
          "more is waiting to be stored than the server's --upload-mib, ", shared_.limits.mib));
    } else {
      Charge(Weight(incoming_));
      inbox_.emplace_back().Swap(&incoming_);
      greeted_ = true;
    }
  }
  incoming_.Clear();
  Advance();
}

void UploadStream::OnWriteDone(bool) {  // If the client has gone, the next read says so.
  absl::MutexLock lock(mu_);
  writing_ = false;
  reply_.Clear();
  last_progress_ = absl::Now();
  Advance();
}

void UploadStream::OnDone() {
  std::shared_ptr<UploadStream> last;  // Let go after the lock.
  absl::MutexLock lock(mu_);
  last = std::move(self_);
}

void UploadStream::EndIfStalled() {
  absl::MutexLock lock(mu_);
  const int patience = std::min(shared_.limits.stall_seconds, greeted_ ? INT_MAX : kHelloSeconds);
  if (in_line_ || absl::Now() - last_progress_ < absl::Seconds(patience)) return;
  ending_ = absl::DeadlineExceededError(absl::StrCat(writing_   ? "no acknowledgement was read"
                                                     : greeted_ ? "no message came"
                                                                : "no hello came",
                                                     " in ", patience, " s"));
  if (writing_) context_.TryCancel();  // The reason would wait behind the acknowledgement.
  Advance();
}

void UploadStream::TakeTurn() {
  std::optional<grpc::ByteBuffer> message;
  std::optional<absl::Status> ending;
  {
    absl::MutexLock lock(mu_);
    // What came before the server ran out of room is still stored, so that every try gains ground.
    if (inbox_.empty()) {
      ending = ending_;
    } else {
      message.emplace().Swap(&inbox_.front());
      inbox_.pop_front();
    }
  }
  if (ending) return End(*ending);
  const bool last = !message;
  const int64_t weight = last ? 0 : Weight(*message);
  const auto take = [this](Received received) { return Take(std::move(received)); };
  const absl::Status status = last ? Acknowledge() : shared_.decoder.Decode(*message, take);
  if (!status.ok()) return End(status);
  message.reset();

  absl::MutexLock lock(mu_);
  Charge(-weight);
  if (last) ending_ = absl::OkStatus();
  last_progress_ = absl::Now();
  in_line_ = false;
  writing_ = reply_.Valid();
  if (writing_) StartWrite(&reply_);
  Advance();
}

void UploadStream::End(const absl::Status& status) {
  if (!status.ok() && !shared_.destination.presence.dismissed()) {
    LogSparingly(Level::kWarning, "upload_refused",
                 absl::StrCat("refused an upload: ", status.message()),
                 {{"peer", context_.peer()}});
  }
  upload_.reset();
  {
    absl::MutexLock lock(mu_);
    ending_ = status;
    inbox_.clear();
    Charge(-held_bytes_);
  }
  --shared_.streams;
  Finish(ToGrpc(status));
}

absl::Status UploadStream::Take(Received received) {
  const v1::UploadRequest& request = *received.request;
  if (upload_ == nullptr) {
    if (!request.has_hello()) return absl::InvalidArgumentError("a stream must begin with a hello");
    ABSL_RETURN_IF_ERROR(CheckProtocolVersion(request.hello()));
    ABSL_ASSIGN_OR_RETURN(upload_, Upload::Open(shared_.destination, request.hello(), verdicts_));
    return Acknowledge();
  }
  const bool asked = request.batch().acknowledge();
  ABSL_RETURN_IF_ERROR(upload_->Take(std::move(received)));
  return asked ? Acknowledge() : absl::OkStatus();
}

absl::Status UploadStream::Acknowledge() {
  if (upload_ == nullptr) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const v1::UploadResponse response, upload_->Acknowledge());
  const grpc::Slice bytes(response.SerializeAsString());
  grpc::ByteBuffer(&bytes, 1).Swap(&reply_);
  return absl::OkStatus();
}

}  // namespace probe
