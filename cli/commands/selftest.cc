// `probe selftest` says whether a device computes rightly, and whether probe works on it. The work
// is done in Python, by the package probe_selftest. docs/selftest.md describes it.

#include <unistd.h>

#include <cerrno>

#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "common/base/child_process.h"
#include "common/config/python_command.h"

namespace probe {
namespace {

struct SelftestOptions {
  std::string device;  // Empty: the accelerator, if there is one.
  std::vector<std::string> dtypes = {"float32", "bfloat16", "float16"};
  std::vector<std::string> preload;
  int operators = 100;
  bool no_compile = false;
  std::string output = ".";
  std::string python = DefaultPython();
};

// Becomes Python, and so returns only an error.
absl::StatusOr<Exit> RunSelftest(const SelftestOptions& options) {
  const nlohmann::json settings = {{"device", options.device},
                                   {"dtypes", options.dtypes},
                                   {"preload", options.preload},
                                   {"operators", options.operators},
                                   {"compiles", !options.no_compile}};
  std::vector<std::string> command = PythonCommand(options.python, "probe_selftest");
  command.insert(command.end(),
                 {ProgramFolder() / "probe", options.output,
                  settings.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)});
  const std::vector<char*> arguments = ArgumentVector(command);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot run " + options.python);
}

}  // namespace

void AddSelftestCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "selftest",
      .summary = "Say whether a device computes rightly, with built-in workloads",
      .examples = {
          {"This host's accelerator, or else its processor", "selftest"},
          {"A device whose backend is a package", "selftest --device npu --preload torch_npu"}}};
  auto& options = line.Keep<SelftestOptions>();
  CLI::App& command = line.AddLocal(help, [&] { return RunSelftest(options); });
  command.add_option("-d,--device", options.device, "As torch names it, such as cpu or cuda:1");
  command.add_option("--dtype", options.dtypes, "Only these; by default all three")
      ->delimiter(',')
      ->check(CLI::IsMember({"float32", "bfloat16", "float16"}));
  command
      .add_option("--operators", options.operators,
                  "How many operators of torch's own tests to try; 0 for none")
      ->check(CLI::Range(0, 100'000))
      ->capture_default_str();
  command.add_flag("--no-compile", options.no_compile, "Leave out torch.compile");
  command
      .add_option("--preload", options.preload,
                  "A module, .py or .so to load first, such as a backend; may be repeated")
      ->allow_extra_args(false);
  command.add_option("-o,--output", options.output, "The folder for the report");
  command.add_option("--python", options.python, "The interpreter that has torch and probe")
      ->capture_default_str();
}

}  // namespace probe
