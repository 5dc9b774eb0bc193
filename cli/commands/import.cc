// `probe import` stores a dump folder or an exported file as a run. docs/dumps.md describes it.

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "cli/commands/commands.h"
#include "cli/runs/run_file.h"
#include "cli/runs/uploader.h"
#include "cli/terminal/problems.h"
#include "cli/terminal/progress.h"
#include "common/record/record.h"
#include "common/record/stream_file.h"
#include "msprobe/dump/dump_reader.h"
#include "msprobe/dump/job_files.h"

namespace probe {
namespace {

struct ImportOptions {
  std::string dump;
  std::string run;  // Empty: the name of the dump's folder.
};

// An imported attempt's `driver` is this and the fingerprint of its folders.
constexpr std::string_view kImported = "imported dump ";

struct Source {
  const DumpProcess* process;
  Digest fingerprint;
  bool one_rank = false;  // As in Dump.

  std::string driver() const {
    return absl::StrCat(kImported, absl::BytesToHexString(View(fingerprint)));
  }
};

// Leaves out what the run has already. A run may grow by whole ranks, and in no other way.
absl::Status DropImported(const Connection& server, const std::string& run,
                          std::vector<Source>& sources) {
  const absl::StatusOr<v1::GetSummaryResponse> summary = server.Summary(run, {});
  if (absl::IsNotFound(summary.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(summary.status());
  const std::vector<Source> all = sources;
  for (const v1::Attempt& attempt : summary->attempts()) {
    const std::string& driver = attempt.environment().driver();
    const auto same = [&](const Source& source) { return source.driver() == driver; };
    const auto same_rank = [&](const Source& s) { return s.process->rank == attempt.rank(); };
    if (!driver.starts_with(kImported) ||
        (std::ranges::any_of(all, same_rank) && std::ranges::none_of(all, same))) {
      return absl::AlreadyExistsError(
          absl::StrCat("the run \"", run, "\" exists, with other records of rank ", attempt.rank(),
                       "; choose another name with --run"));
    }
    // Sending a rank again stores no record twice, and heals its damaged tensors.
    if (attempt.finished() && summary->damaged_chunks() == 0) std::erase_if(sources, same);
  }
  return absl::OkStatus();
}

class ProcessImport {
 public:
  ProcessImport(const Connection& server, const std::string& run, const Source& source,
                Problems& problems)
      : server_(server), source_(source), problems_(problems), job_(ReadJobFiles(*source.process)) {
    hello_.set_run(run);
    hello_.set_rank(source.process->rank);
    // So that an import that was cut off goes on in the same attempt.
    hello_.set_token(View(source.fingerprint));
    hello_.mutable_environment()->set_driver(source.driver());
    hello_.mutable_environment()->set_unranked(source.process->unranked);
    // What the dump lacks, the run must be seen to lack too.
    if (job_ && !source.one_rank) {
      hello_.mutable_environment()->set_world_size(job_->environment().world_size());
      *hello_.mutable_environment()->mutable_chosen_ranks() = job_->environment().chosen_ranks();
    }
  }

  // Returns the number of records.
  absl::StatusOr<uint64_t> Upload() {
    Progress progress;
    for (const DumpFolder& folder : source_.process->folders) {
      progress.Show("importing " + folder.path.string());
      DumpStep step = ReadDumpStep(folder, problems_);
      if (step.records.empty() && step.task.empty()) continue;
      if (uploader_ == nullptr) ABSL_RETURN_IF_ERROR(Open(step));
      for (DumpRecord& record : step.records) ABSL_RETURN_IF_ERROR(Add(folder, record));
      for (const v1::Gap& gap : step.gaps) uploader_->AddGap(gap);
    }
    if (uploader_ == nullptr) return records_;
    if (job_ && !job_->finished() && !job_->connected()) {
      problems_(source_.process->name + " was cut off, so its last records may be missing");
      ABSL_RETURN_IF_ERROR(uploader_->Sync());
      uploader_->Close();
      return records_;
    }
    if (job_ && job_->has_shortfall() && source_.process->folders.back().in_step)
      uploader_->AddShortfall(job_->shortfall());
    ABSL_RETURN_IF_ERROR(uploader_->Finish());
    return records_;
  }

 private:
  absl::Status Open(const DumpStep& step) {
    v1::Environment& environment = *hello_.mutable_environment();
    environment.set_task(step.task.empty() ? "statistics" : ValidUtf8(step.task.substr(0, 64)));
    environment.set_level(step.level.empty() ? "mix" : ValidUtf8(step.level.substr(0, 64)));
    ABSL_ASSIGN_OR_RETURN(uploader_, Uploader::Open(server_, hello_, Uploader::Earlier::kRepeated));
    return absl::OkStatus();
  }

  absl::Status Add(const DumpFolder& folder, DumpRecord& record) {
    v1::Call& call = record.call;
    for (int i = 0; i < call.tensors_size(); ++i) {
      v1::Tensor& tensor = *call.mutable_tensors(i);
      if (record.files[i].empty()) continue;
      const absl::StatusOr<std::string> memory = ReadDumpTensor(folder, record.files[i], tensor);
      if (!memory.ok()) {
        problems_(absl::StrCat(memory.status().message(), "; only its statistics are kept"));
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(*tensor.mutable_content(), uploader_->AddBytes(*memory));
    }
    call.set_sequence(++sequence_);
    if (record.stack != nullptr) call.set_frame(uploader_->AddStack(*record.stack));
    records_ += !call.left_out();
    return uploader_->AddCalls({std::move(call)});
  }

  const Connection& server_;
  const Source& source_;
  Problems& problems_;
  const std::optional<v1::Attempt> job_;
  v1::Hello hello_;
  std::unique_ptr<Uploader> uploader_;
  uint64_t sequence_ = 0;
  uint64_t records_ = 0;
};

absl::StatusOr<Exit> RunImport(const Connection& server, const ImportOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Dump dump, FindDump(options.dump));
  const std::string run = options.run.empty() ? dump.root.filename().string() : options.run;
  if (const absl::Status valid = ValidateRunName(run); !valid.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(valid.message(), "; give one with --run"));
  }
  std::vector<Source> sources;
  sources.reserve(dump.processes.size());
  for (const DumpProcess& process : dump.processes) {
    sources.push_back({&process, process.Fingerprint(), dump.one_rank});
  }
  ABSL_RETURN_IF_ERROR(DropImported(server, run, sources));
  if (sources.empty()) {
    Print("The run ", run, " already holds this dump");
    return Exit::kNothingFound;
  }
  Problems problems;
  uint64_t records = 0;
  for (const Source& source : sources) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t added,
                          ProcessImport(server, run, source, problems).Upload());
    records += added;
  }
  const uint64_t count = problems.Finish();
  Print("Imported ", Counted(records, "record"), " of ", Counted(sources.size(), "rank"),
        " as the run ", run, count == 0 ? "" : ", with " + Counted(count, "problem"));
  return count == 0 ? Exit::kNothingFound : Exit::kCouldNotTell;
}

}  // namespace

void AddImportCommand(CommandLine& line) {
  const CommandHelp help = {.name = "import",
                            .summary = "Store a dump folder or an exported file as a run",
                            .examples = {{"A dump folder", "import ./dump --run from-msprobe"},
                                         {"An exported file", "import first-try.probe"}}};
  auto& options = line.Keep<RunFileOptions>();
  CLI::App& command =
      line.AddWithEndpoint(help, [&](const Endpoint& endpoint) -> absl::StatusOr<Exit> {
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

}  // namespace probe
