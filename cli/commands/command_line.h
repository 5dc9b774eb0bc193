// CommandLine is the parser of the `probe` program. Each command declares its help, its flags and
// the function to run with it; Run() then parses the words, and runs the command that they name.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>

#include "cli/runs/connection.h"
#include "cli/terminal/output.h"

namespace probe {

// What `probe NAME --help` says before and after the flags.
struct CommandHelp {
  struct Example {
    std::string purpose;
    std::string words;  // Those after "probe".
  };

  std::string name;
  std::string summary;
  std::vector<Example> examples;
};

class CommandLine {
 public:
  CommandLine();

  // Makes a command's options, which live as long as this does.
  template <typename Options>
  Options& Keep() {
    const auto options = std::make_shared<Options>();
    kept_.push_back(options);
    return *options;
  }

  // A command that needs no server.
  using LocalCommand = std::function<absl::StatusOr<Exit>()>;
  CLI::App& AddLocal(const CommandHelp& help, const LocalCommand& run);

  // A command that is told where the server is, and connects if it needs to.
  using EndpointCommand = std::function<absl::StatusOr<Exit>(const Endpoint&)>;
  CLI::App& AddWithEndpoint(const CommandHelp& help, const EndpointCommand& run);

  // A command that talks to the server. If `*run_name` is the folder that a check has kept, it is
  // given a private server on that folder instead, and the name of the run in it.
  using Command = std::function<absl::StatusOr<Exit>(const Connection&)>;
  CLI::App& Add(const CommandHelp& help, const Command& run, std::string* run_name = nullptr);
  // Runs it so. A private server has stopped by the time that this returns.
  static absl::StatusOr<Exit> RunConnected(const Endpoint& endpoint, const Command& run,
                                           std::string* run_name);

  // A command that uses the server's AdminService. It shows admin.crt, if the folder has one.
  CLI::App& AddAdmin(const CommandHelp& help, const Command& run);

  // The commands that are added from now on are listed under this heading.
  void BeginGroup(std::string heading) { group_ = std::move(heading); }

  // For a command that is running: the words after "--", exactly as they were given. The parser's
  // own copy will not do for a job, since it reads "[1,2]" as two words.
  const std::vector<std::string>& job() const { return job_; }
  // Whether its words or PROBE_SERVER name a server.
  bool names_server() const;

  // Has `action` called if the command ends in an error, even one in its flags.
  void OnError(std::function<void(const absl::Status&)> action) {
    on_error_.push_back(std::move(action));
  }

  // Returns the exit status.
  int Run(int argc, char** argv);

 private:
  void AddServerOptions(CLI::App& command);

  std::vector<std::shared_ptr<void>> kept_;
  CLI::App app_{"Finds the operator that computes wrong numbers.", "probe"};
  Endpoint endpoint_;
  std::string error_file_;
  std::string group_;
  std::vector<std::string> job_;
  std::vector<std::function<void(const absl::Status&)>> on_error_;
  absl::StatusOr<Exit> outcome_;
};

// Prints what might complete the last of `words`, for the scripts of `probe completion`.
void Complete(const CLI::App& app, std::vector<std::string> words, Endpoint endpoint);

}  // namespace probe
