#include "cli/runs/job_names.h"

#include "absl/time/clock.h"
#include "cli/runs/connection.h"
#include "common/record/jobs.h"

namespace probe {

absl::Status JobNames::Answer(const Caller& caller, const Message& request,
                              Reply<Message> reply) const {
  const auto* const find = google::protobuf::DynamicCastMessage<v1::FindJobRequest>(&request);
  const google::protobuf::Reflection& fields = *request.GetReflection();
  std::unique_ptr<Message> pinned;
  // These are the fields in which a request names a run.
  for (const std::string_view name : {"run", "tested", "reference"}) {
    const auto* const field = request.GetDescriptor()->FindFieldByName(name);
    if (field == nullptr) continue;
    const std::string run = fields.GetString(request, field);
    ABSL_RETURN_IF_ERROR(ValidateRunOrJobName(run));
    if (!pins_ || (find == nullptr && SplitJobName(run))) continue;
    ABSL_ASSIGN_OR_RETURN(v1::FindJobResponse job, PinnedJob(caller, run));
    if (find != nullptr) return Send<Message>(reply, job);
    if (pinned == nullptr) {
      pinned.reset(request.New());
      pinned->CopyFrom(request);
    }
    fields.SetString(pinned.get(), field, JobName(job.run(), job.job()));
  }
  return server_->Answer(caller, pinned == nullptr ? request : *pinned, reply);
}

absl::StatusOr<v1::FindJobResponse> JobNames::PinnedJob(Caller caller,
                                                        const std::string& run) const {
  absl::MutexLock lock(mu_);
  auto known = jobs_.find(run);
  if (known == jobs_.end()) {
    v1::FindJobRequest request;
    request.set_run(run);
    caller.limit = kQueryLimit;
    ABSL_ASSIGN_OR_RETURN(auto found, server_->Ask<v1::FindJobResponse>(caller, request));
    found.set_unix_micros(found.unix_micros() - absl::ToUnixMicros(absl::Now()));
    known = jobs_.emplace(run, std::move(found)).first;
  }
  v1::FindJobResponse found = known->second;
  found.set_unix_micros(found.unix_micros() + absl::ToUnixMicros(absl::Now()));
  return found;
}

}  // namespace probe
