// What a message of an upload must meet before anything of it is stored.
#pragma once

#include "absl/status/status.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// Whether a stream may bring its own verdicts and policy.
enum class Verdicts { kRefused, kTaken };

// Refuses a live client of another release. A file is exempt, since its format has its own version.
absl::Status CheckProtocolVersion(const v1::Hello& hello);

// An error names the fault, with the code that proto/probe/v1/ingest.proto gives it.
absl::Status ValidateHello(const v1::Hello& hello, Verdicts verdicts);
absl::Status ValidateBatch(const v1::Batch& batch, Verdicts verdicts);
absl::Status ValidateChunk(const v1::Chunk& chunk);
absl::Status ValidateVerdict(const v1::Verdict& verdict);

}  // namespace probe
