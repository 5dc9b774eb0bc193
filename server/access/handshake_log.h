// Connections that fail before the gate sees them.
#pragma once

namespace probe {

// Logs each kind of failed TLS handshake, such as a plaintext client's. gRPC tells of them only in
// its own log, which this takes over for the whole process unless GRPC_VERBOSITY is set. Call it
// once, after the last PrepareGrpc.
void LogFailedHandshakes();

}  // namespace probe
