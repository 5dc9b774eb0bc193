#include "absl/status/status_macros.h"
#include "cli/delivery/commands.h"
#include "cli/dump_commands.h"
#include "cli/flags/command_line.h"
#include "common/record/stream_file.h"

namespace probe {
namespace {

void AddExport(CommandLine& line) {
  auto& options = line.Keep<ExportOptions>();
  auto& file = line.Keep<std::string>();
  CLI::App& command =
      line.Add("export", "Write a run as msprobe's dump folder, or whole as one file",
               [&](const Connection& server) -> absl::StatusOr<Exit> {
                 if (!file.empty()) return ExportRunFile(server, options.run, file);
                 if (!options.folder.empty()) return RunExport(server, options);
                 return absl::InvalidArgumentError("--output FOLDER or --file FILE is required");
               });
  command.add_option("RUN", options.run, "The run's name")->required();
  command.add_option("-o,--output", options.folder, "The dump's folder");
  AddPlaceFilters(command, options.filter);
  command
      .add_option("--file", file, "One file with every call, tensor and verdict, for probe import")
      ->excludes("--output", "--rank", "--step", "--attempt");
}

void AddImport(CommandLine& line) {
  auto& options = line.Keep<RunFileOptions>();
  CLI::App& command = line.AddWithEndpoint(
      "import", "Store a dump folder or an exported file as a run",
      [&](const Endpoint& endpoint) -> absl::StatusOr<Exit> {
        if (IsStreamFile(options.file)) return ImportRunFile(endpoint, options);
        ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(endpoint));
        return RunImport(server, {options.file, options.run});
      });
  command
      .add_option("DUMP", options.file,
                  "A dump's folder, that of a step or a rank, a dump.json, or an exported file")
      ->required();
  command.add_option("--run", options.run,
                     "The run's name; by default the folder's, or the one in the file");
  command.add_flag("--rejudge", options.rejudge,
                   "Leave out a file's verdicts, for this server to judge its calls");
}

}  // namespace

void AddDeliveryCommands(CommandLine& line) {
  AddExport(line);
  AddImport(line);
  auto& options = line.Keep<UploadOptions>();
  CLI::App& upload = line.Add("upload", "Send the spool that a job has left",
                              [&](const Connection& server) { return RunUpload(server, options); });
  upload.add_option("FOLDER", options.folders, "The job's spool_path, or its nfs_path")->required();
  AddAcceptedGaps(upload, options.accepted);
  upload.add_flag("--keep", options.keep, "Leave the files once they are stored");
}

}  // namespace probe
