// `probe capture` orders a running job to turn its capture on, off or up.

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "common/base/text.h"

namespace probe {
namespace {

struct CaptureOptions {
  std::string run;
  std::string order;  // "on", "off", "up", "send" or "reset".
  std::optional<double> budget;
  std::optional<uint32_t> steps;
  v1::Filter filter;  // Its ranks.
};

absl::StatusOr<Exit> RunCapture(const Connection& server, const CaptureOptions& options) {
  v1::Control control;
  *control.mutable_ranks() = options.filter.ranks();
  control.set_budget(options.budget.value_or(0));
  if (options.budget && !(*options.budget > 0 && *options.budget <= 1)) {
    return absl::InvalidArgumentError("--budget must be above 0 and at most 1, such as 0.03");
  }
  if (options.budget && options.order != "on" && options.order != "up") {
    return absl::InvalidArgumentError("--budget goes with on or up");
  }
  if (options.steps && options.order != "up") {
    return absl::InvalidArgumentError("--steps goes with up");
  }
  std::string effect = "follow the config again";
  if (options.order == "off") {
    control.set_mode(v1::Control::MODE_OFF);
    effect = "capture nothing";
  } else if (options.order == "on") {
    control.set_mode(v1::Control::MODE_ON);
    effect = "capture every step";
  } else if (options.order == "send") {
    control.set_send_recorder(true);
    effect = "send what the flight recorder holds, if it is on";
  } else if (options.order == "up") {
    control.set_full_steps(options.steps.value_or(options.budget ? 0 : 1));
    effect =
        control.full_steps() == 0
            ? "go on"
            : absl::StrCat("capture ", Counted(control.full_steps(), "step"), " whole, then go on");
  }
  if (options.budget) absl::StrAppend(&effect, " at a budget of ", Brief(*options.budget));
  // The server does not know the job's config, so the line names the cases that send nothing.
  std::string_view proviso;
  if (options.order == "up" && options.budget) {
    proviso =
        "; a budget turns no step on, so after `off` or outside the config's \"step\", use `on "
        "--budget`";
  } else if (options.order == "on" && !options.budget) {
    proviso =
        "; a budget still holds, and a flight recorder with no budget keeps the calls until `send` "
        "or an alarm, so use `up` to send whole steps";
  }
  v1::ControlRunRequest request;
  request.set_run(options.run);
  *request.mutable_control() = control;
  ABSL_ASSIGN_OR_RETURN(const auto given, server.Ask<v1::ControlRunResponse>(request));
  Print(Counted(given.ranks(), "rank"), " will ", effect,
        ", from the first step after about a second", proviso);
  return Exit::kNothingFound;
}

}  // namespace

void AddCaptureCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "capture",
      .summary = "Turn a running job's capture on, off or up",
      .examples = {{"Capture the next two steps whole", "capture long-run up --steps 2"},
                   {"Have one rank send its flight recorder", "capture long-run send --rank 3"}}};
  auto& options = line.Keep<CaptureOptions>();
  CLI::App& command =
      line.Add(help, [&](const Connection& server) { return RunCapture(server, options); });
  AddRunName(command, options.run);
  command
      .add_option("ORDER", options.order,
                  "on: every step; off: none; up: whole steps, or a new budget; send: the flight "
                  "recorder's calls; reset: as the config says")
      ->required()
      ->check(CLI::IsMember({"on", "off", "up", "send", "reset"}));
  command.add_option("--budget", options.budget, "The share of time that capture may take");
  command.add_option("--steps", options.steps, "How many steps to capture whole")
      ->check(CLI::Range(1, 1'000'000));
  AddNumbers(command, "--rank", "ranks", *options.filter.mutable_ranks());
}

}  // namespace probe
