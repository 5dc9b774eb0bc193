// `probe graph` writes a run's model graph as msprobe's .vis files. docs/graph.md describes it.

#include <array>
#include <map>

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/input_file.h"
#include "cli/runs/job_facts.h"
#include "cli/runs/subject.h"
#include "cli/terminal/comparison_report.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/problems.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/views.h"
#include "common/base/files.h"
#include "comparator/analysis/diagnosis/jobs.h"
#include "comparator/analysis/graph/partners.h"
#include "msprobe/compare/mapping_files.h"
#include "msprobe/dump/dump_folders.h"
#include "msprobe/vis/vis_file.h"

namespace probe {
namespace {

struct GraphCommand {
  // One run or dump, or two; or else msprobe's JSON file, which names them.
  std::string tested;
  std::string reference;
  std::string input;
  std::string output = "output";
  std::optional<std::string> layer_mapping;  // A file, or empty.
  v1::CompareOptions options;                // Its ranks, steps, `fuzzy_match` and `exact`.
  bool overflow_check = false;
  bool complete_stack = false;
  GapKinds accepted;
  bool json = false;
};

namespace fs = std::filesystem;
using graph::Graph;

// One step of one rank, with what the comparison said of it.
struct RankStep {
  v1::ComparedPlace numbers;
  std::vector<graph::SpillFile::Spot> responses;
};

using Steps = std::map<uint64_t, std::vector<RankStep>>;

// A run or a dump that the command was given.
struct Side {
  std::optional<Subject> subject;
  std::optional<Dump> dump;  // For the names of files, if it is one.
  std::unique_ptr<RunSource> source;
};

// The folder of a dump's tensors, if it has one.
std::string TensorFolderOf(const Side& side, const Graph& graph) {
  if (!side.dump) return "";
  std::string found;
  for (const DumpProcess& process : side.dump->processes) {
    const auto folder = std::ranges::find(process.folders, graph.step, &DumpFolder::step);
    if (process.rank != graph.rank || folder == process.folders.end()) continue;
    std::error_code ignored;
    const fs::path path = fs::absolute(folder->path / "dump_tensor_data", ignored);
    found = fs::exists(path, ignored) && !fs::is_empty(path, ignored) ? path : fs::path();
  }
  return found;
}

class GraphWriter {
 public:
  GraphWriter(const Endpoint& endpoint, const GraphCommand& command, bool show_progress)
      : subjects_(endpoint), command_(command), show_progress_(show_progress) {}

  absl::StatusOr<Exit> Run() {
    ABSL_RETURN_IF_ERROR(Open(command_.tested, sides_[0]));
    if (compares()) ABSL_RETURN_IF_ERROR(Open(command_.reference, sides_[1]));
    ABSL_RETURN_IF_ERROR(MakeFolder(command_.output));
    ABSL_ASSIGN_OR_RETURN(const Steps steps, compares() ? Compare() : ListPlaces());
    for (const auto& [step, places] : steps) ABSL_RETURN_IF_ERROR(WriteStep(places));

    // One run's graph is only drawn, unless it is also asked whether anything overflows.
    v1::Completeness completeness;
    if (summary_) completeness = summary_->completeness();
    if (!summary_) {
      const v1::Completeness lacking = sides_[0].source->completeness();
      if (command_.overflow_check) completeness = lacking;
      if (!command_.overflow_check)
        std::ranges::for_each(lacking.gaps(), [](const auto& gap) { Note(GapText(gap)); });
    }
    AddUnreadable(problems_.Finish(), completeness);
    if (valueless_ && command_.overflow_check) {
      AddGap(completeness, v1::Completeness::KIND_NOTHING_CHECKED,
             "task structure records no values, so overflow was not checked",
             "Capture the run with the task \"statistics\".");
    }
    AcceptGaps(command_.accepted, completeness);
    if (overflows_ > 0) {
      Note("a NaN or an infinity begins in ", Counted(overflows_, "node"),
           "; `probe first-nan` names the first");
    }
    const bool diverges = summary_ && !summary_->divergences().empty();
    if (summary_ && !command_.json) {
      Print("");
      *summary_->mutable_completeness() = completeness;
      const Exit exit = ReportComparison(*summary_, /*json=*/false);
      return overflows_ > 0 ? Exit::kSomethingFound : exit;
    }
    if (diverges) Note("the runs part at ", summary_->divergences(0).name());
    return Conclude(overflows_ > 0 || diverges, completeness, /*aside=*/true);
  }

 private:
  using Graphs = std::array<std::unique_ptr<Graph>, 2>;

  bool compares() const { return !command_.reference.empty(); }

