#include "server/admin/operations_service.h"

#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/monitoring.h"
#include "common/record/record.h"
#include "query/engine/summary.h"
#include "server/shard/summary.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

// Counting reads every run's tallies. Where that is slow, it gets this share of one core at most,
// however often it is asked for.
constexpr absl::Duration kSlowCount = absl::Milliseconds(250);
constexpr double kCountingShare = 0.05;

void Warn(std::string_view warning, v1::GetStatusResponse& status) {
  if (!warning.empty()) status.add_warnings(ValidUtf8(warning));
}

v1::GetStatusResponse::FailingRun FailuresOf(const stored::Run& job,
                                             const v1::GetSummaryResponse& summary) {
  v1::GetStatusResponse::FailingRun failing;
  failing.set_run(job.name());
  failing.set_job(JobIdOf(job));
  failing.set_failed_calls(summary.counts().failed());
  failing.set_findings(std::ranges::count(summary.findings(), v1::OUTCOME_FAIL, [](const auto& f) {
    return f.first().verdict().outcome();
  }));
  return failing;
}

absl::Status AddDamage(const StoreReader& reader, v1::GetStatusResponse& status) {
  constexpr size_t kNamedJobs = 10;
  if (const auto found = reader.database().Get(keys::kDamagedRecords); found.ok()) {
    Warn("the last check of the store found damage, which `probe check-store` lists: " + *found,
         status);
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<uint32_t> runs, DamagedRuns(reader.database()));
  for (size_t i = 0; i < runs.size(); ++i) {
    const absl::StatusOr<stored::Run> job = reader.RunWithId(runs[i]);
    if (absl::IsNotFound(job.status())) continue;  // It has just been deleted.
    ABSL_RETURN_IF_ERROR(job.status());
    ABSL_ASSIGN_OR_RETURN(const stored::Damage damage, DamageOf(reader.database(), runs[i]));
    status.set_damaged_chunks(status.damaged_chunks() + damage.chunks());
    if (i >= kNamedJobs) continue;
    Warn(absl::StrCat("the job \"", JobNameOf(*job), "\" has ",
                      Counted(damage.chunks(), "damaged chunk"),
                      " of tensors; `probe check-store` looks for more"),
         status);
  }
  if (runs.size() > kNamedJobs) {
    Warn("there are damaged chunks in " + Counted(runs.size() - kNamedJobs, "more job"), status);
  }
  return absl::OkStatus();
}

}  // namespace

grpc::Status OperationsService::Greet(grpc::ServerContext*, const v1::GreetRequest*,
                                      v1::GreetResponse* response) {
  response->set_version(PROBE_VERSION);
  response->set_protocol_version(kProtocolVersion);
  response->set_upload_problem(ValidUtf8(sources_.disk.Use().refusal));
  response->set_worker_problem(ValidUtf8(sources_.worker_problem()));
  response->set_unix_milliseconds(absl::ToUnixMillis(absl::Now()));
  return grpc::Status::OK;
}

grpc::Status OperationsService::GetStatus(grpc::ServerContext*, const v1::GetStatusRequest*,
                                          v1::GetStatusResponse* response) {
  *response = Describe();
  return grpc::Status::OK;
}

v1::GetStatusResponse OperationsService::Describe() {
  v1::GetStatusResponse status;
  Warn(AddCounts(status).message(), status);
  Warn(AddDamage(sources_.reader, status).message(), status);
  status.set_version(PROBE_VERSION);
  status.set_started_unix_seconds(absl::ToUnixSeconds(started_));
  AddClients(status);
  status.mutable_workers()->set_running(sources_.running_workers());
  status.mutable_workers()->set_wanted(sources_.wanted_workers);
  Warn(sources_.worker_problem(), status);
  const DiskUse use = sources_.disk.Use();
  v1::GetStatusResponse::Disk& disk = *status.mutable_disk();
  disk.set_used_bytes(use.used_bytes);
  disk.set_quota_bytes(use.quota_bytes);
  disk.set_free_bytes(use.free_bytes);
  disk.set_full(!use.refusal.empty());
  Warn(use.refusal, status);
  if (sources_.gate != nullptr) AddCertificates(status);
  return status;
}

absl::Status OperationsService::AddCounts(v1::GetStatusResponse& status) {
  absl::MutexLock lock(mu_);
  if (const absl::Time start = absl::Now(); start >= count_again_) {
    v1::GetStatusResponse counted;
    v1::Counts& sum = *counted.mutable_counts();
    ABSL_ASSIGN_OR_RETURN(const auto runs,
                          sources_.reader.Runs("", std::numeric_limits<size_t>::max()));
    std::map<std::string, std::pair<int64_t, v1::GetStatusResponse::FailingRun>> latest;
    for (const stored::Run& run : runs) {
      ABSL_ASSIGN_OR_RETURN(const auto part,
                            Summarise(sources_.reader, sources_.presence, run.id(), {}));
      probe::AddCounts(part.summary().counts(), sum);
      auto& [started, failing] = latest[run.name()];
      if (run.started_unix_micros() < started) continue;
      started = run.started_unix_micros();
      failing = FailuresOf(run, part.summary());
    }
    for (const auto& [name, job] : latest) {
      if (job.second.failed_calls() > 0) *counted.add_failing_runs() = job.second;
    }
    counted.set_runs(runs.size());
    counted.set_backlog(sum.pending());
    counted_ = std::move(counted);
    const absl::Duration taken = absl::Now() - start;
    if (taken > kSlowCount) count_again_ = start + taken / kCountingShare;
  }
  status.MergeFrom(counted_);
  return absl::OkStatus();
}

void OperationsService::AddClients(v1::GetStatusResponse& status) const {
  for (const AttemptKey& key : sources_.presence.All()) {
    const absl::StatusOr<stored::Run> run = sources_.reader.RunWithId(key.run);
    const absl::StatusOr<stored::Attempt> record = sources_.reader.Attempt(key);
    if (!run.ok() || !record.ok()) continue;  // It has just been deleted.
    v1::GetStatusResponse::Client& client = *status.add_clients();
    client.set_run(run->name());
    client.set_rank(key.rank);
    client.set_attempt(key.attempt);
    client.set_host(record->attempt().environment().host());
  }
}

void OperationsService::AddCertificates(v1::GetStatusResponse& status) const {
  status.set_tls(true);
  const std::shared_ptr<const TlsSet> set = sources_.gate->folder().set();
  for (const Expiry& expiry : set->expiries) {
    if (expiry.time == absl::InfiniteFuture()) continue;
    v1::GetStatusResponse::Expiry& entry = *status.add_expiries();
    entry.set_kind(expiry.kind);
    entry.set_name(expiry.name);
    entry.set_unix_seconds(absl::ToUnixSeconds(expiry.time));
  }
  for (const std::string& warning : sources_.gate->folder().Warnings()) Warn(warning, status);
  for (const auto& [chain, calls] : sources_.calls.ByChain()) {
    const std::shared_ptr<const Admission> admission = sources_.gate->Admit(chain);
    if (!admission->accepted()) continue;
    const Holder& holder = admission->holder;
    v1::GetStatusResponse::Caller& caller = *status.add_callers();
    caller.set_name(holder.name);
    caller.set_serial(holder.serial);
    caller.mutable_roles()->Add(holder.roles.begin(), holder.roles.end());
    caller.set_expires_unix_seconds(absl::ToUnixSeconds(holder.expires));
    caller.set_open_calls(calls);
    Warn(admission->expiries.front().Warning(), status);
  }
}

}  // namespace probe
