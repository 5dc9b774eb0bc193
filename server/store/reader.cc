#include "server/store/reader.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/record/arithmetic.h"
#include "common/record/jobs.h"
#include "common/record/limits.h"
#include "common/record/record.h"
#include "common/record/verdict_text.h"
#include "server/store/chunk_file.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

using keys::Table;

constexpr size_t kCachedBytes = 64 << 20;
constexpr size_t kMaxStackDepth = 256;
constexpr size_t kChunkGroupBytes = 2 << 20;

template <typename Message>
absl::StatusOr<std::vector<Message>> ReadAll(const Database& database, const std::string& prefix,
                                             std::string_view start, size_t limit) {
  std::vector<Message> messages;
  ABSL_RETURN_IF_ERROR(
      database.Scan(prefix, start, [&](auto, std::string_view value) -> absl::StatusOr<bool> {
        ABSL_ASSIGN_OR_RETURN(messages.emplace_back(), ParseStored<Message>(value));
        return messages.size() < limit;
      }));
  return messages;
}

bool Every(const v1::Name&) { return true; }

absl::Status Undefined(const absl::Status& status, std::string_view what, uint32_t id) {
  if (!absl::IsNotFound(status)) return status;
  return absl::InvalidArgumentError(absl::StrCat(what, " ", id, " is used but not defined"));
}

}  // namespace

absl::StatusOr<std::vector<stored::Run>> StoreReader::JobsOfRun(std::string_view run) const {
  std::vector<stored::Run> jobs;
  ABSL_RETURN_IF_ERROR(
      database_.Scan(keys::Run(run), "", [&](auto, std::string_view value) -> absl::StatusOr<bool> {
        ABSL_ASSIGN_OR_RETURN(stored::Run job, ParseStored<stored::Run>(value));
        if (job.name() != run) return false;  // Another run, whose name begins alike.
        jobs.push_back(std::move(job));
        return true;
      }));
  std::ranges::sort(jobs, std::greater(), [](const stored::Run& job) {
    return std::pair(job.started_unix_micros(), job.id());
  });
  return jobs;
}

absl::StatusOr<std::vector<stored::Run>> StoreReader::FindJobs(std::string_view name) const {
  // A job comes first, so that nobody can hide it behind a run that is named like it.
  const std::optional<JobNameParts> parts = SplitJobName(name);
  if (parts) {
    stored::Run job;
    absl::Status found = database_.Get(keys::Run(ListingKey(parts->run, parts->id)), job);
    if (found.ok()) return std::vector{std::move(job)};
    if (!absl::IsNotFound(found)) return found;
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<stored::Run> jobs, JobsOfRun(name));
  if (!jobs.empty()) return jobs;
  const std::string_view run = (parts ? parts->run : name).substr(0, 256);
  if (parts) {
    ABSL_ASSIGN_OR_RETURN(jobs, JobsOfRun(run));
    if (!jobs.empty()) {
      return absl::NotFoundError(absl::StrCat("the run \"", run, "\" has no job ", parts->id,
                                              "; `probe runs --all` lists its jobs"));
    }
  }
  ABSL_ASSIGN_OR_RETURN(const auto runs, Runs("", 1000));
  std::vector<std::string> names;
  names.reserve(runs.size());
  for (const stored::Run& other : runs) names.push_back(other.name());
  const auto nearest = Nearest(run, names);
  return absl::NotFoundError(
      absl::StrCat("there is no run \"", Printable(run), "\"; ",
                   nearest ? "did you mean \"" + *nearest + "\"?" : "`probe runs` lists them"));
}

absl::StatusOr<stored::Run> StoreReader::FindRun(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(std::vector<stored::Run> jobs, FindJobs(name));
  return std::move(jobs.front());
}

absl::StatusOr<stored::Run> StoreReader::RunWithId(uint32_t id) const {
  ABSL_ASSIGN_OR_RETURN(const std::string key, database_.Get(keys::Prefix(Table::kRunName, id)));
  stored::Run job;
  ABSL_RETURN_IF_ERROR(database_.Get(keys::Run(key), job));
  return job;
}

absl::StatusOr<std::vector<stored::Run>> StoreReader::Runs(std::string_view first,
                                                           size_t limit) const {
  return ReadAll<stored::Run>(database_, keys::Prefix(Table::kRun), keys::Run(first), limit);
}

