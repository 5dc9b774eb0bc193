#include "cli/commands/check/ledger.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/record/record.h"
#include "common/record/verdict.h"

namespace probe {
namespace {

v1::Call Entry(bool backward, const TaskOutcome& outcome) {
  v1::Call entry;
  entry.set_kind(v1::Call::KIND_FUNCTION);
  entry.set_gradient(backward);
  *entry.mutable_rerun() = backward ? outcome.backward : outcome.forward;
  return entry;
}

// The first format of a check's folder keeps the fields of a Rerun as the entry's results.
v1::Rerun RerunOf(const v1::Call& entry) {
  if (entry.results_size() < 3) return entry.rerun();
  v1::Rerun rerun;
  rerun.set_skipped(entry.results(0).text().text());
  rerun.set_generated(entry.results(1).boolean());
  rerun.set_compared(entry.results(2).integer());
  rerun.set_distributed(entry.results_size() > 3 ? entry.results(3).integer() : 0);
  return rerun;
}

void Count(const v1::Attempt& attempt, const v1::Call& entry, Ledger& ledger) {
  const v1::Rerun rerun = RerunOf(entry);
  ledger.ranks[attempt.rank()].done.insert(TaskKey(entry));
  ledger.compared += rerun.compared();
  ledger.distributed += rerun.distributed();
  const std::string& skipped = rerun.skipped();
  if (skipped.empty()) {
    ++(rerun.generated() ? ledger.run_on_generated_inputs : ledger.run_on_real_inputs);
    return;
  }
  const std::pair<std::string, std::string> why = absl::StrSplit(skipped, absl::MaxSplits(": ", 1));
  v1::Result& result = ledger.not_run.emplace_back();
  result.mutable_id()->set_rank(attempt.rank());
  result.mutable_id()->set_attempt(attempt.attempt());
  result.mutable_id()->set_sequence(entry.sequence());
  result.set_name(ApiName(entry));
  result.set_api(result.name());
  result.set_op(entry.api().name().text());
  result.set_module(ModuleName(entry));
  result.set_step(entry.step());
  result.set_phase(entry.phase());
  *result.mutable_verdict() =
      Skipped(FromWord<v1::Skip>(why.first).value_or(v1::SKIP_UNSUPPORTED), why.second);
}

// probe._check_dumped gives a backward pass's results this name.
bool IsBackward(const v1::Call& call) {
  return call.kind() == v1::Call::KIND_API ? call.op().name().text().ends_with(".backward")
                                           : call.has_node() || call.gradient();
}

}  // namespace

absl::StatusOr<Ledger> ReadLedger(const Connection& server, const std::string& run) {
  Ledger ledger;
  const absl::StatusOr<v1::GetSummaryResponse> summary = server.Summary(run, {});
  if (absl::IsNotFound(summary.status())) return ledger;
  ABSL_RETURN_IF_ERROR(summary.status());
  for (const v1::Attempt& attempt : summary->attempts()) {
    v1::ReadCallsRequest request;
    request.set_run(run);
    request.set_rank(attempt.rank());
    request.set_attempt(attempt.attempt());
    ABSL_RETURN_IF_ERROR(
        server.Visit<v1::ReadCallsResponse>(request, [&](const v1::ReadCallsResponse& page) {
          for (const v1::Call& call : page.calls()) {
            ledger.ranks[attempt.rank()].last_sequence = call.sequence();
            if (call.kind() == v1::Call::KIND_FUNCTION) Count(attempt, call, ledger);
          }
          return true;
        }));
  }
  return ledger;
}

absl::Status StoreTask(const CheckTask& task, TaskOutcome outcome, uint64_t& sequence,
                       Uploader& uploader) {
  std::vector<v1::Call> calls = std::move(outcome.calls);
  std::ranges::sort(calls, {}, &v1::Call::sequence);
  if (task.forward != nullptr) calls.push_back(Entry(/*backward=*/false, outcome));
  if (task.backward != nullptr) calls.push_back(Entry(/*backward=*/true, outcome));
  const DumpRecord& first = task.first();
  const uint32_t frame = first.stack == nullptr ? 0 : uploader.AddStack(*first.stack);
  for (v1::Call& call : calls) {
    const bool backward = task.backward != nullptr && IsBackward(call);
    const v1::Call& record = (backward ? *task.backward : first).call;
    call.set_sequence(++sequence);
    call.set_step(record.step());
    call.set_phase(record.phase());
    call.set_frame(frame);
    *call.mutable_api() = record.api();
    if (!call.has_op()) *call.mutable_op() = record.api();
    if (record.has_module()) *call.mutable_module() = record.module();
    if (backward && !call.has_node()) call.set_gradient(true);
  }
  for (v1::Gap& gap : outcome.gaps) {
    gap.set_step(first.call.step());
    uploader.AddGap(gap);
  }
  return uploader.AddCalls(std::move(calls));
}

}  // namespace probe
