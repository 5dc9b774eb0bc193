// A stream file, of which spools, shared folders and exported runs are made.

#include <cstring>

#include "common/base/digest.h"
#include "common/record/stream_file.h"
#include "server/ingest/checks.h"
#include "tests/fuzz/support.h"

namespace probe {
namespace {

// Returns how many messages it gives, and sets `whole` if the end mark follows them.
size_t ReadAll(std::string_view bytes, bool& whole) {
  absl::StatusOr<StreamReader> reader = StreamReader::FromBytes(bytes);
  whole = false;
  if (!reader.ok()) {
    Require(IsDamage(reader.status()) || absl::IsFailedPrecondition(reader.status()));
    return 0;
  }
  v1::UploadRequest message;
  for (size_t count = 0;; ++count) {
    const absl::StatusOr<bool> more = reader->Next(message);
    Require(more.ok() || IsDamage(more.status()));
    whole = more.ok();
    if (!more.value_or(false)) return count;
    ValidateHello(message.hello(), Verdicts::kTaken).IgnoreError();
    ValidateBatch(message.batch(), Verdicts::kTaken).IgnoreError();
  }
}

// With each frame's digest made right, so that a changed message gets past it.
std::string Resealed(std::string bytes) {
  uint32_t size = 0;
  constexpr size_t kHead = sizeof size + sizeof(Digest);
  for (size_t at = bytes.find('\n') + 1; at + kHead <= bytes.size(); at += kHead + size) {
    std::memcpy(&size, &bytes[at], sizeof size);
    std::ranges::copy(DigestOf(std::string_view(bytes).substr(at + kHead, size)),
                      &bytes[at + sizeof size]);
  }
  return bytes;
}

}  // namespace

void Fuzz(std::string_view input) {
  bool whole = false;
  ReadAll(input, whole);
  const std::string sealed = Resealed(std::string(input));
  const size_t count = ReadAll(sealed, whole);
  // A torn file gives no more than the whole one, and passes for whole only if it gives as much.
  const size_t torn = ReadAll(std::string_view(sealed).substr(0, sealed.size() * 2 / 3), whole);
  Require(whole ? torn == count : torn <= count);
}

}  // namespace probe