absl::StatusOr<stored::Attempt> StoreReader::Attempt(const AttemptKey& key) const {
  stored::Attempt attempt;
  ABSL_RETURN_IF_ERROR(database_.Get(keys::Attempt(key), attempt));
  return attempt;
}

absl::StatusOr<std::vector<stored::Attempt>> StoreReader::Attempts(uint32_t run) const {
  return ReadAll<stored::Attempt>(database_, keys::Prefix(Table::kAttempt, run), "", SIZE_MAX);
}

absl::StatusOr<stored::Removals> StoreReader::Removals(uint32_t run) const {
  stored::Removals removals;
  const absl::Status status = database_.Get(keys::Prefix(Table::kRemovals, run), removals);
  if (!absl::IsNotFound(status)) ABSL_RETURN_IF_ERROR(status);
  return removals;
}

uint64_t StoreReader::RunBytes(uint32_t run) const {
  return BytesOnDisk(ChunkPath(database_.folder(), run)) + database_.ApproximateBytes(run);
}

absl::StatusOr<v1::Call> StoreReader::Call(const CallKey& key) const {
  v1::Call call;
  const absl::Status status = database_.Get(keys::Call(Table::kCall, key), call);
  if (absl::IsNotFound(status)) {
    return absl::NotFoundError(absl::StrCat("the run has no call ", key.attempt.rank, ":",
                                            key.attempt.attempt, ":", key.sequence));
  }
  ABSL_RETURN_IF_ERROR(status);
  ABSL_RETURN_IF_ERROR(Resolve(key.attempt, call));
  return call;
}

absl::StatusOr<v1::Verdict> StoreReader::Verdict(const CallKey& key) const {
  v1::Verdict verdict;
  const absl::Status status = database_.Get(keys::Call(Table::kVerdict, key), verdict);
  if (absl::IsNotFound(status)) return PendingVerdict();
  ABSL_RETURN_IF_ERROR(status);
  return verdict;
}

absl::StatusOr<v1::Frame> StoreReader::Frame(const AttemptKey& key, uint32_t id) const {
  v1::Frame frame;
  const absl::Status status = database_.Get(keys::Definition(Table::kFrame, key, id), frame);
  ABSL_RETURN_IF_ERROR(Undefined(status, "frame", id));
  ABSL_RETURN_IF_ERROR(ResolveNames(key, frame, Every));
  return frame;
}

absl::StatusOr<std::vector<v1::Frame>> StoreReader::Stack(const AttemptKey& key,
                                                          uint32_t frame) const {
  std::vector<v1::Frame> stack;
  for (; frame != 0 && stack.size() < kMaxStackDepth; frame = stack.back().caller()) {
    ABSL_ASSIGN_OR_RETURN(stack.emplace_back(), Frame(key, frame));
  }
  return stack;
}

const std::string& StoreReader::Keep(Cache& cache, const Cache::key_type& key,
                                     std::string text) const {
  if (cached_bytes_ > kCachedBytes) {
    names_ = sources_ = {};
    cached_bytes_ = 0;
  }
  cached_bytes_ += 2 * sizeof(Cache::value_type) + text.size();
  return cache[key] = std::move(text);
}

absl::StatusOr<const std::string*> StoreReader::Text(const AttemptKey& key, uint32_t name) const {
  if (const auto found = names_.find({key, name}); found != names_.end()) return &found->second;
  absl::StatusOr<std::string> text = database_.Get(keys::Definition(Table::kName, key, name));
  if (!text.ok()) return Undefined(text.status(), "name", name);
  return &Keep(names_, {key, name}, *std::move(text));
}

template <typename Message, typename Wanted>
absl::Status StoreReader::ResolveNames(const AttemptKey& key, Message& message,
                                       Wanted wanted) const {
  absl::Status status;
  uint64_t bytes = 0;
  absl::MutexLock lock(mu_);
  ForEachName(message, [&](v1::Name& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    const absl::StatusOr<const std::string*> text = Text(key, name.id());
    if (!text.ok()) return status.Update(text.status());
    bytes += (*text)->size();
    if (bytes <= kMaxCallTextBytes && wanted(name)) name.set_text(**text);
  });
  if (bytes > kMaxCallTextBytes)
    return OverLimit(bytes, "bytes of names in a call", kMaxCallTextBytes);
  return status;
}

