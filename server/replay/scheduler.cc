#include "server/replay/scheduler.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/record/across_ranks.h"
#include "common/record/verdict.h"

namespace probe {
namespace {

constexpr size_t kMaxJobs = 128;
// Those that need no worker are recorded many at once, or under heavy ingest they would get too few
// turns at the store.
constexpr size_t kMaxTasks = 8192;
// Small enough that large calls spread over the workers.
constexpr uint64_t kMaxLeaseBytes = 64 << 20;
constexpr int kMaxWorkersBroken = 2;
// A signal from outside says nothing about the call, unless it comes every time.
constexpr int kMaxWorkersKilled = 10;

uint64_t TensorBytes(const v1::Call& call) {
  uint64_t bytes = 0;
  for (const v1::Tensor& tensor : call.tensors()) bytes += tensor.content().size_bytes();
  return bytes;
}

std::optional<v1::Verdict> GiveUp(const Scheduler::Task& task) {
  if (task.workers_broken < kMaxWorkersBroken && task.workers_killed < kMaxWorkersKilled) {
    return std::nullopt;
  }
  return Skipped(v1::SKIP_WORKER_LOST,
                 absl::StrCat("the worker that replayed it ", task.last_ending, "; it was tried ",
                              task.workers_broken + task.workers_killed, " times"));
}

}  // namespace

absl::Status Scheduler::Awaited::Wait(absl::FunctionRef<bool()> gone,
                                      absl::FunctionRef<std::string()> worker_problem) const {
  // A worker that has just died is back well within this many waits.
  constexpr int kPatience = 100;
  for (int idle = 0; !done.WaitForNotificationWithTimeout(absl::Milliseconds(200));) {
    if (gone()) return absl::CancelledError("the reader has gone");
    const std::string problem = worker_problem();
    idle = problem.empty() ? 0 : idle + 1;
    if (idle > kPatience) return absl::FailedPreconditionError(problem);
  }
  return absl::OkStatus();
}

void Scheduler::Task::Lost(const WorkerEnding& ending) {
  ++(ending.by_call ? workers_broken : workers_killed);
  last_ending = ending.how;
}

void Scheduler::Wake() {
  absl::MutexLock lock(wake_mu_);
  ++wakes_;
}

absl::StatusOr<std::vector<Scheduler::Task>> Scheduler::NextTasks() {
  const auto alone = [](const Task& task) { return !task.last_ending.empty() || task.awaited; };
  std::vector<Task> tasks;
  while (!returned_.empty() && tasks.size() < kMaxTasks &&
         (tasks.empty() || (!alone(tasks.front()) && !alone(returned_.front())))) {
    tasks.push_back(std::move(returned_.front()));
    returned_.pop_front();
  }
  if (!tasks.empty()) return tasks;
  ABSL_RETURN_IF_ERROR(
      reader_.database().Scan(keys::Prefix(keys::Table::kQueue), keys::Queue(next_ticket_),
                              [&](std::string_view key, std::string_view call) {
                                tasks.push_back({keys::ParseQueue(key), keys::ParseCall(call)});
                                return tasks.size() < kMaxTasks;
                              }));
  if (tasks.empty()) return std::exchange(unreadable_, {});
  next_ticket_ = tasks.back().ticket + 1;
  return tasks;
}

void Scheduler::SetProblem(std::string problem) {
  absl::MutexLock lock(wake_mu_);
  problem_ = std::move(problem);
}

std::string Scheduler::problem() const {
  absl::MutexLock lock(wake_mu_);
  return problem_;
}

absl::Status Scheduler::Prepare(Lease& lease) {
  const CallKey& key = lease.task.key;
  v1::Job& job = lease.job;
  if (const auto& awaited = lease.task.awaited; awaited && !awaited->shards.shards().empty()) {
    job = awaited->shards;
    if (const auto skip = GiveUp(lease.task)) *lease.answer.mutable_verdict() = *skip;
    return absl::OkStatus();
  }
  job.set_ticket(lease.task.ticket);
  job.set_run_id(key.attempt.run);
  job.set_second_try(lease.task.workers_broken > 0);
  job.set_explain(lease.task.awaited != nullptr);
  ABSL_ASSIGN_OR_RETURN(*job.mutable_call(), reader_.Call(key));
  ABSL_ASSIGN_OR_RETURN(lease.pending, reader_.Describe(key.attempt, job.call()));
  if (run_.id() != key.attempt.run) {
    ABSL_ASSIGN_OR_RETURN(run_, reader_.RunWithId(key.attempt.run));
  }
  if (torch_version_.first != key.attempt) {
    ABSL_ASSIGN_OR_RETURN(const stored::Attempt attempt, reader_.Attempt(key.attempt));
    torch_version_ = {key.attempt, attempt.attempt().environment().torch_version()};
  }
  job.set_torch_version(torch_version_.second);
  *job.mutable_policy() = settings_.policy;
  job.mutable_policy()->MergeFrom(run_.policy());

  if (const auto skip = GiveUp(lease.task)) {
    *lease.answer.mutable_verdict() = *skip;
    return absl::OkStatus();
  }
  if (IsJudgedAcrossRanks(job.call())) {
    const auto excluded = settings_.Excludes(key.attempt.rank, job.call());
    *lease.answer.mutable_verdict() =
        excluded ? Skipped(v1::SKIP_FILTERED, *excluded)
                 : NotJoined("it is judged only together with its counterparts on other ranks");
    return absl::OkStatus();
  }
  if (job.explain()) return absl::OkStatus();
  if (!HasTensorBytes(job.call())) {
    v1::Call scratch = job.call();
    lease.signature = StripToSignature(key.attempt, scratch);
  }
  if (const auto known =
          lease.signature ? writer_.known_verdicts().Find(*lease.signature) : nullptr) {
    *lease.answer.mutable_verdict() = *known;
  } else if (const auto reason = settings_.Excludes(key.attempt.rank, job.call())) {
    *lease.answer.mutable_verdict() = Skipped(v1::SKIP_FILTERED, *reason);
  } else if (!settings_.error_data_path.empty()) {
    job.set_error_data_prefix(
        absl::StrCat(settings_.error_data_path, "/ut_error_data_", SafeFileName(run_.name()),
                     run_.job().empty() ? "" : "_", run_.job(), "/step", job.call().step(), "/rank",
                     key.attempt.rank,
                     key.attempt.attempt == 0 ? "" : absl::StrCat("_attempt", key.attempt.attempt),
                     "/", SafeFileName(lease.pending.name())));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Scheduler::Lease>> Scheduler::Take(absl::Duration timeout) {
  uint64_t wakes = 0;
  {
    absl::MutexLock lock(wake_mu_);
    wakes = wakes_;
  }
  std::vector<Lease> leases;
  std::vector<Lease> answered;
  {
    absl::MutexLock lock(mu_);
    ABSL_ASSIGN_OR_RETURN(const std::vector<Task> tasks, NextTasks());
    auto task = tasks.begin();
    for (uint64_t bytes = 0;
         task != tasks.end() && leases.size() < kMaxJobs && bytes < kMaxLeaseBytes; ++task) {
      Lease lease{*task, generation_};
      if (absl::Status status = Prepare(lease); writer_.deleted().Has(task->key.attempt.run)) {
        if (task->awaited) task->awaited->done.Notify();
        SetProblem("");
        continue;
      } else if (!status.ok()) {
        // It waits until there is nothing else to do, so that it does not hold up the rest.
        std::copy_if(tasks.begin(), task, std::back_inserter(returned_), [&](const Task& earlier) {
          return !earlier.awaited || !earlier.awaited->done.HasBeenNotified();
        });
        returned_.insert(returned_.end(), task + 1, tasks.end());
        task->awaited ? task->awaited->done.Notify() : unreadable_.push_back(*task);
        SetProblem(absl::StrCat("a stored call cannot be read: ", status.message()));
        return status;
      }
      if (task == tasks.begin()) SetProblem("");
      bytes += TensorBytes(lease.job.call());
      (lease.answer.has_verdict() ? answered : leases).push_back(std::move(lease));
    }
    returned_.insert(returned_.begin(), task, tasks.end());
  }
  if (leases.empty() && answered.empty()) {
    const auto woken = [&]() ABSL_SHARED_LOCKS_REQUIRED(wake_mu_) { return wakes_ != wakes; };
    absl::MutexLock lock(wake_mu_);
    wake_mu_.AwaitWithTimeout(absl::Condition(&woken), timeout);
  } else if (absl::Status status = Complete(std::move(answered)); !status.ok()) {
    Release(std::move(leases));
    return status;
  }
  return leases;
}

absl::Status Scheduler::Complete(std::vector<Lease> leases) {
  if (leases.empty()) return absl::OkStatus();
  absl::MutexLock lock(mu_);
  std::vector<StoreWriter::Judged> verdicts;
  std::vector<Task> recorded;
  for (Lease& lease : leases) {
    if (const auto& awaited = lease.task.awaited) {
      awaited->answer = std::move(lease.answer);
      awaited->done.Notify();
    } else if (lease.generation != generation_) {
      returned_.push_back(lease.task);
    } else {
      recorded.push_back(lease.task);
      if (lease.signature) writer_.known_verdicts().Learn(*lease.signature, lease.answer.verdict());
      verdicts.push_back({lease.task.ticket, lease.task.key.attempt.run, std::move(lease.pending),
                          std::move(*lease.answer.mutable_verdict())});
    }
  }
  absl::Status status = writer_.RecordVerdicts(verdicts);
  if (!status.ok()) returned_.insert(returned_.end(), recorded.begin(), recorded.end());
  return status;
}

void Scheduler::Release(std::vector<Lease> leases) {
  if (leases.empty()) return;
  {
    absl::MutexLock lock(mu_);
    for (auto lease = leases.rbegin(); lease != leases.rend(); ++lease) {
      returned_.push_front(std::move(lease->task));
    }
  }
  Wake();
}

std::shared_ptr<Scheduler::Awaited> Scheduler::PutFirst(Task task) {
  std::shared_ptr<Awaited> awaited = task.awaited;
  {
    absl::MutexLock lock(mu_);
    returned_.push_front(std::move(task));
  }
  Wake();
  return awaited;
}

std::shared_ptr<Scheduler::Awaited> Scheduler::Explain(const CallKey& key) {
  return PutFirst({.key = key, .awaited = std::make_shared<Awaited>()});
}

std::shared_ptr<Scheduler::Awaited> Scheduler::JudgeShards(std::vector<v1::Call> shards,
                                                           const v1::Policy& policy) {
  auto awaited = std::make_shared<Awaited>();
  v1::Job& job = awaited->shards;
  job.set_run_id(ChunkLoan::kRunId);
  *job.mutable_policy() = settings().policy;
  job.mutable_policy()->MergeFrom(policy);
  for (v1::Call& shard : shards) *job.add_shards() = std::move(shard);
  return PutFirst({.awaited = std::move(awaited)});
}

absl::StatusOr<uint64_t> Scheduler::Recheck(const stored::Run& run, ReplaySettings settings,
                                            uint64_t* kept) {
  absl::MutexLock lock(mu_);
  settings_ = std::move(settings);
  ++generation_;
  run_.Clear();
  writer_.known_verdicts().Clear();
  absl::StatusOr<uint64_t> queued = writer_.Requeue(run, kept);
  Wake();
  return queued;
}

}  // namespace probe
