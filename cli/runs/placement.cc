#include "cli/runs/placement.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/record/jobs.h"
#include "probe/v1/operations.grpc.pb.h"
#include "query/placing.h"

namespace probe {
namespace {

constexpr absl::Duration kPlaceLimit = absl::Minutes(1);
constexpr absl::Duration kGreetLimit = absl::Seconds(10);

absl::StatusOr<Connection> Reach(Endpoint endpoint, const std::string& address) {
  endpoint.address = address;
  endpoint.tls = nullptr;
  endpoint.warn = nullptr;
  ABSL_ASSIGN_OR_RETURN(Connection server, Connection::Open(std::move(endpoint)));
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kGreetLimit));
  v1::GreetResponse greeting;
  ABSL_RETURN_IF_ERROR(server.endpoint().Explain(
      v1::OperationsService::NewStub(server.channel())->Greet(&context, {}, &greeting)));
  return server;
}

}  // namespace

absl::StatusOr<Connection> ServerFor(const Connection& asked, const v1::Hello& hello) {
  // The stream's run may not exist yet, so its name is not pinned.
  const absl::StatusOr<v1::PlaceResponse> placed =
      asked.remote()->Ask<v1::PlaceResponse>({.limit = kPlaceLimit}, PlaceRequestFor(hello));
  // If it is the role that is wrong, the upload will say so.
  if (absl::IsPermissionDenied(placed.status())) return asked;
  ABSL_ASSIGN_OR_RETURN(const v1::PlaceResponse place, placed);
  if (place.address().empty()) return asked;
  absl::StatusOr<Connection> server = Reach(asked.endpoint(), place.address());
  if (server.ok()) return server;
  if (!place.needed()) return asked;
  return absl::FailedPreconditionError(
      absl::StrCat("rank ", hello.rank(), " has its earlier calls on ", place.address(),
                   ", so give a way to that one as --server: ", server.status().message()));
}

}  // namespace probe
