// Asks a server's BrowseService on behalf of a browser.
#pragma once

#include <future>

#include "absl/status/status_macros.h"
#include "cli/ui/request.h"
#include "common/jobs.h"
#include "common/record.h"
#include "probe/v1/browse.grpc.pb.h"

namespace probe::ui {

// Fills in the question's run. If the browser hangs up, the server is told to stop.
template <typename Question, typename Answer>
absl::StatusOr<Answer> Browse(const Request& request, const Subject& subject,
                              grpc::Status (v1::BrowseService::Stub::*method)(grpc::ClientContext*,
                                                                              const Question&,
                                                                              Answer*),
                              Question question) {
  ABSL_RETURN_IF_ERROR(subject.NeedServer("verdicts"));
  ABSL_RETURN_IF_ERROR(ValidateRunOrJobName(subject.run));
  question.set_run(subject.run);
  v1::BrowseService::Stub stub(subject.server->channel());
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

}  // namespace probe::ui
