// `probe health` exits with 0 if the server is serving, for a container's probes.
// docs/operations.md describes it.

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "grpcpp/channel.h"
#include "probe/v1/operations.grpc.pb.h"

namespace probe {
namespace {

constexpr absl::Duration kPause = absl::Milliseconds(200);
// The last try needs time to fail for its real cause.
constexpr absl::Duration kShortestTry = absl::Seconds(1);

absl::StatusOr<v1::GreetResponse> Greet(const Connection& server, absl::Time deadline) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(std::max(deadline, absl::Now() + kShortestTry)));
  v1::GreetResponse greeting;
  ABSL_RETURN_IF_ERROR(server.endpoint().Explain(
      v1::OperationsService::NewStub(server.channel())->Greet(&context, {}, &greeting)));
  return greeting;
}

// Any accepted certificate may ask, and it costs the server nothing. With `keep_trying`, a server
// that cannot be reached has `wait_seconds` to start.
absl::StatusOr<Exit> RunHealth(const Connection& server, int wait_seconds, bool keep_trying) {
  const absl::Time deadline = absl::Now() + absl::Seconds(wait_seconds);
  absl::StatusOr<v1::GreetResponse> greeting = Greet(server, deadline);
  while (keep_trying && absl::IsUnavailable(greeting.status()) && absl::Now() < deadline) {
    grpc::experimental::ChannelResetConnectionBackoff(server.channel().get());
    absl::SleepFor(kPause);
    greeting = Greet(server, deadline);
  }
  if (absl::IsDeadlineExceeded(greeting.status())) {
    return absl::DeadlineExceededError(absl::StrCat("the server at ", server.endpoint().address,
                                                    " did not answer in ", wait_seconds, " s"));
  }
  ABSL_RETURN_IF_ERROR(greeting.status());
  Print("probe-server ", greeting->version(), " is serving");
  return Exit::kNothingFound;
}

}  // namespace

void AddHealthCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "health",
      .summary = "Exit with 0 if the server is serving, for a container's probes",
      .examples = {{"In a server's own pod", "health --tls-path /etc/probe/tls"}}};
  auto& wait = line.Keep<std::optional<int>>();
  line.Add(help,
           [&](const Connection& server) {
             return RunHealth(server, wait.value_or(5), wait.has_value());
           })
      .add_option("--wait", wait,
                  "Seconds to wait for it to start and answer; else one try of up to 5")
      ->check(CLI::Range(1, 3600));
}

}  // namespace probe
