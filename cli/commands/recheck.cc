// `probe recheck` has the server judge a stored run again, and reports as `results --wait` does.

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/results.h"
#include "cli/runs/name_filters.h"
#include "common/config/client_config.h"
#include "common/config/policy_config.h"

namespace probe {
namespace {

struct RecheckOptions {
  std::string config;    // Empty: none.
  std::string standard;  // Empty: as the policies say.
};

absl::StatusOr<Exit> RunRecheck(const Connection& server, const RecheckOptions& options,
                                ResultsOptions results) {
  v1::Policy policy;
  if (!options.config.empty()) {
    ABSL_ASSIGN_OR_RETURN(ConfigObject file, ConfigObject::Load(options.config));
    file.Allow(TaskNames());
    file.Allow(ClientKeys());
    policy = ReadPolicy(file);
    std::vector<std::string> warnings;
    const absl::Status status = file.Finish(warnings);
    for (const std::string& warning : warnings) Note("warning: ", warning);
    ABSL_RETURN_IF_ERROR(status);
  }
  if (!options.standard.empty()) {
    const std::optional<v1::Standard> standard = StandardNamed(options.standard);
    if (!standard)
      return absl::InvalidArgumentError("--standard must be one of " + StandardWords());
    policy.add_rules()->set_standard(*standard);
  }
  ABSL_ASSIGN_OR_RETURN(const v1::RecheckResponse response, server.Recheck(results.run, policy));
  if (response.kept_calls() > 0) {
    Note("the server's retention has removed the tensors of ",
         Counted(response.kept_calls(), "call"), ", whose verdicts stay as they were");
  }
  results.wait = true;
  return RunResults(server, results);
}

}  // namespace

void AddRecheckCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "recheck",
      .summary = "Judge a stored run again, and report on it",
      .examples = {
          {"Judge by other thresholds", "recheck first-try --config thresholds.json"},
          {"Judge by one of msprobe's standards", "recheck first-try --standard two_way"}}};
  auto& policy = line.Keep<RecheckOptions>();
  auto& options = line.Keep<ResultsOptions>();
  CLI::App& command = line.Add(
      help,
      [&](const Connection& server) {
        ResolveNamesAloud(server, options.run, options.filter);
        return RunRecheck(server, policy, options);
      },
      &options.run);
  AddResultsOptions(command, options);
  command.add_option("--config", policy.config, "A file whose \"verdicts\" apply to this run");
  command.add_option("--standard", policy.standard, "The rule to judge by: " + StandardWords());
  command.add_flag("--wait", "Accepted, since recheck always waits");
}

}  // namespace probe
