#include "client/transport/sink.h"

#include "absl/strings/cord.h"
#include "client/transport/flat_call.h"
#include "common/record.h"

namespace probe {
namespace {

using Kind = SendQueue::Entry::Kind;

void Encode(const probe_coverage& from, v1::Coverage& out) {
  out.set_budget(from.budget);
  out.set_overhead(from.overhead);
  out.set_steps(from.steps);
  out.set_watched_steps(from.watched_steps);
  out.set_calls(from.calls);
  out.set_sent_calls(from.sent_calls);
  out.set_combinations(from.combinations);
  out.set_sent_combinations(from.sent_combinations);
}

}  // namespace

void Encode(const SendQueue::Entry& entry, v1::Entry& out) {
  out.set_position(entry.position);
  switch (entry.kind) {
    case Kind::kChunk:
      out.mutable_chunk()->set_digest(View(entry.digest));
      out.mutable_chunk()->set_data(absl::MakeCordFromExternal(
          {entry.bytes.get(), static_cast<size_t>(entry.size)}, [keep = entry.bytes] {}));
      return;
    case Kind::kCall:
    case Kind::kRecord:
      EncodeFlatCall(entry.bytes.get(), *out.mutable_call());
      // The server would refuse the whole batch, for ever.
      if (ValidateCall(out.call()).ok()) return;
      return Encode({.kind = Kind::kGap,
                     .reason = v1::Gap::REASON_CAPTURE_ERROR,
                     .position = entry.position,
                     .step = out.call().step(),
                     .calls = entry.kind == Kind::kCall,
                     .records = entry.kind == Kind::kRecord},
                    out);
    case Kind::kGap:
      out.mutable_gap()->set_reason(entry.reason);
      out.mutable_gap()->set_step(entry.step);
      out.mutable_gap()->set_calls(entry.calls);
      out.mutable_gap()->set_records(entry.records);
      return;
    case Kind::kCoverage:
      return Encode(*reinterpret_cast<const probe_coverage*>(entry.bytes.get()),
                    *out.mutable_coverage());
    case Kind::kOpenStep:
    case Kind::kWriteFiles:
      return;
    case Kind::kGoodbye:
      return out.set_goodbye(true);
  }
}

}  // namespace probe
