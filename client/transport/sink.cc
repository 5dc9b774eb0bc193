#include "client/transport/sink.h"

#include <sys/resource.h>
#include <unistd.h>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "client/transport/flat_call.h"
#include "common/base/text.h"
#include "common/record/record.h"

namespace probe {
namespace {

using Kind = SendQueue::Entry::Kind;

// A tenth of a contested core. With less, a full queue would stall a job on a saturated host.
constexpr int kNiceness = 10;

std::string RecordsText(uint64_t records) {
  return records == 0 ? "" : absl::StrCat(" (with ", Counted(records, "other record"), ")");
}

void Encode(const probe_coverage& from, v1::Coverage& out) {
  out.set_budget(from.budget);
  out.set_overhead(from.overhead);
  out.set_steps(from.steps);
  out.set_watched_steps(from.watched_steps);
  out.set_calls(from.calls);
  out.set_sent_calls(from.sent_calls);
  out.set_combinations(from.combinations);
  out.set_sent_combinations(from.sent_combinations);
  out.set_sent_steps(from.sent_steps);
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
    case Kind::kShortfall:
      *out.mutable_shortfall() = *reinterpret_cast<const v1::Shortfall*>(entry.bytes.get());
      return;
    case Kind::kOpenStep:
    case Kind::kWriteFiles:
      return;
    case Kind::kGoodbye:
      return out.set_goodbye(true);
  }
}

void Encode(const SendQueue::Batch& entries, const std::function<void()>& on_missing_chunks,
            v1::Batch& out) {
  if (entries.entries.empty()) return;
  out.set_earlier_calls(entries.entries.front().earlier.calls);
  out.set_earlier_records(entries.entries.front().earlier.records);
  for (const SendQueue::Entry& entry : entries.entries) {
    v1::Entry& encoded = *out.add_entries();
    Encode(entry, encoded);
    if (!encoded.has_chunk()) continue;
    // The server would refuse a chunk that was written while it was copied. Under its true digest
    // it is harmless, and its call is skipped for want of data.
    const Digest digest = DigestOf(entry.bytes.get(), entry.size);
    if (digest == entry.digest) continue;
    encoded.mutable_chunk()->set_digest(View(digest));
    on_missing_chunks();
  }
}

std::string CallsText(const SendQueue::Count& count, std::string_view what) {
  return absl::StrCat(Counted(count.calls, "call"), " ", what, RecordsText(count.records));
}

std::string LossText(const SendQueue::Count& lost, const std::string& why) {
  if (lost.both() == 0) return "";
  return absl::StrCat("; ", WithCommas(lost.calls), " LOST", RecordsText(lost.records),
                      why.empty() ? "" : ": ", why);
}

void YieldToTraining() {
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, getpid()) + kNiceness);
}

double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

}  // namespace probe
