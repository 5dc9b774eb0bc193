#include "server/store/jobs.h"

#include "absl/status/status_macros.h"
#include "common/record/jobs.h"

namespace probe {
namespace {

// The ranks of one job start within this time of each other.
constexpr absl::Duration kLongestStart = absl::Minutes(30);

// For a launch whose key may repeat: how many jobs had the key before the hello's own.
absl::StatusOr<uint32_t> RepeatOf(const StoreReader& reader, const v1::Hello& hello) {
  const v1::Launch& launch = hello.environment().launch();
  ABSL_ASSIGN_OR_RETURN(std::vector<stored::Run> jobs, reader.JobsOfRun(hello.run()));
  std::erase_if(jobs, [&](const stored::Run& job) { return job.launch_key() != launch.key(); });
  std::ranges::sort(jobs, std::greater(), &stored::Run::repeat);
  bool fits_latest = true, known = false;
  for (const stored::Run& job : jobs) {
    const bool latest = &job == jobs.data();
    ABSL_RETURN_IF_ERROR(reader.database().Scan(
        latest ? keys::Prefix(keys::Table::kAttempt, job.id()) : keys::Rank(job.id(), hello.rank()),
        "", [&](auto, std::string_view value) -> absl::StatusOr<bool> {
          ABSL_ASSIGN_OR_RETURN(const auto record, ParseStored<stored::Attempt>(value));
          const v1::Environment& other = record.attempt().environment();
          const absl::Duration apart = absl::Microseconds(launch.started_unix_micros()) -
                                       absl::Microseconds(other.launch().started_unix_micros());
          const bool same_rank = record.attempt().rank() == hello.rank();
          if (latest && (same_rank || absl::AbsDuration(apart) > kLongestStart))
            fits_latest = false;
          if (same_rank && SameProcess(other, hello.environment())) known = true;
          return !known;
        }));
    if (known) return job.repeat();
  }
  return jobs.empty() ? 0 : jobs[0].repeat() + (fits_latest ? 0 : 1);
}

}  // namespace

std::string_view JobIdOf(const stored::Run& job) {
  return job.job().empty() ? kUnlaunchedJob : std::string_view(job.job());
}

std::string JobNameOf(const stored::Run& job) { return JobName(job.name(), JobIdOf(job)); }

absl::StatusOr<stored::Run> JobForUpload(const StoreReader& reader, const v1::Hello& hello,
                                         absl::Time now) {
  const v1::Launch& launch = hello.environment().launch();
  stored::Run job;
  job.set_name(hello.run());
  if (!launch.key().empty()) {
    ABSL_ASSIGN_OR_RETURN(const uint32_t repeat,
                          launch.key_may_repeat() ? RepeatOf(reader, hello) : 0);
    job.set_job(JobId(launch, repeat));
    job.set_launch_key(launch.key());
    job.set_repeat(repeat);
  }
  stored::Run stored;
  absl::Status found = reader.database().Get(keys::Run(job.name(), job.job()), stored);
  if (found.ok()) return stored;
  if (!absl::IsNotFound(found)) return found;

  job.set_created_unix_seconds(absl::ToUnixSeconds(now));
  // A live job is timed by this server, so that no host's clock can hide it behind an earlier one.
  // Yesterday's spool, though, must not pass for the latest job.
  int64_t started = absl::ToUnixMicros(now);
  const int64_t claimed =
      launch.started_unix_micros() > 0
          ? launch.started_unix_micros()
          : absl::ToUnixMicros(absl::FromUnixSeconds(hello.started_unix_seconds()));
  if (hello.relayed() && claimed > 0) started = std::min(started, claimed);
  job.set_started_unix_micros(started);
  if (hello.has_policy()) *job.mutable_policy() = hello.policy();
  return job;
}

}  // namespace probe
