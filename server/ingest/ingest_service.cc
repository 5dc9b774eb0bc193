#include "server/ingest/ingest_service.h"

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/channel.h"
#include "common/content.h"
#include "common/record.h"
#include "server/log.h"

namespace probe {
namespace {

constexpr size_t kMaxNameBytes = 16 << 10;

absl::Status Validate(const v1::Hello& hello) {
  if (hello.protocol_version() < kOldestProtocolVersion ||
      hello.protocol_version() > kProtocolVersion) {
    return absl::FailedPreconditionError(absl::StrCat("the client speaks protocol version ",
                                                      hello.protocol_version(), " and the server ",
                                                      kProtocolVersion));
  }
  if (hello.token().size() != 16) return absl::InvalidArgumentError("a token must have 16 bytes");
  if (hello.environment().ByteSizeLong() > kMaxNameBytes) {
    return absl::InvalidArgumentError("the environment's description is too long");
  }
  return ValidateRunName(hello.run());
}

absl::Status Validate(const v1::Chunk& chunk, std::string& scratch) {
  const absl::Cord& data = chunk.data();
  if (data.empty() || data.size() > kChunkBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a chunk of ", data.size(), " bytes"));
  }
  absl::CopyCordToString(data, &scratch);
  if (View(DigestOf(scratch)) != chunk.digest()) {
    return absl::InvalidArgumentError("a chunk does not match its digest");
  }
  return absl::OkStatus();
}

absl::Status Validate(const v1::Batch& batch) {
  for (const v1::Name& name : batch.dictionary().names()) {
    if (name.id() == 0 || name.text().size() > kMaxNameBytes) {
      return absl::InvalidArgumentError("a name has no id, or is too long");
    }
  }
  for (const v1::Frame& frame : batch.dictionary().frames()) {
    if (frame.caller() >= frame.id()) {
      return absl::InvalidArgumentError("a frame's id must be greater than its caller's");
    }
  }
  uint64_t position = 0;
  std::string scratch;
  for (const v1::Entry& entry : batch.entries()) {
    if (entry.position() <= std::exchange(position, entry.position())) {
      return absl::InvalidArgumentError("positions must rise, from 1");
    }
    if (entry.item_case() == v1::Entry::ITEM_NOT_SET) {
      return absl::InvalidArgumentError("an entry holds nothing that this server knows");
    }
    if (entry.has_chunk()) ABSL_RETURN_IF_ERROR(Validate(entry.chunk(), scratch));
    if (entry.has_call()) ABSL_RETURN_IF_ERROR(ValidateCall(entry.call()));
  }
  return absl::OkStatus();
}

}  // namespace

grpc::Status IngestService::Upload(grpc::ServerContext* context, Stream* stream) {
  const absl::Status status = Serve(*stream);
  if (!status.ok()) Log("refused an upload from ", context->peer(), ": ", status.message());
  return ToGrpc(status);
}

absl::Status IngestService::Serve(Stream& stream) {
  v1::UploadRequest first;
  if (!stream.Read(&first)) return absl::OkStatus();
  if (!first.has_hello()) return absl::InvalidArgumentError("a stream must begin with a hello");
  const v1::Hello& hello = first.hello();
  ABSL_RETURN_IF_ERROR(Validate(hello));
  ABSL_ASSIGN_OR_RETURN(const AttemptKey key, writer_.OpenAttempt(hello));
  Log("run \"", hello.run(), "\": rank ", key.rank, " (attempt ", key.attempt, ") connected from ",
      hello.environment().host());
  presence_.Join(key);
  const absl::Cleanup leave = [&] { presence_.Leave(key); };
  Intake intake(writer_, key);
  absl::Status status = TakeBatches(key, intake, stream);
  // The batches before a malformed one are kept.
  status.Update(intake.Store());
  on_calls_();
  return status;
}

absl::Status IngestService::TakeBatches(const AttemptKey& key, Intake& intake, Stream& stream) {
  Told told;
  ABSL_RETURN_IF_ERROR(Acknowledge(key, told, stream));
  for (bool open = true; open;) {
    Received received;
    open = stream.Read(received.request);
    if (open && !received.request->has_batch()) {
      return absl::InvalidArgumentError("only batches may follow a hello");
    }
    const v1::Batch& batch = received.request->batch();
    const bool acknowledge = !open || batch.acknowledge();
    if (open && (!batch.entries().empty() || batch.dictionary().ByteSizeLong() > 0)) {
      ABSL_RETURN_IF_ERROR(Validate(batch));
      told.position.reset();
      ABSL_RETURN_IF_ERROR(intake.Take(std::move(received)));
    }
    if (acknowledge) ABSL_RETURN_IF_ERROR(intake.Store());
    if (!told.position) on_calls_();
    if (acknowledge) ABSL_RETURN_IF_ERROR(Acknowledge(key, told, stream));
  }
  return absl::OkStatus();
}

absl::Status IngestService::Acknowledge(const AttemptKey& key, Told& told, Stream& stream) {
  // Read before the sync, which then covers all that the record counts.
  ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, reader_.Attempt(key));
  if (!told.position) {
    ABSL_RETURN_IF_ERROR(writer_.Sync());
    told.position = record.position();
  }
  v1::UploadResponse response;
  response.set_durable_position(*told.position);
  response.set_attempt(key.attempt);
  if (record.order().serial() > told.order) {
    told.order = record.order().serial();
    *response.mutable_control() = record.order();
  }
  ABSL_ASSIGN_OR_RETURN(const std::set<std::string> failed, writer_.FailedOps(key.run));
  for (const std::string& op : failed) {
    if (told.failed_ops.insert(op).second) response.add_failed_ops(op);
  }
  stream.Write(response);  // If the client has gone, the next read says so.
  return absl::OkStatus();
}

}  // namespace probe
