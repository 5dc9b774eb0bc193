// `probe export` writes a run as msprobe's dump folder, or whole as one file.
// docs/dumps.md describes it.

#include <deque>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/run_file.h"
#include "cli/terminal/problems.h"
#include "cli/terminal/progress.h"
#include "common/record/jobs.h"
#include "common/record/record_names.h"
#include "common/record/spans.h"
#include "msprobe/dump/dump_writer.h"

namespace probe {
namespace {

struct ExportOptions {
  std::string run;
  std::string folder;
  v1::Filter filter;  // Its ranks, steps and attempts.
};

// DumpWriter takes calls of only this many of the latest steps.
constexpr size_t kOpenSteps = 2;

// An attempt need not name its task. It is then taken to have only operators.
absl::Status GuessTask(const Connection& server, const v1::ReadCallsRequest& request,
                       v1::Environment& environment) {
  environment.set_level("L2");
  environment.set_task("statistics");
  return server.Visit<v1::ReadCallsResponse>(request, [&](const v1::ReadCallsResponse& page) {
    for (const v1::Call& call : page.calls()) {
      const auto read = std::ranges::find_if(call.tensors(), &v1::Tensor::has_statistics);
      if (read == call.tensors().end()) continue;
      if (read->has_content()) environment.set_task("tensor");
      return false;
    }
    return true;
  });
}

class AttemptExport {
 public:
  AttemptExport(const Connection& server, const ExportOptions& options, const v1::Attempt& attempt,
                const v1::Environment& environment, Problems& problems)
      : server_(server),
        run_(options.run),
        problems_(problems),
        writer_({options.folder, attempt.rank(), environment,
                 [this](uint32_t frame) { return Stack(frame); },
                 [](const std::filesystem::path& place) {
                   Note("moved an earlier job's steps to ", place.string());
                 }}) {
    for (const v1::Gap& gap : attempt.gaps()) {
      if (Chosen(options.filter.steps(), gap.step())) gaps_[gap.step()].push_back(gap);
    }
    if (attempt.finished()) shortfall_ = attempt.shortfall();
    if (shortfall_ && !options.filter.steps().empty()) shortfall_->clear_steps();
  }

  absl::Status Write(const v1::ReadCallsRequest& request) {
    absl::Status status;
    Progress progress;
    ABSL_RETURN_IF_ERROR(
        server_.Visit<v1::ReadCallsResponse>(request, [&](const v1::ReadCallsResponse& page) {
          progress.Show(
              absl::StrCat("rank ", request.rank(), ": wrote ", Counted(records_, "record")));
          for (const v1::Frame& frame : page.frames()) frames_[frame.id()] = frame;
          return std::ranges::all_of(
              page.calls(), [&](const v1::Call& call) { return (status = Add(call)).ok(); });
        }));
    while (status.ok() && !gaps_.empty()) status = Enter(gaps_.begin()->first);
    status.Update(status.ok() && shortfall_ ? writer_.Finish(*shortfall_) : writer_.Flush());
    return status;
  }

  // How many records each has.
  const std::map<uint64_t, uint64_t>& steps() const { return steps_; }

 private:
  std::vector<v1::Frame> Stack(uint32_t id) const {
    std::vector<v1::Frame> stack;
    for (auto frame = frames_.find(id); frame != frames_.end() && stack.size() < frames_.size();
         frame = frames_.find(frame->second.caller())) {
      stack.push_back(frame->second);
    }
    return stack;
  }

  absl::Status Enter(uint64_t step) {
    steps_.try_emplace(step);
    names_.emplace_back().first = step;
    if (names_.size() > kOpenSteps) names_.pop_front();
    ABSL_RETURN_IF_ERROR(writer_.Open(step));
    for (const v1::Gap& gap : gaps_[step]) ABSL_RETURN_IF_ERROR(writer_.Add(gap));
    gaps_.erase(step);
    return absl::OkStatus();
  }

  // Calls of one name, such as the gradients of a module's parameters, make one record of a dump.
  void Count(const v1::Call& call) {
    const auto step = std::ranges::find(names_, call.step(), &StepNames::first);
    if (step != names_.end() && !step->second.insert(RecordName(call)).second) return;
    ++steps_[call.step()];
    ++records_;
  }

