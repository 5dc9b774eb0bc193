#include "server/ingest/decoder.h"

#include <mutex>

#include "absl/strings/str_cat.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace probe {
namespace {

constexpr uint64_t kUsualBytes = 32 << 20;
constexpr uint64_t kMostBytes = 512 << 20;
// Between two looks at the memory.
constexpr int kStepBytes = 64 << 10;

class MeteredReader final : public grpc::ProtoBufferReader {
 public:
  MeteredReader(grpc::ByteBuffer& bytes, const google::protobuf::Arena& arena, absl::Mutex& large)
      : ProtoBufferReader(&bytes), arena_(arena), large_(large, std::defer_lock) {}

  bool too_large() const { return arena_.SpaceAllocated() > kMostBytes; }

  bool Next(const void** data, int* size) override {
    if (arena_.SpaceAllocated() > kUsualBytes && !large_.owns_lock()) large_.lock();
    if (too_large() || !ProtoBufferReader::Next(data, size)) return false;
    held_back_ = std::max(0, *size - kStepBytes);
    if (held_back_ > 0) ProtoBufferReader::BackUp(held_back_);
    *size -= held_back_;
    return true;
  }

  void BackUp(int count) override { ProtoBufferReader::BackUp(held_back_ + count); }

 private:
  const google::protobuf::Arena& arena_;
  std::unique_lock<absl::Mutex> large_;
  int held_back_ = 0;  // Of the slice that Next gave last.
};

}  // namespace

absl::Status Decoder::Decode(grpc::ByteBuffer& bytes,
                             absl::FunctionRef<absl::Status(Received)> use) {
  Received received;
  MeteredReader reader(bytes, *received.arena, large_);
  const bool parsed = received.request->ParseFromZeroCopyStream(&reader);
  if (reader.too_large()) {
    return absl::InvalidArgumentError(absl::StrCat("a message that takes over ", kMostBytes >> 20,
                                                   " MiB once parsed; send smaller batches"));
  }
  if (!parsed || !reader.status().ok()) {
    return absl::InvalidArgumentError(
        "a message that is no UploadRequest, is nested too deep, or has text that is not UTF-8");
  }
  return use(std::move(received));
}

}  // namespace probe
