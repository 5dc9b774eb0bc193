#include "server/cluster/placement.h"

#include "absl/time/clock.h"
#include "common/record/jobs.h"
#include "server/cluster/cluster_run.h"

namespace probe {
namespace {

constexpr absl::Duration kRememberFor = absl::Seconds(10);

struct Choice {
  size_t server = 0;
  bool needed = false;
};

absl::StatusOr<Choice> Choose(FanOut& fan_out, const v1::PlaceRequest& request) {
  v1::RunInventoryQuestion question;
  question.set_run(request.run());
  question.add_ranks(request.rank());
  question.set_token(request.token());
  const absl::StatusOr<ClusterRun> run = ClusterRun::Find(fan_out, question);
  const Choice by_rule{request.rank() % fan_out.peers().size()};
  if (absl::IsNotFound(run.status())) return by_rule;
  ABSL_RETURN_IF_ERROR(run.status());
  for (const ClusterRun::Attempt& attempt : run->attempts()) {
    if (attempt.held.has_token()) return Choice{attempt.server, true};
  }
  // Only the server that has the rank's other attempts can tell whether this is the next.
  if (request.has_attempt() && !run->attempts().empty()) {
    return Choice{run->attempts().back().server, true};
  }
  return by_rule;
}

}  // namespace

grpc::Status Placement::Place(grpc::ServerContext* context, const v1::PlaceRequest* request,
                              v1::PlaceResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const Choice choice, Choose(fan_out, *request));
    if (choice.server != peers_.ordinal()) response->set_address(peers_.address(choice.server));
    response->set_needed(choice.needed);
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> Placement::IsOwn(const v1::Hello& hello) {
  absl::MutexLock lock(mu_);
  std::erase_if(foreign_,
                [now = absl::Now()](const auto& each) { return now - each.second > kRememberFor; });
  if (foreign_.contains(hello.token())) return false;
  v1::PlaceRequest request;
  request.set_run(NameForLaunch(hello.run(), hello.environment().launch()));
  request.set_rank(hello.rank());
  request.set_token(hello.token());
  request.set_has_attempt(hello.has_attempt());
  FanOut fan_out(peers_, nullptr);
  ABSL_ASSIGN_OR_RETURN(const Choice choice, Choose(fan_out, request));
  if (choice.server != peers_.ordinal()) foreign_[hello.token()] = absl::Now();
  return choice.server == peers_.ordinal();
}

}  // namespace probe
