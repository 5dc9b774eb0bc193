// The list of a run's verdicts: its length, any stretch of it, and where a call stands in it.

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "cli/runs/name_filters.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/output.h"
#include "cli/terminal/views.h"
#include "probe/v1/browse.pb.h"
#include "probe/view/page_calls.pb.h"
#include "web/completeness.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

// The calls that meet a filter. With the parameter "finding", which is the id of a call, only those
// that belong to the same finding as that call.
class CallList {
 public:
  CallList(const Request& request, Subject subject, v1::Filter filter)
      : request_(request), subject_(std::move(subject)), filter_(std::move(filter)) {}

  absl::StatusOr<uint64_t> Count() const {
    uint64_t total = 0;
    if (OfFinding()) {
      ABSL_RETURN_IF_ERROR(ForEach([&](const v1::Result&) { return ++total, true; }));
      return total;
    }
    v1::ReadWindowRequest question;
    question.set_with_total(true);
    ABSL_ASSIGN_OR_RETURN(const v1::ReadWindowResponse window, Ask(question));
    return window.total();
  }

  // The list of a finding gives no bookmarks.
  absl::StatusOr<v1::ReadWindowResponse> Window(const std::string& bookmark, uint64_t skip,
                                                uint64_t size) const {
    if (!OfFinding()) {
      v1::ReadWindowRequest question;
      question.set_bookmark(bookmark);
      question.set_skip(skip);
      question.set_size(size);
      return Ask(question);
    }
    v1::ReadWindowResponse window;
    uint64_t row = 0;
    ABSL_RETURN_IF_ERROR(ForEach([&](const v1::Result& result) {
      if (row++ >= skip) *window.add_results() = result;
      return std::cmp_less(window.results_size(), size);
    }));
    return window;
  }

  // Looks at the row `guess` first, and then reads the list from its start.
  absl::StatusOr<std::optional<uint64_t>> RowOf(const v1::CallId& id, uint64_t guess) const {
    const auto is_wanted = [wanted = IdText(id)](const v1::Result& result) {
      return IdText(result.id()) == wanted;
    };
    ABSL_ASSIGN_OR_RETURN(const v1::ReadWindowResponse window, Window("", guess, 1));
    if (std::ranges::any_of(window.results(), is_wanted)) return guess;
    std::optional<uint64_t> found;
    uint64_t row = 0;
    ABSL_RETURN_IF_ERROR(ForEach([&](const v1::Result& result) {
      if (is_wanted(result)) found = row;
      ++row;
      return !found;
    }));
    return found;
  }

 private:
  bool OfFinding() const { return !request_.Text("finding").empty(); }

  absl::StatusOr<v1::ReadWindowResponse> Ask(v1::ReadWindowRequest question) const {
    *question.mutable_filter() = filter_;
    return request_.Ask<v1::ReadWindowResponse>(subject_, std::move(question));
  }

  absl::Status ForEach(absl::FunctionRef<bool(const v1::Result&)> visit) const {
    v1::ListResultsRequest list;
    list.set_run(subject_.run);
    v1::Filter& filter = *list.mutable_filter() = filter_;
    if (!OfFinding()) return subject_.connection.ForEachResult(list, visit, request_.caller());
    ABSL_ASSIGN_OR_RETURN(const v1::CallId id, request_.Id("finding"));
    ABSL_ASSIGN_OR_RETURN(const v1::GetCallResponse call,
                          subject_.connection.Call(subject_.run, id));
    v1::GetSummaryResponse one_finding;
    *one_finding.add_findings()->mutable_first() = call.result();
    if (filter.outcomes().empty()) filter.add_outcomes(call.result().verdict().outcome());
    if (filter.ops().empty()) filter.add_ops(call.result().op());
    const auto of_finding = [&](const v1::Result& result) {
      return FindingOf(one_finding, result) == nullptr || visit(result);
    };
    return subject_.connection.ForEachResult(list, of_finding, request_.caller());
  }

  const Request& request_;
  const Subject subject_;
  const v1::Filter filter_;
};

absl::StatusOr<view::CallTotals> TotalsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(v1::Filter filter, request.Filter());
  ABSL_ASSIGN_OR_RETURN(const auto notes, ResolveNames(subject.connection, subject.run, filter));
  ABSL_ASSIGN_OR_RETURN(const auto summary, VerdictSummary(subject, {}));
  ABSL_ASSIGN_OR_RETURN(const uint64_t total, CallList(request, subject, filter).Count());
  // A summary of some steps reads the whole run, so it is asked for only if it may have a gap.
  // Pending calls are rows of the list, and need no other word.
  v1::GetSummaryResponse narrowed = summary;
  if (!filter.ops().empty() || !filter.modules().empty() ||
      (filter.ByteSizeLong() > 0 &&
       std::ranges::any_of(summary.completeness().gaps(), [](const auto& gap) {
         return gap.kind() != v1::Completeness::KIND_PENDING;
       }))) {
    ABSL_ASSIGN_OR_RETURN(narrowed, VerdictSummary(subject, filter));
  }
  view::CallTotals out;
  out.set_total(total);
  out.set_pending_calls(summary.counts().pending());
  out.set_stored_calls(StoredCalls(summary.counts()));
  out.set_op(absl::StrJoin(filter.ops(), ","));
  out.set_module(absl::StrJoin(filter.modules(), ","));
  *out.mutable_gaps() = ViewOf(narrowed.completeness(), /*found=*/false).gaps();
  Assign(out.mutable_notes(), notes);
  return out;
}

absl::StatusOr<CallList> ListOf(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(v1::Filter filter, request.Filter());
  return CallList(request, std::move(subject), std::move(filter));
}

// The row of the call "id", which is likely to be "guess".
absl::StatusOr<view::CallRowNumber> RowNumberRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const CallList list, ListOf(request));
  ABSL_ASSIGN_OR_RETURN(const v1::CallId id, request.Id());
  ABSL_ASSIGN_OR_RETURN(const uint64_t guess, request.Number("guess", 0));
  ABSL_ASSIGN_OR_RETURN(const std::optional<uint64_t> row, list.RowOf(id, guess));
  view::CallRowNumber out;
  if (row) out.set_row(*row);
  return out;
}

// Gives "count" rows, from "skip" rows after "bookmark".
absl::StatusOr<view::CallRows> RowsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const CallList list, ListOf(request));
  ABSL_ASSIGN_OR_RETURN(const uint64_t skip, request.Number("skip", 0));
  ABSL_ASSIGN_OR_RETURN(const uint64_t count, request.Number("count"));
  std::string bookmark;
  if (!absl::WebSafeBase64Unescape(request.Text("bookmark"), &bookmark)) {
    return absl::InvalidArgumentError("bookmark must come from an earlier answer");
  }
  ABSL_ASSIGN_OR_RETURN(const v1::ReadWindowResponse window,
                        list.Window(bookmark, skip, std::min(count, kMaxListRows)));
  view::CallRows out;
  for (const v1::Result& result : window.results()) {
    *out.add_rows() = ViewOf(result, v1::GetSummaryResponse::default_instance());
  }
  out.set_bookmark(absl::WebSafeBase64Escape(window.bookmark()));
  return out;
}

}  // namespace

void AddCallsRoutes(Routes& routes) {
  routes.Add(TotalsRoute);
  routes.Add(RowNumberRoute);
  routes.Add(RowsRoute);
}

}  // namespace probe::ui
