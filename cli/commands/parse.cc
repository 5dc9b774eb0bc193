// msprobe's prompt `parse`, and its commands for Ascend's raw dumps, only say what to use instead.

#include "absl/strings/str_cat.h"
#include "cli/commands/commands.h"

namespace probe {
namespace {

constexpr std::string_view kAscendOnly =
    "Ascend's raw kernel dumps need its own toolkit: convert them to .npy with CANN's msaccucmp.py";

void AddRefusal(CommandLine& line, const std::string& name, const std::string& advice) {
  line.AddLocal({.name = name, .summary = advice},
                [advice] { return absl::UnimplementedError(advice); })
      .prefix_command()
      ->group("");
}

}  // namespace

void AddParseCommand(CommandLine& line) {
  AddRefusal(
      line, "parse",
      absl::StrCat("there is no prompt: use probe tensor (pt), diff (cn, vc) and find (pk). ",
                   kAscendOnly));
  for (const char* name : {"cad", "dc"}) AddRefusal(line, name, std::string(kAscendOnly));
}

}  // namespace probe
