// What the files of this folder declare their commands with.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>

#include "cli/connection.h"
#include "cli/output.h"
#include "common/config/client_config.h"

namespace probe {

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
  CLI::App& AddLocal(const std::string& name, const std::string& help, const LocalCommand& run);

  // A command that is told where the server is, and connects if it needs to.
  using EndpointCommand = std::function<absl::StatusOr<Exit>(const Endpoint&)>;
  CLI::App& AddWithEndpoint(const std::string& name, const std::string& help,
                            const EndpointCommand& run);

  // A command that talks to the server. If `*run_name` is the folder that a check has kept, it is
  // given a private server on that folder instead, and the name of the run in it.
  using Command = std::function<absl::StatusOr<Exit>(const Connection&)>;
  CLI::App& Add(const std::string& name, const std::string& help, const Command& run,
                std::string* run_name = nullptr);
  // Runs it so. A private server has stopped by the time that this returns.
  static absl::StatusOr<Exit> RunConnected(const Endpoint& endpoint, const Command& run,
                                           std::string* run_name);

  // A command that uses the server's AdminService. It shows admin.crt, if the folder has one.
  CLI::App& AddAdmin(const std::string& name, const std::string& help, const Command& run);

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
  std::vector<std::function<void(const absl::Status&)>> on_error_;
  absl::StatusOr<Exit> outcome_;
};

// Adds an option that takes a comma-separated list, and may be repeated.
void AddList(CLI::App& command, const std::string& flag, const std::string& help,
             const std::function<bool(const std::string&)>& take);

// Such a list of numbers and ranges.
template <typename Field>
void AddNumbers(CLI::App& command, const std::string& flag, const std::string& what, Field& field) {
  constexpr int64_t kMaxRange = 1'000'000;  // Keeps a mistyped range from filling the memory.
  AddList(
      command, flag, "Only these " + what + ", such as 0,4-6", [&field](const std::string& item) {
        const std::optional<Selection::Range> range = Selection::ParseRange(item);
        if (!range || range->last - range->first > kMaxRange ||
            std::cmp_greater(range->last, std::numeric_limits<typename Field::value_type>::max())) {
          return false;
        }
        for (int64_t i = 0; i <= range->last - range->first; ++i) field.Add(range->first + i);
        return true;
      });
}

void AddPlaceFilters(CLI::App& command, v1::Filter& filter);
void AddVerdictFilter(CLI::App& command, v1::Filter& filter);
void AddAcceptedGaps(CLI::App& command, GapKinds& kinds);

// The end of a command's help.
std::string ExamplesOf(const std::string& command);

// Prints what might complete the last of `words`, for the scripts of `probe completion`.
void Complete(const CLI::App& app, std::vector<std::string> words, Endpoint endpoint);
void AddCompletionCommand(CommandLine& line);

// Each is in the file of its name.
void AddResultCommands(CommandLine& line);
void AddPageCommands(CommandLine& line);
void AddComparisonCommands(CommandLine& line);
void AddGraphCommands(CommandLine& line);
void AddDiagnosisCommands(CommandLine& line);
void AddMonitorCommands(CommandLine& line);
void AddDumpCommands(CommandLine& line);
void AddDeliveryCommands(CommandLine& line);
void AddStoreCommands(CommandLine& line);
void AddOperationCommands(CommandLine& line);

}  // namespace probe