  absl::Status Add(const v1::Call& call) {
    if (!steps_.contains(call.step())) ABSL_RETURN_IF_ERROR(Enter(call.step()));
    if (!writer_.Wants(call)) return absl::OkStatus();
    const absl::Status added = writer_.Add(
        call,
        [&](std::string_view digests, absl::FunctionRef<absl::Status(std::string_view)> take) {
          absl::Status taken;
          taken.Update(server_.ReadChunks(run_, std::string(digests), [&](const v1::Chunk& chunk) {
            if (taken.ok()) taken = take(absl::Cord(chunk.data()).Flatten());
          }));
          return taken;
        });
    if (!added.ok()) problems_(added.message());
    if (added.ok() && !call.left_out()) Count(call);
    return absl::OkStatus();
  }

  const Connection& server_;
  const std::string run_;
  Problems& problems_;
  DumpWriter writer_;
  std::optional<v1::Shortfall> shortfall_;  // Unset if the attempt has not said goodbye.
  absl::flat_hash_map<uint32_t, v1::Frame> frames_;
  std::map<uint64_t, std::vector<v1::Gap>> gaps_;  // Not yet written.
  std::map<uint64_t, uint64_t> steps_;
  using StepNames = std::pair<uint64_t, absl::flat_hash_set<std::string>>;
  std::deque<StepNames> names_;
  uint64_t records_ = 0;
};

absl::StatusOr<Exit> RunExport(const Connection& server, const ExportOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const auto summary, server.Summary(options.run, {}));
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse job, server.Job(options.run));
  Problems problems;
  std::map<std::pair<uint32_t, uint64_t>, uint64_t> folders;  // Records, by rank and step.
  for (const v1::Attempt& attempt : summary.attempts()) {
    if (!Chosen(options.filter.ranks(), attempt.rank()) ||
        !Chosen(options.filter.attempts(), attempt.attempt())) {
      continue;
    }
    v1::ReadCallsRequest request;
    request.set_run(options.run);
    request.set_rank(attempt.rank());
    request.set_attempt(attempt.attempt());
    *request.mutable_steps() = options.filter.steps();
    v1::Environment environment = attempt.environment();
    if (environment.task().empty()) ABSL_RETURN_IF_ERROR(GuessTask(server, request, environment));
    // All that is written belongs to one job, and whatever else lies in the folder does not.
    v1::Launch& launch = *environment.mutable_launch();
    if (launch.key().empty() || launch.key_may_repeat())
      launch.set_key(JobName(job.run(), job.job()));
    launch.clear_key_may_repeat();
    environment.clear_pid();
    if (!options.filter.ranks().empty())
      Spans::Of(options.filter.ranks()).CopyTo(*environment.mutable_chosen_ranks());
    AttemptExport written(server, options, attempt, environment, problems);
    ABSL_RETURN_IF_ERROR(written.Write(request));

    uint64_t replaced = 0;
    for (const auto& [step, records] : written.steps()) {
      replaced += !folders.insert_or_assign({attempt.rank(), step}, records).second;
    }
    if (replaced > 0) {
      Note("attempt ", attempt.attempt(), " of rank ", attempt.rank(), " replaces ",
           Counted(replaced, "step"), " of an earlier one; --attempt picks one");
    }
    if (!attempt.finished()) {
      Note("rank ", attempt.rank(), " has not said goodbye, so records may be missing");
    }
  }
  if (folders.empty()) {
    return absl::NotFoundError(absl::StrCat("the run \"", options.run,
                                            "\" has no record of those ranks, steps and attempts"));
  }
  uint64_t records = 0;
  for (const auto& folder : folders) records += folder.second;
  const bool whole = problems.Finish() == 0;
  Print("Wrote ", Counted(records, "record"), " in ", Counted(folders.size(), "folder"), " under ",
        options.folder);
  return whole ? Exit::kNothingFound : Exit::kCouldNotTell;
}

}  // namespace

void AddExportCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "export",
      .summary = "Write a run as msprobe's dump folder, or whole as one file",
      .examples = {{"As a dump folder", "export first-try -o dump --step 0"},
                   {"Whole, with its verdicts", "export first-try --file first-try.probe"}}};
  auto& options = line.Keep<ExportOptions>();
  auto& file = line.Keep<std::string>();
  CLI::App& command = line.Add(help, [&](const Connection& server) -> absl::StatusOr<Exit> {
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

}  // namespace probe
