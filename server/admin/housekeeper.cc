#include "server/admin/housekeeper.h"

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "query/engine/changes.h"
#include "server/log.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

constexpr absl::Duration kPause = absl::Milliseconds(500);
constexpr absl::Duration kLongestPause = absl::Seconds(10);
constexpr absl::Duration kWaitForReaders = absl::Seconds(10);

absl::Status RequireNoUpload(const Store& store, uint32_t run) {
  ABSL_ASSIGN_OR_RETURN(const auto attempts, store.reader.Attempts(run));
  for (const stored::Attempt& record : attempts) {
    const v1::Attempt& attempt = record.attempt();
    if (!attempt.finished() && store.presence.Has({run, attempt.rank(), attempt.attempt()})) {
      return StillUploading(attempt.rank());
    }
  }
  return absl::OkStatus();
}

}  // namespace

Housekeeper::Housekeeper(Store store, const StoreLimits& limits, ExpiredRuns* expired)
    : store_(store),
      bytes_(limits.bytes()),
      retention_(
          store, expired, limits, [this](uint32_t run) { return DeleteRun(run); }, stopping_) {}

Housekeeper::~Housekeeper() {
  Stop();
  if (thread_.joinable()) thread_.join();
}

void Housekeeper::Start() {
  store_.writer.disk().KeepReserve(bytes_);
  thread_ = std::thread([this] { Run(); });
}

void Housekeeper::Stop() {
  absl::MutexLock lock(mu_);
  stopping_ = true;
}

void Housekeeper::Run() {
  bool refusing = false;
  absl::Status trouble;
  const auto stopped = [this] { return stopping_.load(); };
  while (!stopping_) {
    const absl::Time began = absl::Now();
    const absl::Status status = Tidy(began);
    const bool passing =
        absl::IsCancelled(status) || absl::IsAborted(status) || absl::IsResourceExhausted(status);
    if (!status.ok() && !passing && !stopping_ && std::exchange(trouble, status) != status) {
      LogEvent(Level::kError, "store_trouble",
               absl::StrCat("the store cannot be tidied: ", status.message()));
    }
    const std::string refusal = store_.writer.disk().Use().refusal;
    if (std::exchange(refusing, !refusal.empty()) != !refusal.empty()) {
      refusing ? LogEvent(Level::kWarning, "store_full", "uploads are refused: " + refusal)
               : LogEvent(Level::kInfo, "store_has_room", "uploads are taken again");
    }
    // Long sweeps leave most of the time to ingest.
    absl::MutexLock lock(mu_);
    mu_.AwaitWithTimeout(absl::Condition(&stopped),
                         std::clamp(3 * (absl::Now() - began), kPause, kLongestPause));
  }
}

absl::Status Housekeeper::Tidy(absl::Time now) {
  DiskGuard& disk = store_.writer.disk();
  absl::Status status;
  if (store_.database.full()) {
    const DiskUse use = disk.Measure();
    // With less, it would soon be full again.
    if (use.free_bytes >= std::max<uint64_t>(use.min_free_bytes / 2, 1 << 20))
      status = store_.database.Recover();
  }
  // The log holds records uncompressed. Nothing is to be removed or refused for the sake of that.
  if (disk.Use().used_bytes >= bytes_ && store_.database.LogBytes() > bytes_ / 10)
    status.Update(store_.database.Flush());
  absl::Status removal;
  Alone(absl::ZeroDuration(), [&] {
    removal = Remove(now);
    if (store_.writer.deleted().Unfinished().empty()) disk.KeepReserve(bytes_);
    return absl::OkStatus();
  }).IgnoreError();
  status.Update(removal);
  return status;
}

absl::Status Housekeeper::Remove(absl::Time now) {
  absl::Status status;
  for (const uint32_t run : store_.writer.deleted().Unfinished()) status.Update(DeleteRun(run));
  if (!freed_ && !store_.database.full()) {
    ABSL_ASSIGN_OR_RETURN(const auto runs, store_.reader.Runs("", SIZE_MAX));
    for (const stored::Run& run : runs) status.Update(store_.writer.FreeRemovedChunks(run.id()));
    freed_ = true;
  }
  status.Update(retention_.Sweep(now));
  if (absl::IsResourceExhausted(status)) freed_ = false;
  return status;
}

absl::Status Housekeeper::Alone(absl::Duration patience, absl::FunctionRef<absl::Status()> remove) {
  {
    const auto no_removal = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return !removing_; };
    const auto idle = [this]()
                          ABSL_SHARED_LOCKS_REQUIRED(mu_) { return !removing_ && readers_ == 0; };
    absl::MutexLock lock(mu_);
    mu_.AwaitWithTimeout(absl::Condition(&idle), patience);
    mu_.Await(absl::Condition(&no_removal));
    if (readers_ > 0) {
      return absl::FailedPreconditionError(
          "a backup or a check is reading the store; try again when it has ended");
    }
    removing_ = true;
  }
  const absl::Cleanup done = [this] {
    absl::MutexLock lock(mu_);
    removing_ = false;
  };
  return remove();
}

absl::Status Housekeeper::Undisturbed(absl::FunctionRef<absl::Status()> read) {
  {
    const auto no_removal = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return !removing_; };
    absl::MutexLock lock(mu_, absl::Condition(&no_removal));
    ++readers_;
  }
  const absl::Cleanup done = [this] {
    absl::MutexLock lock(mu_);
    --readers_;
  };
  return read();
}

absl::Status Housekeeper::DeleteRun(uint32_t run) {
  DeletedRuns& deleted = store_.writer.deleted();
  store_.writer.disk().SpendReserve();
  ABSL_RETURN_IF_ERROR(deleted.Begin(run));
  ABSL_RETURN_IF_ERROR(deleted.FreeChunks(run));
  const auto erase = [&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(store_.database.Recover());
    ABSL_RETURN_IF_ERROR(store_.writer.EraseRun(run));
    return store_.database.Compact(run, stopping_);
  };
  absl::Status status = erase();
  // The database may only now have learned of the full disk.
  if (absl::IsResourceExhausted(status)) status = erase();
  ABSL_RETURN_IF_ERROR(status);
  return deleted.End(run);
}

absl::StatusOr<uint64_t> Housekeeper::Delete(const std::string& name, bool force) {
  uint64_t bytes = 0;
  ABSL_RETURN_IF_ERROR(Alone(kWaitForReaders, [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::vector<stored::Run> jobs, store_.reader.FindJobs(name));
    for (const stored::Run& job : jobs) {
      if (!force) ABSL_RETURN_IF_ERROR(RequireNoUpload(store_, job.id()));
    }
    // The latest goes last, so that the name never comes to mean an earlier job.
    for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
      bytes += store_.reader.RunBytes(job->id());
      absl::Status status = DeleteRun(job->id());
      if (!store_.writer.deleted().Has(job->id())) return status;
      LogEvent(Level::kInfo, "run_deleted",
               absl::StrCat("deleted the run \"", job->name(), "\" (job ", JobIdOf(*job), ")"),
               {{"run", job->name()}, {"job", std::string(JobIdOf(*job))}});
      if (status.ok()) continue;
      return {status.code(),
              absl::StrCat("the deletion has begun, and the server will finish it when it can: ",
                           status.message())};
    }
    return absl::OkStatus();
  }));
  store_.writer.disk().Measure();  // So that uploads are taken at once.
  return bytes;
}

}  // namespace probe
