#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "cli/operation_commands.h"
#include "probe/v1/operations.grpc.pb.h"

namespace probe {

absl::StatusOr<Exit> RunHealth(const Connection& server, int wait_seconds) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(wait_seconds)));
  v1::GreetResponse greeting;
  ABSL_RETURN_IF_ERROR(server.endpoint().Explain(
      v1::OperationsService::NewStub(server.channel())->Greet(&context, {}, &greeting)));
  Print("probe-server ", greeting.version(), " is serving");
  return Exit::kNothingFound;
}

}  // namespace probe
