#include "cli/runs/sources.h"

#include "absl/status/status_macros.h"
#include "msprobe/dump/dump_folders.h"
#include "msprobe/shard/folder_source.h"
#include "query/paged_source.h"

namespace probe {
namespace {

class ServerPages : public RunPages {
 public:
  ServerPages(Connection server, std::string run)
      : server_(std::move(server)), run_(std::move(run)) {}

  absl::Status ListSteps(const v1::Filter& filter,
                         absl::FunctionRef<bool(const v1::ListStepsResponse&)> visit) override {
    v1::ListStepsRequest request;
    request.set_run(run_);
    *request.mutable_filter() = filter;
    return server_.ListSteps(request, visit);
  }

  absl::Status ReadCalls(const v1::ReadCallsRequest& request,
                         absl::FunctionRef<bool(const v1::ReadCallsResponse&)> visit) override {
    return server_.ReadCalls(request, visit);
  }

  absl::Status ReadChunks(std::string_view digests,
                          absl::FunctionRef<absl::Status(std::string_view)> take) override {
    absl::Status taken;
    taken.Update(server_.ReadChunks(run_, std::string(digests), [&](const v1::Chunk& chunk) {
      if (taken.ok()) taken = take(absl::Cord(chunk.data()).Flatten());
    }));
    return taken;
  }

 private:
  const Connection server_;
  const std::string run_;
};

// Lists one record as the run's only step, which spares the server from reading all the others.
class OneRecordPages final : public ServerPages {
 public:
  OneRecordPages(Connection server, const std::string& run, const v1::CallId& id)
      : ServerPages(std::move(server), run) {
    request_.set_run(run);
    request_.set_rank(id.rank());
    request_.set_attempt(id.attempt());
    request_.set_first_sequence(id.sequence());
    request_.set_last_sequence(std::max<uint64_t>(id.sequence(), 1));
  }

  absl::Status ListSteps(const v1::Filter&,
                         absl::FunctionRef<bool(const v1::ListStepsResponse&)> visit) override {
    return ReadCalls(request_, [&](const v1::ReadCallsResponse& page) {
      if (page.calls().empty()) return true;
      v1::ListStepsResponse steps;
      steps.mutable_attempt()->set_rank(request_.rank());
      steps.mutable_attempt()->set_attempt(request_.attempt());
      v1::ListStepsResponse::Step& step = *steps.add_steps();
      step.set_step(page.calls(0).step());
      step.set_first_sequence(page.calls(0).sequence());
      step.set_last_sequence(page.calls(0).sequence());
      step.set_records(1);
      return visit(steps);
    });
  }

 private:
  v1::ReadCallsRequest request_;
};

absl::StatusOr<std::unique_ptr<RunSource>> OpenRun(const std::string& run, const Endpoint& endpoint,
                                                   const v1::Filter& filter) {
  ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(endpoint));
  return OpenRunSource(server.Pinning(), run, filter);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunSource>> OpenRunSource(const Connection& server,
                                                         const std::string& run,
                                                         const v1::Filter& filter) {
  return OpenPagedSource(run, std::make_unique<ServerPages>(server, run), filter);
}

bool NamesDump(const std::string& name) {
  return name.starts_with('/') || name.starts_with("./") || name.starts_with("../") ||
         (!name.empty() && FindDump(name).ok());
}

absl::Status RefuseToAwaitDump(const std::string& run) {
  if (!NamesDump(run)) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("there is no run \"", run, "\", and a dump's folder cannot be followed"));
}

absl::Status NeitherRunNorDump(const std::string& name, const absl::Status& status) {
  if (status.ok() || !(absl::IsNotFound(status) || absl::IsUnavailable(status))) return status;
  return {status.code(), absl::StrCat(status.message(), " (\"", name,
                                      "\" was taken for a run, since no dump is at that path)")};
}

absl::StatusOr<std::unique_ptr<RunSource>> OpenSource(const std::string& name,
                                                      const Endpoint& endpoint,
                                                      const v1::Filter& filter,
                                                      Problems& problems) {
  if (NamesDump(name)) return OpenFolderSource(name, filter, std::ref(problems));
  absl::StatusOr<std::unique_ptr<RunSource>> run = OpenRun(name, endpoint, filter);
  return run.ok() ? std::move(run) : NeitherRunNorDump(name, run.status());
}

absl::StatusOr<std::unique_ptr<RunSource>> OpenRecord(const Connection& server,
                                                      const std::string& run,
                                                      const v1::CallId& id) {
  return OpenPagedSource(run, std::make_unique<OneRecordPages>(server, run, id), {});
}

}  // namespace probe
