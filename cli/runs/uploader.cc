#include "cli/runs/uploader.h"

#include "absl/status/status_macros.h"
#include "cli/runs/placement.h"
#include "common/base/text.h"
#include "common/record/content.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr size_t kBatchBytes = 2 << 20;
// The most that a server takes.
constexpr size_t kLongestName = 16 << 10;

}  // namespace

absl::StatusOr<std::unique_ptr<Uploader>> Uploader::Open(const Connection& server, v1::Hello hello,
                                                         Earlier earlier, bool with_verdicts) {
  ABSL_ASSIGN_OR_RETURN(Connection chosen, ServerFor(server, hello));
  std::unique_ptr<Uploader> self(new Uploader(std::move(chosen)));
  const auto stub = v1::IngestService::NewStub(self->server_.channel());
  self->stream_ = with_verdicts ? stub->Import(&self->context_) : stub->Upload(&self->context_);
  v1::UploadRequest request;
  *request.mutable_hello() = std::move(hello);
  request.mutable_hello()->set_protocol_version(kProtocolVersion);
  v1::UploadResponse& response = self->response_;
  if (!self->stream_->Write(request) || !self->stream_->Read(&response)) return self->Broken();
  if (earlier == Earlier::kFollowed) self->counter_ = response.durable_position();
  return self;
}

Uploader::~Uploader() {
  context_.TryCancel();
  Broken().IgnoreError();
}

absl::Status Uploader::Broken() {
  if (!status_.ok()) return status_;
  for (v1::UploadResponse unread; stream_->Read(&unread);) {
  }
  status_ = server_.endpoint().Explain(stream_->Finish());
  status_.Update(absl::UnavailableError("the server has ended the upload"));
  return status_;
}

v1::Entry& Uploader::NewEntry() {
  v1::Entry& entry = *request_.mutable_batch()->add_entries();
  last_position_ = ++counter_;
  entry.set_position(last_position_);
  return entry;
}

void Uploader::Intern(v1::Name& name) {
  const auto [known, fresh] = names_.try_emplace(name.text(), counter_ + 1);
  if (fresh) {
    v1::Name& definition = *request_.mutable_batch()->mutable_dictionary()->add_names();
    definition.set_id(++counter_);
    definition.set_text(ValidUtf8(std::string_view(name.text()).substr(0, kLongestName)));
    gathered_bytes_ += definition.text().size();
  }
  name.Clear();
  name.set_id(known->second);
}

absl::StatusOr<v1::Content> Uploader::AddBytes(std::string_view bytes) {
  v1::Content content = SplitContent(bytes, [this](v1::Chunk chunk) {
    AddChunk(std::move(chunk)).IgnoreError();  // It stays in `status_`.
  });
  ABSL_RETURN_IF_ERROR(status_);
  return content;
}

absl::Status Uploader::AddChunk(v1::Chunk chunk) {
  Digest digest{};
  chunk.digest().copy(digest.data(), digest.size());
  if (!status_.ok() || !chunks_.insert(digest).second) return status_;
  gathered_bytes_ += chunk.data().size();
  *NewEntry().mutable_chunk() = std::move(chunk);
  return SendIfFull();
}

uint32_t Uploader::AddStack(const std::vector<v1::Frame>& stack) {
  uint32_t caller = 0;
  for (auto outer = stack.rbegin(); outer != stack.rend(); ++outer) {
    v1::Frame frame = *outer;
    ForEachName(frame, [this](v1::Name& name) { Intern(name); });
    frame.set_caller(caller);
    const auto [known, fresh] = frames_.try_emplace(frame.SerializeAsString(), counter_ + 1);
    caller = known->second;
    if (!fresh) continue;
    frame.set_id(++counter_);
    *request_.mutable_batch()->mutable_dictionary()->add_frames() = std::move(frame);
  }
  return caller;
}

absl::Status Uploader::AddCalls(std::vector<v1::Call> calls) {
  for (v1::Call& call : calls) {
    ForEachName(call, [this](v1::Name& name) { Intern(name); });
    gathered_bytes_ += call.ByteSizeLong();
    *NewEntry().mutable_call() = std::move(call);
  }
  return SendIfFull();
}

void Uploader::AddGap(const v1::Gap& gap) { *NewEntry().mutable_gap() = gap; }

absl::Status Uploader::Forward(v1::UploadRequest& batch) {
  // Acknowledgements that nobody reads would in time stop the stream.
  if (batch.has_batch()) batch.mutable_batch()->set_acknowledge(false);
  if (!batch.batch().entries().empty())
    last_position_ = batch.batch().entries().rbegin()->position();
  return status_.ok() && stream_->Write(batch) ? absl::OkStatus() : Broken();
}

absl::Status Uploader::SendIfFull() { return gathered_bytes_ < kBatchBytes ? status_ : Send(); }

absl::Status Uploader::Send() {
  if (!status_.ok() || !request_.has_batch()) return status_;
  if (!stream_->Write(request_)) return Broken();
  request_.Clear();
  gathered_bytes_ = 0;
  return absl::OkStatus();
}

absl::Status Uploader::Sync() {
  request_.mutable_batch()->set_acknowledge(true);
  ABSL_RETURN_IF_ERROR(Send());
  do {
    if (!stream_->Read(&response_)) return Broken();
  } while (response_.durable_position() < last_position_);
  return absl::OkStatus();
}

absl::Status Uploader::Finish() {
  NewEntry().set_goodbye(true);
  ABSL_RETURN_IF_ERROR(Sync());
  Close();
  return absl::OkStatus();
}

void Uploader::Close() {
  if (status_.ok()) stream_->WritesDone();
  Broken().IgnoreError();
}

}  // namespace probe
