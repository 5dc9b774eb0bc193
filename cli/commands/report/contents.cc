#include "cli/commands/report/contents.h"

#include <optional>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands/report/redaction.h"
#include "cli/runs/repro.h"
#include "cli/terminal/call_text.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/results_report.h"
#include "common/base/files.h"
#include "common/base/scratch_folder.h"
#include "common/record/record.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {
namespace {

constexpr size_t kFindingsWithTheirCall = 100;
constexpr int kChecksOfACall = 12;
// Of all repros together, so that the file can still be sent and opened.
constexpr uint64_t kReproBytes = 32 << 20;

// The evidence for these causes is in terms of arguments, types and counts. That for the others,
// and for any added later, may quote values.
bool EvidenceHasNoValues(const v1::Result& result) {
  if (result.op().starts_with("c10d") || result.op().starts_with("_c10d")) return false;
  switch (result.verdict().cause()) {
    case v1::CAUSE_REDUCED_PRECISION:
    case v1::CAUSE_NARROW_ACCUMULATOR:
    case v1::CAUSE_STRIDES_IGNORED:
    case v1::CAUSE_CONSTANT_SCALE:
    case v1::CAUSE_NAN_MADE:
    case v1::CAUSE_NAN_SWALLOWED:
    case v1::CAUSE_WRONG_ARGUMENT:
    case v1::CAUSE_MISPLACED_ELEMENTS:
      return true;
    default:
      return false;
  }
}

Rows ChecksOf(const v1::Verdict& verdict, bool values) {
  std::vector<v1::OutputCheck> checks(verdict.outputs().begin(), verdict.outputs().end());
  std::ranges::stable_sort(checks, {}, &v1::OutputCheck::outcome);
  checks.resize(std::min<size_t>(checks.size(), kChecksOfACall));
  Rows rows = {{"Output", "Type", "Verdict", "Wrong elements", "Device's score", "Bench's score",
                "Relative error"}};
  if (values) rows[0].insert(rows[0].end(), {"Largest error", "Worst element"});
  for (const v1::OutputCheck& check : checks) {
    const v1::Errors& errors = check.device();
    const auto measured = [&](const std::string& text) { return check.has_device() ? text : ""; };
    rows.push_back({check.name(), DescribeTensor(check.dtype(), check.shape()),
                    Word(check.outcome()), measured(WithCommas(errors.wrong_count())),
                    measured(Brief(errors.score())),
                    measured(check.has_bench() ? Brief(check.bench().score()) : "did not run"),
                    measured(Brief(errors.relative()))});
    if (!values) continue;
    const v1::Errors::Element& worst = errors.worst();
    rows.back().push_back(measured(Brief(errors.max_absolute())));
    rows.back().push_back(!errors.has_worst()
                              ? ""
                              : absl::StrFormat("number %d is %.9g, not %.9g", worst.index(),
                                                worst.value(), worst.expected()));
  }
  return checks.empty() ? Rows() : rows;
}

ReportedFinding Summarised(const Finding& finding, const v1::GetSummaryResponse& summary,
                           bool values, const Redaction& redaction) {
  const v1::Result& first = finding.first();
  const v1::Verdict& verdict = first.verdict();
  const v1::Environment& place = EnvironmentOf(summary, first.id().rank(), first.id().attempt());
  const std::string cause = Spaced(Word(verdict.cause()));
  return {
      .outcome = verdict.outcome(),
      .op = first.op(),
      .headline = ExtentText(finding),
      .cause = cause,
      .facts = {{"Likely cause", values || EvidenceHasNoValues(first) ? CauseText(verdict) : cause},
                {"Error", values ? verdict.reason() : ""},
                {"Who is wrong", BlameAdvice(verdict)},
                {"Spread", SpreadAdvice(finding)},
                {"Last pass", LastPassAdvice(finding)},
                {"Tensors", absl::StrJoin(verdict.tensors(), ", ")},
                {"First call", absl::StrCat(first.name(), ", step ", first.step(), ", ",
                                            Word(first.phase()), ", id ", IdText(first.id()))},
                {"Module", first.module()},
                {"Source", redaction.Path(first.source())},
                {"Device", DeviceText(place)},
                {"Reference", verdict.reference()}}};
}

void AddCall(v1::GetCallResponse found, bool values, ReportedFinding& finding) {
  v1::Call& call = *found.mutable_call();
  if (!values) {
    for (v1::Tensor& tensor : *call.mutable_tensors()) tensor.clear_statistics();
  }
  finding.facts.emplace_back("Precision", DescribePrecision(call.precision()));
  finding.arguments = DescribeArguments(call);
  // A result that is a plain number has come out of a tensor.
  if (values) finding.results = DescribeResults(call);
  finding.stack = DescribeStack(found.stack());
  finding.checks = ChecksOf(found.result().verdict(), values);
}

// Takes its size from `room`.
absl::Status AddRepro(const Connection& server, const std::string& run,
                      const v1::GetCallResponse& found, uint64_t& room, ReportedFinding& finding) {
  absl::Status too_large = absl::ResourceExhaustedError("it is too large; probe repro writes it");
  uint64_t least = 0;
  for (const v1::Tensor& tensor : found.call().tensors()) least += tensor.content().size_bytes();
  if (least > room) return too_large;
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path folder, MakeScratchFolder());
  std::error_code ignored;
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder, ignored); };
  ABSL_ASSIGN_OR_RETURN(const ReproFiles files, WriteRepro(server, run, found, folder));
  ABSL_ASSIGN_OR_RETURN(std::string script, ReadFile(files.script));
  ABSL_ASSIGN_OR_RETURN(std::string data, ReadFile(files.data));
  if (script.size() + data.size() > room) return too_large;
  room -= script.size() + data.size();
  finding.files.emplace_back(files.script.filename().string(), std::move(script));
  finding.files.emplace_back(files.data.filename().string(), std::move(data));
  return absl::OkStatus();
}

