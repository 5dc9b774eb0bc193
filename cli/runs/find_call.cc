#include "cli/runs/find_call.h"

#include "absl/status/status_macros.h"
#include "cli/terminal/output.h"

namespace probe {

absl::StatusOr<v1::GetCallResponse> FindCall(const Connection& server, const CallChoice& choice) {
  if (const std::optional<v1::CallId> id = ParseId(choice.call))
    return server.Call(choice.run, *id);
  v1::ListResultsRequest request;
  request.set_run(choice.run);
  request.set_page_size(2);
  *request.mutable_filter() = choice.filter;
  request.mutable_filter()->set_name(ValidUtf8(choice.call.empty() ? " " : choice.call));
  std::vector<v1::CallId> ids;
  ABSL_RETURN_IF_ERROR(server.ForEachResult(request, [&](const v1::Result& result) {
    ids.push_back(result.id());
    return ids.size() < 2;
  }));
  if (ids.empty()) {
    return absl::NotFoundError(absl::StrCat("the run has no call \"", choice.call,
                                            "\"; give a name or an id from `probe results --all`"));
  }
  if (ids.size() > 1) {
    Note("several calls have that name; taking the worst and earliest, ", IdText(ids[0]),
         " (--rank and --step choose)");
  }
  return server.Call(choice.run, ids[0]);
}

}  // namespace probe