absl::Status StoreReader::Resolve(const AttemptKey& key, v1::Call& call) const {
  return ResolveNames(key, call, Every);
}

absl::Status StoreReader::Check(const AttemptKey& key, v1::Call& call) const {
  const bool listed = GetsVerdict(call);
  ABSL_RETURN_IF_ERROR(ResolveNames(key, call, [&](const v1::Name& name) {
    return listed && (&name == &call.op().name() || &name == &call.api().name() ||
                      &name == &call.module().name());
  }));
  return listed ? absl::OkStatus() : Source(key, call.frame()).status();
}

absl::StatusOr<std::string> StoreReader::Source(const AttemptKey& key, uint32_t frame) const {
  if (frame == 0) return "";
  {
    absl::MutexLock lock(mu_);
    if (const auto found = sources_.find({key, frame}); found != sources_.end())
      return found->second;
  }
  ABSL_ASSIGN_OR_RETURN(const auto stack, Stack(key, frame));
  const auto own = std::ranges::find(stack, false, &v1::Frame::library);
  const v1::Frame& shown = own == stack.end() ? stack.front() : *own;
  absl::MutexLock lock(mu_);
  return Keep(sources_, {key, frame}, absl::StrCat(shown.file().text(), ":", shown.line()));
}

absl::StatusOr<v1::Result> StoreReader::Describe(const AttemptKey& key,
                                                 const v1::Call& call) const {
  v1::Result result;
  result.mutable_id()->set_rank(key.rank);
  result.mutable_id()->set_attempt(key.attempt);
  result.mutable_id()->set_sequence(call.sequence());
  result.set_name(CallName(call));
  result.set_op(call.op().name().text());
  result.set_api(ApiName(call));
  result.set_module(ModuleName(call));
  ABSL_ASSIGN_OR_RETURN(*result.mutable_source(), Source(key, call.frame()));
  result.set_step(call.step());
  result.set_phase(call.phase());
  if (!GetsVerdict(call)) return result;
  *result.mutable_verdict() = PendingVerdict();
  result.set_arithmetic(ArithmeticOf(call));
  return result;
}

void PlaceFinding(v1::Result& result) {
  const v1::Verdict& verdict = result.verdict();
  result.set_module(ModuleOfFinding(result.module(), verdict));
  if (!verdict.source().empty()) result.set_source(verdict.source());
}

absl::StatusOr<QueueTickets> StoreReader::QueueEnds() const {
  stored::Counters counters;
  ABSL_RETURN_IF_ERROR(database_.Get(keys::kCounters, counters));
  QueueTickets tickets{counters.ticket() + 1, counters.ticket()};
  ABSL_RETURN_IF_ERROR(database_.Scan(keys::Prefix(Table::kQueue), keys::Queue(oldest_pending_),
                                      [&](std::string_view key, auto) {
                                        tickets.oldest_pending = keys::ParseQueue(key);
                                        return false;
                                      }));
  oldest_pending_ = tickets.oldest_pending;
  return tickets;
}

absl::Status StoreReader::ReadChunks(uint32_t run, std::string_view digests,
                                     absl::FunctionRef<bool(Chunks&)> take) const {
  if (digests.size() % sizeof(Digest) != 0) {
    return absl::InvalidArgumentError("each digest must have 16 bytes");
  }
  ChunkReader file(database_, run, on_damage_);
  while (!digests.empty()) {
    Chunks group;
    for (size_t bytes = 0; bytes < kChunkGroupBytes && !digests.empty();) {
      const std::string_view digest = digests.substr(0, sizeof(Digest));
      digests.remove_prefix(digest.size());
      const absl::StatusOr<absl::Cord> data = file.Read(digest);
      if (!data.ok()) return group.empty() || take(group) ? data.status() : ReaderHasGone();
      v1::Chunk& chunk = *group.Add();
      chunk.set_digest(digest);
      chunk.set_data(*data);
      bytes += data->size() + digest.size();
    }
    if (!take(group)) return ReaderHasGone();
  }
  return absl::OkStatus();
}

v1::Verdict PendingVerdict() {
  v1::Verdict verdict;
  verdict.set_outcome(v1::OUTCOME_PENDING);
  verdict.set_reason("not judged yet");
  return verdict;
}

}  // namespace probe
