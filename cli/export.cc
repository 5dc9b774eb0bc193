#include <map>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "cli/dump_commands.h"
#include "cli/problems.h"
#include "cli/progress.h"
#include "common/dump/dump_writer.h"

namespace probe {
namespace {

// A client of protocol version 1 names no task, and sends only operators.
absl::Status GuessTask(const Connection& server, const v1::ReadCallsRequest& request,
                       v1::Environment& environment) {
  environment.set_level("L2");
  environment.set_task("statistics");
  return server.ReadCalls(request, [&](const v1::ReadCallsResponse& page) {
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
                 [this](uint32_t frame) { return Stack(frame); }}) {
    for (const v1::Gap& gap : attempt.gaps()) {
      if (Chosen(options.filter.steps(), gap.step())) gaps_[gap.step()].push_back(gap);
    }
  }

  absl::Status Write(const v1::ReadCallsRequest& request) {
    absl::Status status;
    Progress progress;
    ABSL_RETURN_IF_ERROR(server_.ReadCalls(request, [&](const v1::ReadCallsResponse& page) {
      progress.Show(absl::StrCat("rank ", request.rank(), ": wrote ", Counted(records_, "record")));
      for (const v1::Frame& frame : page.frames()) frames_[frame.id()] = frame;
      return std::ranges::all_of(page.calls(),
                                 [&](const v1::Call& call) { return (status = Add(call)).ok(); });
    }));
    while (status.ok() && !gaps_.empty()) status = Enter(gaps_.begin()->first);
    status.Update(writer_.Flush());
    return status;
  }

  const std::set<uint64_t>& steps() const { return steps_; }
  uint64_t records() const { return records_; }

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
    steps_.insert(step);
    ABSL_RETURN_IF_ERROR(writer_.Open(step));
    for (const v1::Gap& gap : gaps_[step]) ABSL_RETURN_IF_ERROR(writer_.Add(gap));
    gaps_.erase(step);
    return absl::OkStatus();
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
    records_ += added.ok() && !call.left_out();
    return absl::OkStatus();
  }

  const Connection& server_;
  const std::string run_;
  Problems& problems_;
  DumpWriter writer_;
  absl::flat_hash_map<uint32_t, v1::Frame> frames_;
  std::map<uint64_t, std::vector<v1::Gap>> gaps_;  // Not yet written.
  std::set<uint64_t> steps_;
  uint64_t records_ = 0;
};

}  // namespace

absl::StatusOr<Exit> RunExport(const Connection& server, const ExportOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const auto summary, server.Summary(options.run, {}));
  Problems problems;
  std::set<std::pair<uint32_t, uint64_t>> folders;
  uint64_t records = 0;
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
    AttemptExport written(server, options, attempt, environment, problems);
    ABSL_RETURN_IF_ERROR(written.Write(request));
    records += written.records();
    uint64_t replaced = 0;
    for (const uint64_t step : written.steps()) {
      replaced += !folders.emplace(attempt.rank(), step).second;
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
  const bool whole = problems.Finish() == 0;
  Print("Wrote ", Counted(records, "record"), " in ", Counted(folders.size(), "folder"), " under ",
        options.folder);
  return whole ? Exit::kNothingFound : Exit::kCouldNotTell;
}

}  // namespace probe
