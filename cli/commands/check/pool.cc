#include "cli/commands/check/pool.h"

#include <thread>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace probe {
namespace {

constexpr absl::Duration kSendEvery = absl::Milliseconds(200);
constexpr absl::Duration kProgressEvery = absl::Seconds(5);

}  // namespace

RunnerPool::RunnerPool(const Connection& server, std::vector<Runner::Options> runners,
                       Problems& problems)
    : server_(server), problems_(problems) {
  const auto pass_on = [this](v1::Chunk chunk) {
    absl::MutexLock lock(mu_);
    if (uploader_ != nullptr) status_.Update(uploader_->AddChunk(std::move(chunk)));
  };
  for (Runner::Options& options : runners) {
    runners_.push_back(std::make_unique<Runner>(std::move(options), pass_on));
  }
}

absl::Status RunnerPool::BeginRank(const std::string& run, uint32_t rank, uint64_t last_sequence) {
  v1::Hello hello;
  hello.set_run(run);
  hello.set_rank(rank);
  hello.set_token(View(DigestOf("probe check")));
  ABSL_ASSIGN_OR_RETURN(*hello.mutable_environment(), runners_[0]->Start());
  hello.mutable_environment()->set_task("tensor");
  hello.mutable_environment()->set_level("L1");
  // A check that is resumed has other processes, and is still the same job.
  hello.mutable_environment()->clear_launch();
  hello.mutable_environment()->clear_world_size();
  absl::MutexLock lock(mu_);
  ABSL_ASSIGN_OR_RETURN(uploader_, Uploader::Open(server_, hello, Uploader::Earlier::kFollowed));
  if (next_progress_ == absl::Time()) next_progress_ = absl::Now() + kProgressEvery;
  sequence_ = last_sequence;
  return absl::OkStatus();
}

absl::Status RunnerPool::EndRank() {
  absl::MutexLock lock(mu_);
  return std::exchange(uploader_, nullptr)->Finish();
}

absl::Status RunnerPool::Run(const DumpFolder& folder, const std::vector<CheckTask>& tasks) {
  {
    absl::MutexLock lock(mu_);
    taken_ = stored_ = 0;
  }
  std::vector<std::thread> threads;
  for (size_t i = 0; i < runners_.size() && i < tasks.size(); ++i) {
    threads.emplace_back([&, i] { Work(*runners_[i], folder, tasks); });
  }
  for (std::thread& thread : threads) thread.join();
  absl::MutexLock lock(mu_);
  return status_;
}

void RunnerPool::Work(Runner& runner, const DumpFolder& folder,
                      const std::vector<CheckTask>& tasks) {
  // Before a task is taken, so that none waits for a process that is still importing torch.
  const absl::Status started = runner.Start().status();
  absl::MutexLock lock(mu_);
  status_.Update(started);
  while (status_.ok() && taken_ < tasks.size()) {
    const size_t position = taken_++;
    const CheckTask& task = tasks[position];
    absl::StatusOr<TaskOutcome> outcome = TaskOutcome::Skipped(task.refusal);
    if (task.refusal.empty()) {
      mu_.unlock();
      outcome = runner.Run(folder, task, problems_);
      mu_.lock();
    }
    status_.Update(outcome.status());
    if (outcome.ok()) waiting_[position] = *std::move(outcome);
    Store(folder, tasks);
  }
}

void RunnerPool::Store(const DumpFolder& folder, const std::vector<CheckTask>& tasks) {
  while (status_.ok() && waiting_.contains(stored_)) {
    status_ = StoreTask(tasks[stored_], std::move(waiting_.extract(stored_).mapped()), sequence_,
                        *uploader_);
    ++stored_;
  }
  const absl::Time now = absl::Now();
  if (now > next_send_) {
    status_.Update(uploader_->Send());
    next_send_ = now + kSendEvery;
  }
  if (now > next_progress_) {
    status_.Update(uploader_->Sync());  // What it says is done then outlasts a power cut.
    Note(folder.path.parent_path().filename().string(), "/", folder.path.filename().string(),
         ": ran ", WithCommas(stored_), " of ", Counted(tasks.size(), "API call"));
    next_progress_ = now + kProgressEvery;
  }
}

}  // namespace probe
