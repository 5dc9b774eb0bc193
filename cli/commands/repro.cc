// `probe repro` writes a script that repeats one call with torch alone.

#include "cli/runs/repro.h"

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"

namespace probe {
namespace {

// `path` is the script's; empty for a name of probe's choosing.
absl::StatusOr<Exit> RunRepro(const Connection& server, const CallChoice& choice,
                              const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const v1::GetCallResponse found, FindCall(server, choice));
  ABSL_ASSIGN_OR_RETURN((const auto [script, data]), WriteRepro(server, choice.run, found, path));
  Print(script.string());
  Print(data.string());
  Note("run `python ", ShellWord(script.string()),
       "` on the suspect device; --shrink and --repeat N tell more.",
       " The data file holds this call's input tensors.");
  return Exit::kNothingFound;
}

}  // namespace

void AddReproCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "repro",
      .summary = "Write a script, with its data, that repeats one call with torch alone",
      .examples = {
          {"Write a script and its data into a folder", "repro first-try 0:0:103 -o bug/"}}};
  auto& choice = line.Keep<CallChoice>();
  auto& output = line.Keep<std::string>();
  CLI::App& command = line.Add(
      help, [&](const Connection& server) { return RunRepro(server, choice, output); },
      &choice.run);
  AddCallChoice(command, choice);
  command.add_option("-o,--output", output,
                     "The script's path, as given; or a folder for it, which exists or ends in /");
}

}  // namespace probe
