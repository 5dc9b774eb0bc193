// Reads an attempt's records and tensors back, singly or in bulk.
#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/record/record.h"
#include "server/shard/handlers.h"
#include "server/shard/summary.h"
#include "server/store/chunk_file.h"

namespace probe::shard {
namespace {

constexpr size_t kPageBytes = 1 << 20;
constexpr size_t kMostStackBytes = 8 << 20;
constexpr int kStepsInPage = 20'000;

// The store wrote the call's fields in order, and only numbers come before the step.
uint64_t StepOf(std::string_view call) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(call.data()),
                                            static_cast<int>(call.size()));
  constexpr uint32_t kStepTag = v1::Call::kStepFieldNumber << 3;
  uint64_t value = 0;
  for (uint32_t tag = in.ReadTag(); tag != 0 && tag <= kStepTag && in.ReadVarint64(&value);
       tag = in.ReadTag()) {
    if (tag == kStepTag) return value;
  }
  return 0;
}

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

absl::StatusOr<v1::GetCallResponse> GetCall(Context& context, const v1::GetCallRequest& request) {
  const StoreReader& reader = context.reader;
  const CallKey key = CallKey::Of(context.run.id(), request.id());
  v1::GetCallResponse response;
  v1::Result& result = *response.mutable_result();
  ABSL_ASSIGN_OR_RETURN(*response.mutable_call(), reader.Call(key));
  ABSL_ASSIGN_OR_RETURN(result, reader.Describe(key.attempt, response.call()));
  if (GetsVerdict(response.call())) {
    ABSL_ASSIGN_OR_RETURN(*result.mutable_verdict(), reader.Verdict(key));
    PlaceFinding(result);
  }
  ABSL_ASSIGN_OR_RETURN(const auto stack, reader.Stack(key.attempt, response.call().frame()));
  ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, reader.Attempt(key.attempt));
  response.mutable_stack()->Add(stack.begin(), stack.end());
  *response.mutable_environment() = record.attempt().environment();
  ABSL_ASSIGN_OR_RETURN(const bool removed,
                        TensorsRemoved(context.database, context.run.id(), response.call()));
  response.set_tensors_removed(removed);
  return response;
}

absl::Status ListSteps(Context& context, const v1::ListStepsRequest& request,
                       Reply<v1::ListStepsResponse> reply) {
  const uint32_t run = context.run.id();
  const v1::Filter& filter = request.filter();
  ABSL_ASSIGN_OR_RETURN(const std::vector<stored::Attempt> attempts, context.reader.Attempts(run));
  for (const stored::Attempt& record : attempts) {
    const AttemptKey key{run, record.attempt().rank(), record.attempt().attempt()};
    if (!Chosen(filter.ranks(), key.rank) || !Chosen(filter.attempts(), key.attempt)) continue;
    std::map<uint64_t, v1::ListStepsResponse::Step> steps;
    ABSL_RETURN_IF_ERROR(context.database.Scan(
        keys::Calls(key), "", [&](std::string_view at, std::string_view value) {
          v1::ListStepsResponse::Step& step = steps[StepOf(value)];
          step.set_last_sequence(keys::ParseCall(at).sequence);
          if (step.records() == 0) step.set_first_sequence(step.last_sequence());
          step.set_records(step.records() + 1);
          return true;
        }));
    auto next = steps.begin();
    do {
      v1::ListStepsResponse page;
      *page.mutable_attempt() = DescribeAttempt(record, run, context.presence);
      for (; next != steps.end() && page.steps_size() < kStepsInPage; ++next) {
        next->second.set_step(next->first);
        if (Chosen(filter.steps(), next->first)) *page.add_steps() = next->second;
      }
      ABSL_RETURN_IF_ERROR(Send(reply, page));
    } while (next != steps.end());
  }
  return absl::OkStatus();
}

absl::Status ReadCalls(Context& context, const v1::ReadCallsRequest& request,
                       Reply<v1::ReadCallsResponse> reply) {
  const StoreReader& reader = context.reader;
  const AttemptKey key{context.run.id(), request.rank(), request.attempt()};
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
        limit = std::max(limit, std::min(frames, kMostStackBytes));
      } else {
        bytes += frames;
      }
      bytes += call.ByteSizeLong();
      page.add_calls()->Swap(&call);
      next = std::string(at) + '\0';
      return bytes < limit;
    };
    ABSL_RETURN_IF_ERROR(reader.database().Scan(keys::Calls(key), std::string(next), visit));
    if (!page.calls().empty()) ABSL_RETURN_IF_ERROR(Send(reply, page));
    if (one_page) break;
  }
  return absl::OkStatus();
}

absl::Status ReadChunks(Context& context, const v1::ReadChunksRequest& request,
                        Reply<v1::ReadChunksResponse> reply) {
  return context.reader.ReadChunks(context.run.id(), request.digests(), [&](auto& chunks) {
    v1::ReadChunksResponse response;
    response.mutable_chunks()->Swap(&chunks);
    return reply(response);
  });
}

}  // namespace probe::shard
