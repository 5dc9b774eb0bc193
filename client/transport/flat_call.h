// A probe_call in one piece of memory. Training threads only copy; the sender makes the protobuf.
#pragma once

#include <cstdint>

#include "client/transport/probe_transport.h"
#include "probe/v1/record.pb.h"

namespace probe {

int64_t FlatSize(const probe_call& call);

// `out` is 8-byte aligned and has FlatSize(call) bytes.
void Flatten(const probe_call& call, char* out);

void EncodeFlatCall(const char* flat, v1::Call& out);

}  // namespace probe
