#include "server/shard/calls.h"

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

constexpr size_t kPageBytes = 1 << 20;
constexpr size_t kMaxPageBytes = 8 << 20;

// Adds the frames of a stack that are not among `sent`, callers first. Returns their bytes.
absl::StatusOr<size_t> AddFrames(const StoreReader& reader, const AttemptKey& key, uint32_t frame,
                                 absl::flat_hash_set<uint32_t>& sent, v1::ReadCallsResponse& page) {
  const int known = page.frames_size();
  size_t bytes = 0;
  while (frame != 0 && sent.insert(frame).second) {
    v1::Frame& added = *page.add_frames();
    ABSL_ASSIGN_OR_RETURN(added, reader.Frame(key, frame));
    bytes += added.ByteSizeLong();
    frame = added.caller();
  }
  std::reverse(page.mutable_frames()->pointer_begin() + known,
               page.mutable_frames()->pointer_end());
  return bytes;
}

}  // namespace

absl::Status ReadCallPages(const StoreReader& reader, uint32_t run,
                           const v1::ReadCallsRequest& request,
                           absl::FunctionRef<bool(const v1::ReadCallsResponse&)> take) {
  const AttemptKey key{run, request.rank(), request.attempt()};
  const absl::Status found = reader.Attempt(key).status();
  if (absl::IsNotFound(found)) {
    return absl::NotFoundError(
        absl::StrCat("the run has no attempt ", key.attempt, " of rank ", key.rank));
  }
  ABSL_RETURN_IF_ERROR(found);
  const absl::flat_hash_set<uint64_t> steps(request.steps().begin(), request.steps().end());
  absl::flat_hash_set<uint32_t> sent;
  std::string next = keys::Call(keys::Table::kCall, {key, request.first_sequence()});
  const uint64_t last = request.last_sequence() == 0 ? UINT64_MAX : request.last_sequence();
  const bool one_page = request.page_bytes() != 0;
  size_t limit = one_page ? std::min<size_t>(request.page_bytes(), kPageBytes) : kPageBytes;
  // A scan for each page, so that a slow reader does not pin the store's files.
  for (size_t bytes = limit; bytes >= limit;) {
    bytes = 0;
    v1::ReadCallsResponse page;
    v1::Call call;
    const auto visit = [&](std::string_view at, std::string_view value) -> absl::StatusOr<bool> {
      if (keys::ParseCall(at).sequence > last) return false;
      ABSL_RETURN_IF_ERROR(ParseStored(value, call));
      if (!steps.empty() && !steps.contains(call.step())) return true;
      ABSL_RETURN_IF_ERROR(reader.Resolve(key, call));
      ABSL_ASSIGN_OR_RETURN(const size_t frames, AddFrames(reader, key, call.frame(), sent, page));
      // A reader that asks for one page at a time gets the first call's whole stack with each. So
      // a deep stack makes the page longer, or else it would be sent again for every few calls.
      if (one_page && page.calls().empty()) {
        limit = std::max(limit, std::min(frames, kMaxPageBytes));
      } else {
        bytes += frames;
      }
      bytes += call.ByteSizeLong();
      page.add_calls()->Swap(&call);
      next = std::string(at) + '\0';
      return bytes < limit;
    };
    ABSL_RETURN_IF_ERROR(reader.database().Scan(keys::Calls(key), std::string(next), visit));
    if (!page.calls().empty() && !take(page)) return absl::CancelledError("the reader has gone");
    if (one_page) break;
  }
  return absl::OkStatus();
}

}  // namespace probe
