#include "msprobe/shard/folder_source.h"

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/completeness/completeness.h"
#include "common/record/jobs.h"
#include "common/record/record.h"
#include "msprobe/dump/dump_reader.h"
#include "msprobe/dump/job_files.h"
#include "query/paged_source.h"

namespace probe {
namespace {

using Problem = std::function<void(const std::string&)>;

class FolderCursor final : public CallCursor {
 public:
  FolderCursor(const DumpFolder& folder, const Problem& problem)
      : folder_(folder), reader_(folder, problem) {}

  absl::StatusOr<bool> Next(v1::Call& call) override {
    DumpRecord record;
    if (!reader_.Next(record)) return false;
    call = std::move(record.call);
    call.set_sequence(++sequence_);
    for (int i = 0; i < call.tensors_size(); ++i) {
      if (record.files[i].empty()) continue;
      call.mutable_tensors(i)->mutable_content()->set_dump_file(record.files[i]);
    }
    return true;
  }

  absl::StatusOr<std::vector<v1::Frame>> Stack(const v1::Call& call) override {
    const StackIndex::Stack stack = reader_.StackOf(call);
    return stack == nullptr ? std::vector<v1::Frame>() : *stack;
  }

  absl::StatusOr<std::string> Bytes(v1::Call& call, uint32_t tensor) override {
    v1::Tensor& described = *call.mutable_tensors(static_cast<int>(tensor));
    const std::string file = described.content().dump_file();
    if (file.empty()) return absl::NotFoundError("the dump has only the tensor's statistics");
    return ReadDumpTensor(folder_, file, described);
  }

 private:
  const DumpFolder& folder_;
  DumpStepReader reader_;
  uint64_t sequence_ = 0;
};

class FolderSource final : public RunSource {
 public:
  FolderSource(std::string name, Dump dump, const v1::Filter& filter, Problem problem)
      : name_(std::move(name)),
        dump_(std::move(dump)),
        filter_(filter),
        problem_(std::move(problem)) {
    std::map<uint32_t, uint32_t> next_attempt;
    for (const DumpProcess& process : dump_.processes) {
      SourceAttempt attempt{.rank = process.rank, .attempt = next_attempt[process.rank]++};
      if (!Chosen(filter.ranks(), attempt.rank) || !Chosen(filter.attempts(), attempt.attempt)) {
        continue;
      }
      attempt.environment.set_unranked(process.unranked);
      for (const DumpFolder& folder : process.folders) {
        if (Chosen(filter.steps(), folder.step)) Add(folder, attempt);
      }
      attempts_.push_back(std::move(attempt));
      processes_.push_back(&process);
    }
  }

  const std::string& name() const override { return name_; }
  const std::vector<SourceAttempt>& attempts() const override { return attempts_; }

  v1::Completeness completeness() const override {
    // The analyses pair a dump's ranks by their folders, so only this copy is told of the job.
    std::vector<SourceAttempt> told = attempts_;
    std::optional<v1::Launch> launch;
    for (size_t i = 0; i < told.size(); ++i) {
      const std::optional<v1::Attempt> file = ReadJobFiles(*processes_[i]);
      if (!file) continue;
      SourceAttempt& attempt = told[i];
      if (!dump_.one_rank) attempt.environment.MergeFrom(file->environment());
      attempt.finished = file->finished();
      attempt.connected = file->connected();
      attempt.last_step = file->last_step();
      *attempt.shortfall.mutable_filters() = file->shortfall().filters();
      // The path of one step's folder leaves out the other steps.
      if (processes_[i]->folders.back().in_step) attempt.shortfall = file->shortfall();
      if (!launch) launch = file->environment().launch();
    }
    v1::Completeness completeness = CompletenessOf(told, filter_);
    if (const size_t jobs = CountJobs(dump_); jobs > 1) {
      AddGap(completeness, v1::Completeness::KIND_DAMAGED_DATA,
             absl::StrCat("the dump mixes the folders of ", jobs, " jobs"),
             "Give jobs that run at the same time different values of \"dump_path\".");
    } else if (launch && launch->started_unix_micros() > 0) {
      completeness.add_notes(absl::StrCat("The job that wrote the dump started at ",
                                          StartTimeText(launch->started_unix_micros()), "."));
    }
    return completeness;
  }

  absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt& attempt,
                                                   uint64_t step) override {
    const auto found = folders_.find({attempt.rank, attempt.attempt, step});
    if (found != folders_.end()) return std::make_unique<FolderCursor>(*found->second, problem_);
    return absl::NotFoundError(
        absl::StrCat(name_, " has no step ", step, " of rank ", attempt.rank));
  }

 private:
  void Add(const DumpFolder& folder, SourceAttempt& attempt) {
    if (!folders_.try_emplace({attempt.rank, attempt.attempt, folder.step}, &folder).second) return;
    const DumpHeader header = ReadDumpHeader(folder);
    if (attempt.environment.task().empty()) {
      attempt.environment.set_task(header.task);
      attempt.environment.set_level(header.level);
    }
    attempt.steps.push_back(folder.step);
    attempt.records += header.records;
    attempt.gaps.insert(attempt.gaps.end(), header.gaps.begin(), header.gaps.end());
  }

  const std::string name_;
  const Dump dump_;
  const v1::Filter filter_;
  const Problem problem_;
  std::vector<SourceAttempt> attempts_;
  std::vector<const DumpProcess*> processes_;  // Of each attempt.
  std::map<std::tuple<uint32_t, uint32_t, uint64_t>, const DumpFolder*> folders_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RunSource>> OpenFolderSource(
    const std::filesystem::path& path, const v1::Filter& filter, Problem problem,
    const std::filesystem::path& stack_file) {
  ABSL_ASSIGN_OR_RETURN(Dump dump, FindDump(path));
  for (DumpProcess& process : dump.processes) {
    for (DumpFolder& folder : process.folders) folder.other_stack_file = stack_file;
  }
  return std::make_unique<FolderSource>(path.string(), std::move(dump), filter, std::move(problem));
}

}  // namespace probe
