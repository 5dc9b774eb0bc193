#include "server/cluster/answers.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe {

absl::Status Answers::Answer(Context* context, const v1::AskRequest& request,
                             Reply<std::string> reply) const {
  return known_.at(request.question())(context, request.body(), reply);
}

grpc::Status Answers::Ask(Context* context, const v1::AskRequest* request,
                          grpc::ServerWriter<v1::AskResponse>* stream) {
  // One that knows of more servers than this does has a list that has grown, and misses nothing.
  if (request->ordinal() != ordinal_ || request->servers() < servers_) {
    return {grpc::FAILED_PRECONDITION,
            absl::StrCat("it was started as number ", ordinal_, " of ", servers_,
                         "; give every server the same --peers, and its own --ordinal")};
  }
  if (!known_.contains(request->question())) {
    return {grpc::FAILED_PRECONDITION, "it runs another release, probe " PROBE_VERSION};
  }
  v1::AskResponse response;
  const absl::Status status = Answer(context, *request, [&](const std::string& body) {
    response.set_body(body);
    return stream->Write(response);
  });
  if (!status.ok()) {
    response.Clear();
    response.set_code(status.raw_code());
    response.set_error(ValidUtf8(status.message()));
    stream->Write(response);
  }
  return grpc::Status::OK;
}

}  // namespace probe
