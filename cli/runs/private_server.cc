#include "cli/runs/private_server.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/cause.h"
#include "common/base/files.h"
#include "common/base/scratch_folder.h"
#include "common/net/certificate_set.h"
#include "nlohmann/json.hpp"

namespace probe {
namespace {

namespace fs = std::filesystem;

// A large store may have a log to replay.
constexpr absl::Duration kStartLimit = absl::Minutes(10);
// The server of a command that was just killed holds its store until it has stopped.
constexpr absl::Duration kStopLimit = absl::Seconds(15);

// The first event of that name in the server's log, as docs/operations.md describes it.
std::optional<nlohmann::json> FindEvent(const fs::path& log, std::string_view name) {
  const std::string text = ReadFile(log).value_or("");
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    nlohmann::json event = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (event.is_object() && event.value("event", "") == name) return event;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> AwaitAddress(ChildProcess& process, const fs::path& log) {
  for (const absl::Time deadline = absl::Now() + kStartLimit;
       process.Running() && absl::Now() < deadline; absl::SleepFor(absl::Milliseconds(10))) {
    if (const auto ready = FindEvent(log, "listening")) return ready->value("address", "");
  }
  const nlohmann::json failure = FindEvent(log, "cannot_start").value_or(nlohmann::json::object());
  return WithCause(absl::UnavailableError("a private probe-server did not start: " +
                                          failure.value("message", process.LastWords())),
                   failure.value("cause", ""));
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start(const Options& options) {
  // Beside a store that is kept, so that a killed command leaves nothing anywhere else.
  ABSL_ASSIGN_OR_RETURN(
      const fs::path scratch,
      options.store.empty() ? MakeScratchFolder() : MakeScratchFolder(options.store.parent_path()));
  std::unique_ptr<PrivateServer> self(new PrivateServer(scratch));
  const std::string certificates = self->scratch_ / "certs";
  ABSL_RETURN_IF_ERROR(IssueCertificates({.folder = certificates, .days = 365}));

  std::error_code ignored;
  ChildProcess::Options server{
      .command = {ProgramFolder() / "probe-server", "--host", "127.0.0.1", "--port", "0",
                  "--log-format", "json", "--tls-path", certificates, "--data",
                  options.store.empty() ? self->scratch_ / "store"
                                        : fs::absolute(options.store, ignored)},
      .log = self->scratch_ / "server.log",
      .variables = {"PROBE_WEBHOOK_URL="}};
  server.command.insert(server.command.end(), options.flags.begin(), options.flags.end());
  absl::StatusOr<std::string> address;
  for (const absl::Time deadline = absl::Now() + kStopLimit;;
       absl::SleepFor(absl::Milliseconds(200))) {
    ABSL_ASSIGN_OR_RETURN(self->process_, ChildProcess::Start(server));
    address = AwaitAddress(*self->process_, server.log);
    if (CauseOf(address.status()) != kStoreInUse || absl::Now() > deadline) break;
  }
  ABSL_RETURN_IF_ERROR(address.status());
  ABSL_ASSIGN_OR_RETURN(
      self->connection_,
      Connection::Open({.address = *address, .tls_path = certificates, .admin = true}));
  return self;
}

PrivateServer::~PrivateServer() {
  connection_.reset();
  process_.reset();
  std::error_code ignored;
  fs::remove_all(scratch_, ignored);
}

}  // namespace probe
