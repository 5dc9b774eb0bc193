#include "server/ingest/checks.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/record/content.h"
#include "common/record/limits.h"
#include "common/record/monitoring.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr size_t kMaxNameBytes = 16 << 10;
constexpr size_t kMaxShortfallBytes = 64 << 10;
constexpr int kMaxDefinitions = 1 << 20;

absl::Status OnlyImport() {
  return absl::PermissionDeniedError("an upload may not bring verdicts or a policy");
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

}  // namespace

absl::Status CheckProtocolVersion(const v1::Hello& hello) {
  if (hello.protocol_version() == kProtocolVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(
      ProtocolMismatch(hello.protocol_version(), kProtocolVersion));
}

absl::Status ValidateHello(const v1::Hello& hello, Verdicts verdicts) {
  if (hello.token().size() != 16) return absl::InvalidArgumentError("a token must have 16 bytes");
  if (hello.environment().ByteSizeLong() > kMaxNameBytes) {
    return OverLimit(hello.environment().ByteSizeLong(), "bytes of environment", kMaxNameBytes);
  }
  if (hello.spool_folder().size() > kMaxNameBytes) {
    return OverLimit(hello.spool_folder().size(), "bytes in a spool's path", kMaxNameBytes);
  }
  if (hello.has_policy() && verdicts == Verdicts::kRefused) return OnlyImport();
  return ValidateRunName(hello.run());
}

absl::Status ValidateBatch(const v1::Batch& batch, Verdicts verdicts) {
  if (const int count = batch.dictionary().names_size() + batch.dictionary().frames_size();
      count > kMaxDefinitions) {
    return OverLimit(count, "names and frames in one batch", kMaxDefinitions);
  }
  for (const v1::Name& name : batch.dictionary().names()) {
    if (name.id() == 0) return absl::InvalidArgumentError("a name has no id");
    if (name.text().size() > kMaxNameBytes) {
      return OverLimit(name.text().size(), "bytes in a name", kMaxNameBytes);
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
    if (entry.has_shortfall() && entry.shortfall().ByteSizeLong() > kMaxShortfallBytes) {
      return OverLimit(entry.shortfall().ByteSizeLong(), "bytes of shortfall", kMaxShortfallBytes);
    }
    if (!entry.has_verdict()) continue;
    if (verdicts == Verdicts::kRefused) return OnlyImport();
    ABSL_RETURN_IF_ERROR(ValidateVerdict(entry.verdict()));
  }
  return absl::OkStatus();
}

absl::Status ValidateChunk(const v1::Chunk& chunk) {
  std::string scratch;
  return Validate(chunk, scratch);
}

absl::Status ValidateVerdict(const v1::Verdict& verdict) {
  const v1::Outcome outcome = verdict.outcome();
  if (outcome == v1::OUTCOME_UNSPECIFIED || outcome == v1::OUTCOME_PENDING ||
      !v1::Outcome_IsValid(outcome)) {
    return absl::InvalidArgumentError("a verdict has no outcome that this server knows");
  }
  return absl::OkStatus();
}

}  // namespace probe
