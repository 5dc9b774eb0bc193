#include "absl/status/status_macros.h"
#include "cli/commands.h"
#include "common/base/text.h"

namespace probe {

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
  ABSL_ASSIGN_OR_RETURN(const uint32_t ranks, server.Control(options.run, control));
  Print(Counted(ranks, "rank"), " will ", effect, ", from the first step after about a second",
        proviso);
  return Exit::kNothingFound;
}

}  // namespace probe
