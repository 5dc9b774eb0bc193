#include "msprobe/dump/dump_writer.h"

#include <list>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/record_names.h"
#include "msprobe/dump/job_files.h"
#include "msprobe/dump/step_folder.h"

namespace probe {

struct DumpWriter::State {
  static constexpr size_t kHeldSteps = 2;

  absl::StatusOr<StepFolder*> Find(uint64_t step) {
    for (StepFolder& folder : held) {
      if (folder.step() == step) return &folder;
    }
    if (let_go.contains(step)) {
      return absl::FailedPreconditionError(
          absl::StrCat("the files of step ", step, " were finished before it came"));
    }
    if (held.size() == kHeldSteps) {
      unreported.Update(held.front().Flush());
      let_go.insert(held.front().step());
      held.pop_front();
    }
    ABSL_RETURN_IF_ERROR(Claim());
    // The files of the step before must be there by the time that it is called finished.
    if (!held.empty()) unreported.Update(held.back().Flush());
    ABSL_RETURN_IF_ERROR(Mark(step, /*finished=*/false));
    if (!held.empty()) unreported.Update(Mark(held.back().step(), /*finished=*/true));
    return &held.emplace_back(options, step);
  }

  absl::Status Claim() {
    if (claimed) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(
        const std::filesystem::path moved_to,
        SetAsideEarlierJobs(options.root, StepPath(options, 0).filename(), options.environment));
    claimed = true;
    if (!moved_to.empty() && options.on_set_aside) options.on_set_aside(moved_to);
    return absl::OkStatus();
  }

  absl::Status Mark(uint64_t step, bool finished, const v1::Shortfall& shortfall = {}) const {
    v1::Attempt attempt;
    *attempt.mutable_environment() = options.environment;
    attempt.set_finished(finished);
    if (shortfall.ByteSizeLong() > 0) *attempt.mutable_shortfall() = shortfall;
    return WriteJobFile(StepPath(options, step), attempt);
  }

  // The log is a courtesy: the caller gets `error` whether or not it can be written.
  void Log(uint64_t step, std::string_view name, const absl::Status& error) const {
    const std::filesystem::path folder = StepPath(options, step);
    if (!claimed || !MakeFolder(folder).ok()) return;
    AppendToFile(folder / "dump_error_info.log",
                 Printable(absl::StrCat(name, ": ", error.message())) + "\n")
        .IgnoreError();
  }

  const Options options;
  std::list<StepFolder> held;
  absl::flat_hash_set<uint64_t> let_go;
  // A failure to write a step as it was let go, for the next Flush to return.
  absl::Status unreported;
  bool claimed = false;
};

DumpWriter::DumpWriter(Options options) : state_(std::make_unique<State>(std::move(options))) {}

DumpWriter::~DumpWriter() = default;

bool DumpWriter::Wants(const v1::Call& call) const {
  return InDumpAt(state_->options.environment.level(), call);
}

absl::Status DumpWriter::Claim() { return state_->Claim(); }

absl::Status DumpWriter::Open(uint64_t step) {
  state_->let_go.erase(step);
  ABSL_RETURN_IF_ERROR(state_->Find(step).status());
  return MakeFolder(StepPath(state_->options, step));
}

absl::Status DumpWriter::Add(const v1::Call& call, ChunkSource chunks) {
  if (!Wants(call)) return absl::OkStatus();
  const absl::StatusOr<StepFolder*> folder = state_->Find(call.step());
  const absl::Status status = folder.ok() ? (*folder)->Add(call, chunks) : folder.status();
  if (status.ok()) return absl::OkStatus();
  const std::string name = RecordName(call);
  state_->Log(call.step(), name, status);
  return {status.code(), absl::StrCat(name, ": ", status.message())};
}

absl::Status DumpWriter::Add(const v1::Gap& gap) {
  const absl::StatusOr<StepFolder*> folder = state_->Find(gap.step());
  if (folder.ok()) {
    (*folder)->Add(gap);
  } else {
    state_->Log(gap.step(), "a gap of " + Counted(gap.calls() + gap.records(), "call"),
                folder.status());
  }
  return folder.status();
}

absl::Status DumpWriter::Flush() {
  absl::Status status = std::exchange(state_->unreported, absl::OkStatus());
  for (StepFolder& folder : state_->held) status.Update(folder.Flush());
  return status;
}

absl::Status DumpWriter::Finish(const v1::Shortfall& shortfall) {
  ABSL_RETURN_IF_ERROR(Claim());
  if (state_->held.empty() && shortfall.ByteSizeLong() > 0) {
    ABSL_RETURN_IF_ERROR(Open(shortfall.steps().empty() ? 0 : shortfall.steps(0).first()));
  }
  ABSL_RETURN_IF_ERROR(Flush());
  if (state_->held.empty()) return absl::OkStatus();
  return state_->Mark(state_->held.back().step(), /*finished=*/true, shortfall);
}

}  // namespace probe