Rows DevicesOf(const v1::GetSummaryResponse& summary) {
  std::map<std::vector<std::string>, std::pair<std::set<uint32_t>, v1::Counts>> kinds;
  for (const v1::Attempt& attempt : summary.attempts()) {
    const v1::Environment& e = attempt.environment();
    auto& [ranks, counts] = kinds[{e.device_name().empty() ? e.device() : e.device_name(),
                                   e.driver(), e.torch_version(), e.python_version()}];
    ranks.insert(attempt.rank());
    counts.set_failed(counts.failed() + attempt.counts().failed());
  }
  Rows rows = {{"Device", "Driver", "torch", "Python", "Ranks", "Failed calls"}};
  for (const auto& [kind, use] : kinds) {
    rows.push_back(kind);
    rows.back().insert(rows.back().end(), {RanksText(use.first), WithCommas(use.second.failed())});
  }
  return rows;
}

void Count(const v1::Verdict& verdict, OperatorTally& tally) {
  v1::Counts& counts = tally.counts;
  switch (verdict.outcome()) {
    case v1::OUTCOME_FAIL:
      return counts.set_failed(counts.failed() + 1);
    case v1::OUTCOME_WARN:
      return counts.set_warned(counts.warned() + 1);
    case v1::OUTCOME_PASS:
      return counts.set_passed(counts.passed() + 1);
    case v1::OUTCOME_SKIP:
      if (counts.skipped() == 0) tally.why_skipped = Spaced(Word(verdict.skip()));
      return counts.set_skipped(counts.skipped() + 1);
    default:
      return counts.set_pending(counts.pending() + 1);
  }
}

}  // namespace

absl::StatusOr<ReportContents> GatherReport(const Connection& server,
                                            const ReportOptions& options) {
  ABSL_ASSIGN_OR_RETURN(v1::GetSummaryResponse summary, SettledSummary(server, options));
  Redaction redaction(options.verbatim);
  ReportContents contents{.run = redaction.Path(options.run),
                          .values = options.values,
                          .exit = ExitFor(summary),
                          .conclusion = Conclusion(summary),
                          .coverage = {CoverageText(summary)},
                          .gap_lines = GapLines(summary.completeness()),
                          .devices = DevicesOf(summary)};
  for (v1::Completeness::Gap& gap : *summary.mutable_completeness()->mutable_gaps()) {
    if (!options.values || !options.verbatim) gap.clear_detail();
    if (!gap.accepted()) contents.errors.emplace_back(Word(gap.kind()), GapText(gap));
  }
  for (const std::string& line : GapLines(summary.completeness()))
    contents.coverage.push_back(line);
  if (options.filter.ByteSizeLong() > 0) {
    contents.coverage.emplace_back("Only the calls that a filter chose are counted");
  }
  Progress progress("reading the findings");
  uint64_t room = kReproBytes;
  for (const Finding& finding : summary.findings()) {
    std::optional<v1::GetCallResponse> first_call;
    if (contents.findings.size() < kFindingsWithTheirCall) {
      ABSL_ASSIGN_OR_RETURN(first_call, server.Call(options.run, finding.first().id()));
      redaction.Learn(first_call->stack());
    }
    ReportedFinding reported = Summarised(finding, summary, options.values, redaction);
    if (first_call) {
      const v1::GetCallResponse& found = *first_call;
      AddCall(redaction.Call(found), options.values, reported);
      if (options.values && !options.page.empty() &&
          !found.result().verdict().reference().empty()) {
        const absl::Status added = AddRepro(server, options.run, found, room, reported);
        reported.facts.emplace_back("No repro", added.message());
      }
    }
    std::erase_if(reported.facts, [](const auto& fact) { return fact.second.empty(); });
    contents.findings.push_back(std::move(reported));
  }
  v1::ListResultsRequest request;
  request.set_run(options.run);
  *request.mutable_filter() = options.filter;
  uint64_t seen = 0;
  ABSL_RETURN_IF_ERROR(server.ForEachResult(request, [&](const v1::Result& result) {
    Count(result.verdict(), contents.operators[result.op()]);
    if (++seen % 1000 == 0) progress.Show("counted " + Counted(seen, "call"));
    return true;
  }));
  return contents;
}

}  // namespace probe
