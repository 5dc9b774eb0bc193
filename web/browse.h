// Calls a server's BrowseService on behalf of the page.
#pragma once

#include <future>

#include "absl/status/status_macros.h"
#include "common/record/jobs.h"
#include "common/record/record.h"
#include "probe/v1/browse.grpc.pb.h"
#include "web/request.h"

namespace probe::ui {

// Fills in the question's run. If the browser hangs up, the server is told to stop.
template <typename Stub, typename Question, typename Answer>
absl::StatusOr<Answer> Browse(const Request& request, const Subject& subject,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Question&,
                                                           Answer*),
                              Question question) {
  ABSL_RETURN_IF_ERROR(subject.NeedServer("verdicts"));
  ABSL_RETURN_IF_ERROR(ValidateRunOrJobName(subject.run));
  question.set_run(subject.run);
  Stub stub(subject.server->channel());
  grpc::ClientContext context;
  Answer answer;
  std::future<grpc::Status> done =
      std::async(std::launch::async, [&] { return (stub.*method)(&context, question, &answer); });
  while (done.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready) {
    if (request.Gone()) context.TryCancel();
  }
  ABSL_RETURN_IF_ERROR(subject.server->endpoint().Explain(done.get()));
  return answer;
}

// Visits the results that meet the filter, in the usual order, until `visit` returns false. Unlike
// a listing, it spends no time on the steps that the filter leaves out.
inline absl::Status ForEachResult(const Request& request, const Subject& subject,
                                  const v1::Filter& filter,
                                  absl::FunctionRef<bool(const v1::Result&)> visit) {
  constexpr int kWindow = 1000;
  v1::ReadWindowRequest question;
  *question.mutable_filter() = filter;
  question.set_size(kWindow);
  while (!request.Gone()) {
    ABSL_ASSIGN_OR_RETURN(const v1::ReadWindowResponse window,
                          Browse(request, subject, &v1::BrowseService::Stub::ReadWindow, question));
    if (!std::ranges::all_of(window.results(), visit) || window.results_size() < kWindow ||
        window.bookmark().empty()) {
      return absl::OkStatus();
    }
    question.set_bookmark(window.bookmark());
  }
  return absl::CancelledError("nobody waits for the answer");
}

}  // namespace probe::ui
