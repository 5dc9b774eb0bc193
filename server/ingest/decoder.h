// Parses uploads' messages in bounded memory. Two bytes on the wire can stand for 200 there.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/ingest/intake.h"

namespace probe {

// Thread-safe.
class Decoder {
 public:
  // Uses up `bytes`, and returns what `use` does with the message. InvalidArgument if it is
  // malformed or grows too large. Of those that grow beyond the usual, one goes at a time.
  absl::Status Decode(grpc::ByteBuffer& bytes, absl::FunctionRef<absl::Status(Received)> use);

 private:
  absl::Mutex large_;
};

}  // namespace probe
