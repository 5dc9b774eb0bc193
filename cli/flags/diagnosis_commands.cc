#include "cli/diagnosis/commands.h"
#include "cli/flags/command_line.h"
#include "cli/inspect/commands.h"
#include "common/base/at_least.h"

namespace probe {
namespace {

constexpr std::string_view kAscendOnly =
    "Ascend's raw kernel dumps need its own toolkit: convert them to .npy with CANN's msaccucmp.py";

void AddDiagnosisOptions(CLI::App& command, DiagnosisOptions& options) {
  command.add_option("RUN,-i,--input_path", options.run, "A run's name, or a dump's folder")
      ->required();
  AddPlaceFilters(command, options.filter);
  AddAcceptedGaps(command, options.accepted);
  command.add_flag("--json", options.json, "One JSON object for each finding");
}

void AddFirstNan(CommandLine& line) {
  auto& options = line.Keep<DiagnosisOptions>();
  for (const bool msprobes : {false, true}) {
    auto& folder = line.Keep<std::string>() = msprobes ? "./output" : "";
    CLI::App& command = line.AddWithEndpoint(
        msprobes ? "nan_analyze" : "first-nan",
        "Find the rank and the call that made the first NaN or infinity",
        [&](const Endpoint& endpoint) { return RunFirstNan(endpoint, options, folder); });
    AddDiagnosisOptions(command, options);
    command.add_option("-o,--output_path,--output", folder,
                       "Also write the file of msprobe's nan_analyze in this folder");
    if (msprobes) command.group("");
  }
}

void AddTensorOptions(CLI::App& command, TensorOptions& options) {
  command
      .add_option("SOURCE,-n,--name", options.tensor.source, "A .npy or .pt file, a run or a dump")
      ->required();
  command.add_option("TENSOR", options.tensor.name,
                     "Its name in a run or a dump, as `probe find` gives it");
  AddPlaceFilters(command, options.tensor.filter);
  command.add_option("-o,--output", options.output, "Save it as this .npy, .pt or .txt file");
  command.add_option("-p,--print", options.shown, "How many values to print")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_flag("--json", options.json, "One JSON object");
}

void AddDiffOptions(CLI::App& command, DiffOptions& options) {
  command.allow_non_standard_option_names();
  command
      .add_option("LEFT,-m,--my_dump_path", options.left.source,
                  "A .npy or .pt file, a folder of them, a run or a dump")
      ->required();
  command
      .add_option("RIGHT,-g,--golden_dump_path", options.right.source, "Likewise, the reference")
      ->required();
  command.add_option("TENSOR", options.left.name, "The tensor's name in a run or a dump");
  command.add_option("RIGHT_TENSOR", options.right.name, "That of the right one, if it is another");
  AddPlaceFilters(command, options.left.filter);
  AddNumbers(command, "--right-rank", "ranks on the right", *options.right.filter.mutable_ranks());
  AddNumbers(command, "--right-step", "steps on the right", *options.right.filter.mutable_steps());
  command.add_option("-al,--atol", options.atol, "The absolute tolerance")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_option("-rl,--rtol", options.rtol, "The relative tolerance")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_option("-p,--print", options.shown, "How many wrong values, or files, to print")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_flag("-s,--save", options.save_text, "Write each of two files as text, beside it");
  command.add_option("-out,--output_path,--output", options.csv_folder,
                     "For two folders, write msprobe's batch_compare file here");
  command.add_flag("--json", options.json, "One JSON object for each pair");
}

void AddFindOptions(CLI::App& command, FindOptions& options) {
  command
      .add_option("RUN,-f,--file", options.records.source,
                  "A run's name, a dump's folder or a dump.json")
      ->required();
  command.add_option("PREFIX,-n,--name", options.records.name,
                     "How the names begin; by default, all");
  AddPlaceFilters(command, options.records.filter);
  command.add_option("--limit", options.limit, "List at most this many records")->check(AtLeast(1));
  command.add_flag("--json", options.json, "One JSON object for each record, with its stack");
}

// msprobe's prompt and its commands for Ascend only say what to use instead.
void AddRefusal(CommandLine& line, const std::string& name, const std::string& advice) {
  line.AddLocal(name, advice, [advice] { return absl::UnimplementedError(advice); })
      .prefix_command()
      ->group("");
}

}  // namespace

void AddDiagnosisCommands(CommandLine& line) {
  AddFirstNan(line);
  auto& ranks = line.Keep<DiagnosisOptions>();
  AddDiagnosisOptions(
      line.AddWithEndpoint("ranks",
                           "Check the collectives and the replicated weights of a run or a dump",
                           [&](const Endpoint& endpoint) { return RunRanks(endpoint, ranks); }),
      ranks);

  auto& records = line.Keep<FindOptions>();
  AddFindOptions(
      *line.AddWithEndpoint("find", "List the records and tensors whose names begin with a prefix",
                            [&](const Endpoint& endpoint) { return RunFind(endpoint, records); })
           .alias("pk"),
      records);
  auto& tensor = line.Keep<TensorOptions>();
  AddTensorOptions(
      *line.AddWithEndpoint("tensor", "Print a tensor, or save it as .npy, .pt or text",
                            [&](const Endpoint& endpoint) { return RunTensor(endpoint, tensor); })
           .alias("pt"),
      tensor);
  auto& diff = line.Keep<DiffOptions>();
  AddDiffOptions(
      *line.AddWithEndpoint("diff", "Compare two tensors, or two folders of .npy and .pt files",
                            [&](const Endpoint& endpoint) { return RunDiff(endpoint, diff); })
           .alias("cn")
           ->alias("vc"),
      diff);
  AddRefusal(
      line, "parse",
      absl::StrCat("there is no prompt: use probe tensor (pt), diff (cn, vc) and find (pk). ",
                   kAscendOnly));
  for (const char* name : {"cad", "dc"}) AddRefusal(line, name, std::string(kAscendOnly));
}

}  // namespace probe