  // With every rank, since a dump that names no groups is linked as if each held them all.
  absl::Status Open(const std::string& name, Side& side) {
    v1::Filter filter;
    *filter.mutable_steps() = command_.options.steps();
    ABSL_ASSIGN_OR_RETURN(side.subject, subjects_.Find(name));
    // A dump is read several times, and its problems are told once.
    const auto problem = [this](const std::string& line) {
      if (!compares() && writing_) problems_(line);
    };
    ABSL_ASSIGN_OR_RETURN(side.source, side.subject->Open(filter, problem));
    if (!side.subject->dump.empty()) {
      ABSL_ASSIGN_OR_RETURN(side.dump, FindDump(side.subject->dump));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Steps> ListPlaces() const {
    std::map<std::pair<uint64_t, uint32_t>, const v1::Environment*> found;
    for (const SourceAttempt& attempt : sides_[0].source->attempts()) {
      if (!Chosen(command_.options.ranks(), attempt.rank)) continue;
      for (const uint64_t step : attempt.steps) found[{step, attempt.rank}] = &attempt.environment;
    }
    if (found.empty()) {
      return absl::NotFoundError(command_.tested + " has no record of those ranks and steps");
    }
    Steps steps;
    for (const auto& [where, environment] : found) {
      v1::ComparedPlace& place = steps[where.first].emplace_back().numbers;
      place.set_step(where.first);
      place.set_rank(where.second);
      place.set_unranked(environment->unranked());
    }
    return steps;
  }

  absl::StatusOr<Steps> Compare() {
    const Subject &tested = sides_[0].subject.value(), &reference = sides_[1].subject.value();
    v1::CompareOptions options = command_.options;
    options.set_rows(true);
    Steps steps;
    RankStep* place = nullptr;
    absl::Status status;
    Progress progress("", Progress::Elsewhere::kLineNowAndThen);
    const auto take = [&](const v1::CompareResponse& response) {
      if (response.has_summary()) summary_ = response.summary();
      if (response.has_place()) {
        place = &steps[response.place().step()].emplace_back(response.place());
      }
      if (show_progress_) {
        progress.Show(absl::StrCat("compared ", WithCommas(response.records_done()), " of ",
                                   Counted(response.records_total(), "record")));
      }
      if (place == nullptr || response.calls().empty()) return true;
      const absl::StatusOr<graph::SpillFile::Spot> spot = responses_.Put(response);
      if (spot.ok()) place->responses.push_back(*spot);
      return (status = spot.status()).ok();
    };
    status.Update(CompareSubjects({.warn = std::ref(problems_)}, tested, reference, options, take));
    ABSL_RETURN_IF_ERROR(status);
    if (!summary_) return absl::DataLossError("the server's answer ended early");
    ABSL_RETURN_IF_ERROR(AddJobFacts(tested, reference, *summary_));
    return steps;
  }

  absl::StatusOr<std::unique_ptr<Graph>> Build(const Side& side, uint32_t rank, uint64_t step) {
    ABSL_ASSIGN_OR_RETURN(const SourceAttempt* attempt,
                          graph::AttemptWith(*side.source, rank, step));
    if (attempt->environment.task() == "structure") valueless_ = true;
    Progress progress;
    return graph::BuildGraph(*side.source, *attempt, step, [&](uint64_t records) {
      if (show_progress_) {
        progress.Show(
            absl::StrCat("step ", step, ", rank ", rank, ": read ", Counted(records, "record")));
      }
      return true;
    });
  }

  absl::StatusOr<Graphs> Build(const RankStep& place) {
    const v1::ComparedPlace& numbers = place.numbers;
    Graphs graphs;
    ABSL_ASSIGN_OR_RETURN(graphs[0], Build(sides_[0], numbers.rank(), numbers.step()));
    if (!compares()) return graphs;
    ABSL_ASSIGN_OR_RETURN(graphs[1],
                          Build(sides_[1], numbers.reference_rank(), numbers.reference_step()));
    v1::CompareResponse response;
    for (const graph::SpillFile::Spot spot : place.responses) {
      ABSL_RETURN_IF_ERROR(responses_.Get(spot, response));
      for (const v1::ComparedCall& call : response.calls()) {
        ABSL_RETURN_IF_ERROR(graph::AddCompared(call, *graphs[0], *graphs[1]));
      }
    }
    graph::PairTheRest(*graphs[0], *graphs[1]);
    return graphs;
  }

  // Each rank is built twice, first for its links, so that only one is in memory at a time.
  absl::Status WriteStep(const std::vector<RankStep>& places) {
    std::array<RankLinks, 2> links;
    writing_ = false;
    for (size_t i = 0; i < places.size() && places.size() > 1; ++i) {
      ABSL_ASSIGN_OR_RETURN(const Graphs graphs, Build(places[i]));
      links[0].Add(*graphs[0]);
      if (compares()) links[1].Add(*graphs[1]);
    }
    writing_ = true;
    for (const RankStep& place : places) {
      ABSL_ASSIGN_OR_RETURN(const Graphs graphs, Build(place));
      VisFile file{.tested = {graphs[0].get(), &links[0], TensorFolderOf(sides_[0], *graphs[0])},
                   .mode = place.numbers.mode(),
                   .overflow_check = command_.overflow_check,
                   .complete_stack = command_.complete_stack};
      if (compares()) {
        file.reference = {graphs[1].get(), &links[1], TensorFolderOf(sides_[1], *graphs[1])};
      }
      const fs::path path = fs::path(command_.output) / FileName(place.numbers);
      ABSL_RETURN_IF_ERROR(Write(file, path));
      Report(path, *graphs[0]);
    }
    return absl::OkStatus();
  }

  absl::Status Write(const VisFile& file, const fs::path& path) const {
    const Progress progress(show_progress_ ? "writing " + Printable(path.string()) : "");
    return file.Write(path);
  }

  // As in msprobe, it has the numbers that the path of the dump does not.
  std::string FileName(const v1::ComparedPlace& place) const {
    const std::optional<Dump>& dump = sides_[0].dump;
    const fs::path folder = dump ? dump->processes[0].folders[0].path : fs::path();
    std::error_code ignored;
    const bool one_rank = dump && (fs::is_regular_file(command_.tested, ignored) ||
                                   fs::equivalent(command_.tested, folder, ignored));
    const bool one_step =
        one_rank || (dump && fs::equivalent(command_.tested, folder / "..", ignored));
    return absl::StrCat(compares() ? "compare" : "build",
                        one_step ? "" : absl::StrCat("_step", place.step()),
                        one_rank           ? ""
                        : place.unranked() ? "_rank"
                                           : absl::StrCat("_rank", place.rank()),
                        "_", time_, ".vis");
  }

  void Report(const fs::path& path, const Graph& graph) {
    for (graph::NodeId id = 0; command_.overflow_check && id < graph.size(); ++id) {
      overflows_ += graph[id].marks.overflow == graph::Overflow::kCritical ? 1 : 0;
    }
    if (command_.json) {
      view::GraphFile row;
      row.set_file(path.string());
      row.set_nodes(graph.size());
      row.set_rank(graph.rank);
      row.set_step(graph.step);
      row.set_micro_steps(graph.micro_steps);
      return PrintJson(row);
    }
    Print("Wrote ", path.string(), ": ", Counted(graph.size(), "node"), ", ",
          Counted(graph.micro_steps, "micro-step"));
  }

  Subjects subjects_;
  const GraphCommand& command_;
  const bool show_progress_;
  const std::string time_ = TimeStamp();
  Problems problems_;
  std::array<Side, 2> sides_;
  graph::SpillFile responses_;
  std::optional<v1::CompareSummary> summary_;
  uint64_t overflows_ = 0;
  bool writing_ = false;
  bool valueless_ = false;
};

absl::StatusOr<Exit> RunGraph(const Endpoint& endpoint, GraphCommand command) {
  if (command.input.empty() == command.tested.empty()) {
    return absl::InvalidArgumentError(
        "give one run or dump, or two, or else msprobe's file with -i");
  }
  InputFile input{command.tested, command.reference};
  if (!command.input.empty()) {
    ABSL_ASSIGN_OR_RETURN(input, ReadInputFile(command.input, /*needs_reference=*/false));
  }
  command.tested = input.tested;
  command.reference = input.reference;
  // As in msprobe, -f wins.
  if (!command.options.fuzzy_match() && !command.layer_mapping.value_or("").empty()) {
    ABSL_RETURN_IF_ERROR(ReadLayerMapping(*command.layer_mapping, command.options));
  }
  if (command.layer_mapping) command.options.set_fuzzy_match(true);
  return GraphWriter(endpoint, command, input.progress).Run();
}

}  // namespace

void AddGraphCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "graph",
      .summary = "Write the model graph of a run, or of two, as msprobe's .vis files",
      .examples = {{"One run, with its overflow levels", "graph first-try --step 0 -oc"},
                   {"Two dumps, side by side", "graph ./npu-dump ./gpu-dump -o output"}}};
  auto& options = line.Keep<GraphCommand>();
  CLI::App& command =
      line.AddWithEndpoint(help, [&](const Endpoint& server) { return RunGraph(server, options); });
  command.allow_non_standard_option_names();
  command.add_option("RUN", options.tested, "A run, or a dump's folder or file");
  command.add_option("REFERENCE", options.reference, "Another, to compare it with");
  command.add_option("-i,--input_path", options.input,
                     "Instead, msprobe's JSON file that names one dump or two");
  command.add_option("-o,--output_path,--output", options.output,
                     "The folder for the files; ./output by default");
  command.add_flag("--json", options.json, "List the files, one JSON object a line");
  AddAcceptedGaps(command, options.accepted);
  AddPairingFlags(command, options.options, options.layer_mapping);
  command.add_flag("--overflow_check", options.overflow_check,
                   "Or -oc. Add each node's overflow level");
  command.add_flag("-cs,--complete_stack", options.complete_stack,
                   "Keep whole stacks, and not just the job's own innermost line");
}

}  // namespace probe
