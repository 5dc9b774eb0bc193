// A probe_call in one piece of memory. Training threads only copy; the sender makes the protobuf.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "client/transport/probe_transport.h"
#include "common/base/digest.h"
#include "probe/v1/record.pb.h"

namespace probe {

int64_t FlatSize(const probe_call& call);

// `out` is 8-byte aligned and has FlatSize(call) bytes.
void Flatten(const probe_call& call, char* out);

// Whether `test` holds for each chunk that the call names.
bool AllDigests(const char* flat, absl::FunctionRef<bool(const Digest&)> test);

void EncodeFlatCall(const char* flat, v1::Call& out);
void EncodeStatistics(const probe_statistics& from, v1::Statistics& out);

}  // namespace probe
