#include "cli/terminal/views.h"

#include "cli/terminal/findings.h"
#include "cli/terminal/streams.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/reported.h"
#include "common/record/verdict.h"
#include "common/view/print.h"

namespace probe {
namespace {

void Describe(const v1::Coverage& coverage, view::Result::Coverage& out) {
  out.set_budget(coverage.budget());
  out.set_overhead(coverage.overhead());
  out.set_steps(coverage.steps());
  out.set_watched_steps(coverage.watched_steps());
  out.set_sent_steps(coverage.sent_steps());
  out.set_calls(coverage.calls());
  out.set_sent_calls(coverage.sent_calls());
  out.set_combinations(coverage.combinations());
  out.set_sent_combinations(coverage.sent_combinations());
}

// `call` is a CallPlace or a Result.
template <typename Call>
void Describe(const Call& call, const v1::CallId& id, view::Place& out) {
  out.set_name(call.name());
  out.set_op(call.op());
  out.set_step(call.step());
  out.set_phase(call.phase());
  out.set_api(call.api());
  out.set_module(call.module());
  out.set_source(call.source());
  out.set_id(IdText(id));
  out.set_rank(id.rank());
  out.set_attempt(id.attempt());
}

void Describe(const v1::Series& series, uint64_t step, uint32_t rank, uint32_t attempt,
              view::Monitored& out) {
  out.set_step(step);
  out.set_rank(rank);
  out.set_attempt(attempt);
  out.set_stream(series.stream());
  out.set_name(series.name());
  out.set_kind(series.kind());
  out.set_pipeline_stage(series.pipeline_stage());
  out.set_virtual_stage(series.virtual_stage());
  if (series.has_micro_step()) out.set_micro_step(series.micro_step());
}

}  // namespace

void PrintJson(const google::protobuf::Message& message) { WriteOutputLine(ToJson(message)); }

view::Place ViewOf(const v1::CallPlace& place) {
  v1::CallId id;
  id.set_rank(place.rank());
  id.set_attempt(place.attempt());
  id.set_sequence(place.sequence());
  view::Place out;
  Describe(place, id, out);
  return out;
}

view::Result ViewOf(const v1::Result& result, const v1::GetSummaryResponse& summary) {
  const v1::Verdict& verdict = result.verdict();
  view::Result out;
  Describe(result, result.id(), *out.mutable_place());
  out.set_verdict(verdict.outcome());
  if (IsFinding(verdict.outcome()) || verdict.outcome() == v1::OUTCOME_PASS)
    out.set_score(verdict.score());
  out.set_reason(verdict.reason());
  out.set_cause(verdict.cause());
  out.set_cause_detail(verdict.cause_detail());
  out.set_blame(verdict.blame());
  out.set_known_inaccuracy(verdict.known_inaccuracy());
  out.set_stage(verdict.stage());
  out.set_kernel(verdict.kernel());
  out.set_skip(verdict.skip());
  out.set_overflow(verdict.overflow());
  out.set_view(verdict.view());
  out.set_accepted(verdict.accepted());
  *out.mutable_tensors() = verdict.tensors();
  if (const Finding* finding = FindingOf(summary, result)) {
    out.set_spread(SpreadWord(SpreadOf(*finding)));
    if (finding->has_last_passed_step()) out.set_last_passed_step(finding->last_passed_step());
  }
  const v1::Attempt& attempt = AttemptOf(summary, result.id().rank(), result.id().attempt());
  out.set_host(attempt.environment().host());
  out.set_device(attempt.environment().device());
  if (attempt.has_coverage()) Describe(attempt.coverage(), *out.mutable_coverage());
  return out;
}

view::Run ViewOf(const v1::Run& run) {
  view::Run out;
  out.set_name(run.name());
  out.set_job(run.job());
  out.set_created_unix_seconds(run.created_unix_seconds());
  out.set_ranks(run.ranks());
  out.set_size_bytes(run.size_bytes());
  out.set_calls(StoredCalls(run.counts()));
  out.set_failed(run.counts().failed());
  out.set_warned(run.counts().warned());
  out.set_passed(run.counts().passed());
  out.set_skipped(run.counts().skipped());
  out.set_pending(run.counts().pending());
  out.set_lost(run.counts().lost());
  return out;
}

view::Completeness ViewOf(const v1::Completeness& completeness, bool found) {
  view::Completeness out;
  out.set_status(static_cast<uint32_t>(ExitFor(found, completeness)));
  for (const v1::Completeness::Gap& gap : completeness.gaps()) {
    view::Gap& row = *out.add_gaps();
    row.set_kind(gap.kind());
    row.set_missing(gap.missing());
    row.set_remedy(gap.remedy());
    row.set_detail(gap.detail());
    row.set_accepted(gap.accepted());
  }
  *out.mutable_notes() = completeness.notes();
  return out;
}

view::Figures ViewOf(const v1::Reported& figures) {
  view::Figures out;
  if (figures.has_max()) out.set_max(figures.max());
  if (figures.has_min()) out.set_min(figures.min());
  if (figures.has_mean()) out.set_mean(figures.mean());
  if (figures.has_norm()) out.set_norm(figures.norm());
  return out;
}

view::TensorSummary ViewOf(const v1::Tensor& tensor) {
  view::TensorSummary out;
  out.set_dtype(Info(tensor.dtype()).name);
  Assign(out.mutable_shape(), tensor.shape());
  *out.mutable_figures() = ViewOf(Report(tensor));
  return out;
}

view::NanOrigin ViewOf(const v1::NanOrigin& origin) {
  view::NanOrigin out;
  *out.mutable_place() = ViewOf(origin.place());
  out.set_value(origin.value());
  out.set_kind(origin.kind());
  out.set_reason(origin.reason());
  out.set_vanished(origin.vanished());
  *out.mutable_reached_ranks() = origin.reached_ranks();
  for (const v1::NanOrigin::Hop& hop : origin.path()) {
    view::NanOrigin::Hop& row = *out.add_path();
    *row.mutable_place() = ViewOf(hop.place());
    row.set_event(hop.event());
  }
  return out;
}

view::Reading ViewOf(const v1::Curve& curve, const v1::Point& point) {
  view::Reading out;
  Describe(curve.series(), point.step(), curve.rank(), curve.attempt(), *out.mutable_about());
  out.set_norm(point.norm());
  out.set_mean(point.mean());
  out.set_min(point.min());
  out.set_max(point.max());
  out.set_nans(point.nans());
  out.set_infinities(point.infinities());
  if (point.has_zeros()) out.set_zeros(point.zeros());
  return out;
}

view::Alert ViewOf(const v1::RaisedAlert& alert) {
  view::Alert out;
  Describe(alert.series(), alert.step(), alert.rank(), alert.attempt(), *out.mutable_about());
  out.set_rule(alert.rule());
  out.set_statistic(alert.statistic());
  out.set_value(alert.value());
  out.set_message(alert.message());
  if (alert.has_expected()) out.set_expected(alert.expected());
  return out;
}

}  // namespace probe
