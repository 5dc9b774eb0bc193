#include "server/store/writer.h"

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/completeness/capture_gaps.h"
#include "common/record/monitoring.h"
#include "common/record/record.h"
#include "comparator/analysis/diagnosis/rank_check.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

using keys::Table;

constexpr size_t kRequeuePage = 2000;

void AddGap(const v1::Gap& gap, v1::Attempt& attempt) {
  auto& gaps = *attempt.mutable_gaps();
  const auto same = std::find_if(gaps.rbegin(), gaps.rend(), [&](const v1::Gap& other) {
    return other.reason() == gap.reason() &&
           (other.step() == gap.step() || gaps.size() >= kMostGapsOfAnAttempt);
  });
  if (same == gaps.rend()) {
    *gaps.Add() = gap;
  } else {
    same->set_calls(same->calls() + gap.calls());
    same->set_records(same->records() + gap.records());
  }
}

// Counts as a gap what the client had queued before `batch` and the store has not heard of.
void AddUndelivered(const v1::Batch& batch, stored::Attempt& record) {
  uint64_t calls = record.calls(),
           records = record.attempt().records() + record.monitored().records();
  for (const v1::Gap& gap : record.attempt().gaps()) {
    if (gap.reason() == v1::Gap::REASON_COMPILED_KERNEL) continue;
    calls += gap.calls();
    records += gap.records();
  }
  v1::Gap gap;
  gap.set_reason(v1::Gap::REASON_UNDELIVERED);
  gap.set_calls(batch.earlier_calls() - std::min(calls, batch.earlier_calls()));
  gap.set_records(batch.earlier_records() - std::min(records, batch.earlier_records()));
  if (gap.calls() == 0 && gap.records() == 0) return;
  const auto next = std::ranges::find_if(batch.entries(), &v1::Entry::has_call);
  if (next != batch.entries().end()) gap.set_step(next->call().step());
  AddGap(gap, *record.mutable_attempt());
}

// Leaves a trail by which retention can tell the age of a call.
void NoteTime(const AttemptKey& key, stored::Attempt& record, Database::Batch& batch) {
  constexpr int64_t kSecondsBetweenNotes = 600;
  const int64_t then = record.updated_unix_seconds(), now = absl::ToUnixSeconds(absl::Now());
  if (then / kSecondsBetweenNotes != now / kSecondsBetweenNotes) {
    stored::Progress progress;
    progress.set_last_sequence(record.last_sequence());
    batch.Put(keys::Progress(key, then), progress);
  }
  record.set_updated_unix_seconds(now);
}

bool HasPeers(const stored::Attempt& record) {
  return record.attempt().environment().world_size() > 1;
}

// All that can be worked out about a new call before the store is locked.
struct Arrival {
  // Uses up `call`.
  absl::Status Prepare(const StoreReader& reader, const AttemptKey& key, v1::Call& call) {
    sequence = call.sequence();
    step = call.step();
    bytes = call.SerializeAsString();
    if (IsMonitoring(call)) {
      ABSL_RETURN_IF_ERROR(reader.Resolve(key, call));
      monitoring = IndexOf(key, call);
      return absl::OkStatus();
    }
    ABSL_RETURN_IF_ERROR(reader.Check(key, call));
    if (!GetsVerdict(call)) return absl::OkStatus();
    shared = ConcernsOtherRanks(call);
    ABSL_ASSIGN_OR_RETURN(row, reader.Describe(key, call));
    if (!HasTensorBytes(call)) signature = StripToSignature(key, call);
    return absl::OkStatus();
  }

  uint64_t sequence = 0;
  uint64_t step = 0;
  bool shared = false;
  std::string bytes;
  std::optional<v1::Result> row;  // Unset if it gets no verdict.
  std::optional<Signature> signature;
  std::optional<MonitoringIndex> monitoring;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StoreWriter>> StoreWriter::Create(Database& database,
                                                                 const StoreReader& reader,
                                                                 uint64_t cached_bytes,
                                                                 DiskLimits limits) {
  stored::Counters counters;
  absl::Status status = database.Get(keys::kCounters, counters);
  if (!status.ok() && !absl::IsNotFound(status)) return status;
  // A power cut may have left the deletion of a run, and not its beginning.
  for (const uint32_t run : DeletedRuns(database.folder()).Unfinished()) {
    counters.set_run(std::max(counters.run(), run));
  }
  return std::unique_ptr<StoreWriter>(
      new StoreWriter(database, reader, cached_bytes, limits, std::move(counters)));
}

absl::StatusOr<AttemptKey> StoreWriter::OpenAttempt(const v1::Hello& hello) {
  ABSL_RETURN_IF_ERROR(disk_.Admit(0));
  absl::MutexLock lock(mu_);
  Change change(database_);
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  ABSL_ASSIGN_OR_RETURN(stored::Run run, JobForUpload(reader_, hello, absl::Now()));
  if (run.id() == 0) {
    counters_.set_run(counters_.run() + 1);
    run.set_id(counters_.run());
    change.batch.Put(keys::Run(run.name(), run.job()), run);
    change.batch.Put(keys::Prefix(Table::kRunName, run.id()), ListingKey(run.name(), run.job()));
  }

  if (deleted_.Has(run.id())) return absl::AbortedError("a run of that name is being deleted");

  AttemptKey key{run.id(), hello.rank(), 0};
  bool known = false;
  ABSL_RETURN_IF_ERROR(database_.Scan(
      keys::Rank(key.run, key.rank), "", [&](auto, std::string_view value) -> absl::StatusOr<bool> {
        ABSL_ASSIGN_OR_RETURN(const auto earlier, ParseStored<stored::Attempt>(value));
        known = earlier.token() == hello.token();
        key.attempt = earlier.attempt().attempt() + (known ? 0 : 1);
        return !known;
      }));
  if (hello.has_attempt() && hello.attempt() != key.attempt) {
    return absl::AlreadyExistsError(
        absl::StrCat("the run \"", hello.run(), "\" has other calls of rank ", key.rank));
  }
  if (known) return key;

  stored::Attempt record;
  record.set_token(hello.token());
  record.set_updated_unix_seconds(now);
  record.set_forgets_chunks(hello.forgets_chunks() && !hello.relayed());
  record.set_obeys(!hello.relayed());
  v1::Attempt& attempt = *record.mutable_attempt();
  attempt.set_rank(key.rank);
  attempt.set_attempt(key.attempt);
  *attempt.mutable_environment() = hello.environment();
  record.set_spool_folder(hello.spool_folder());
  attempt.set_started_unix_seconds(hello.started_unix_seconds() > 0 ? hello.started_unix_seconds()
                                                                    : now);
  change.batch.Put(keys::Attempt(key), record);
  ABSL_RETURN_IF_ERROR(Commit(change));
  return key;
}

absl::Status StoreWriter::PutDictionary(const AttemptKey& key, const v1::Dictionary& dictionary) {
  Database::Batch batch(database_);
  for (const v1::Name& name : dictionary.names()) {
    batch.Put(keys::Definition(Table::kName, key, name.id()), name.text());
  }
  for (const v1::Frame& frame : dictionary.frames()) {
    batch.Put(keys::Definition(Table::kFrame, key, frame.id()), frame);
  }
  return deleted_.UnlessDeleted(key.run, [&] { return database_.Write(batch); });
}

absl::StatusOr<std::shared_ptr<ChunkFile>> StoreWriter::ChunkFileOf(uint32_t run) {
  absl::MutexLock lock(files_mu_);
  OpenFile& known = files_[run];
  absl::StatusOr<std::shared_ptr<ChunkFile>> file = known.file.lock();
  if (*file != nullptr && !(*file)->broken()) return file;
  // Chunks must be committed in the order of the file, or a gap could be freed that is not one.
  if (*file == nullptr && known.closed != nullptr) known.closed->WaitForNotification();
  ABSL_RETURN_IF_ERROR(deleted_.UnlessDeleted(run, [&] {
    file = ChunkFile::Open({database_, recent_writes_, disk_, deleted_, reader_.on_damage()}, run);
    return file.status();
  }));
  known = {*file, (*file)->closed()};
  return file;
}

absl::Status StoreWriter::Append(const AttemptKey& key, v1::Batch& batch) {
  // One whose chunks were let in is not refused, or they would fill the store with no call to show.
  if (std::ranges::none_of(batch.entries(), &v1::Entry::has_chunk)) {
    constexpr uint64_t kBytesOfAnEntry = 1024;
    constexpr uint64_t kBytesOfAReading = 192;
    uint64_t bytes = 0;
    for (const v1::Entry& entry : batch.entries()) {
      const v1::Monitoring& monitoring = entry.call().monitoring();
      bytes += kBytesOfAnEntry +
               kBytesOfAReading * (monitoring.readings_size() + monitoring.alerts_size());
    }
    ABSL_RETURN_IF_ERROR(disk_.Admit(bytes));
  }
  // Definitions mean nothing until a call names them, so they go first, with no lock.
  ABSL_RETURN_IF_ERROR(PutDictionary(key, batch.dictionary()));
  std::vector<Arrival> arrivals;
  arrivals.reserve(batch.entries_size());
  for (v1::Entry& entry : *batch.mutable_entries()) {
    if (!entry.has_call()) continue;
    const absl::Status prepared =
        arrivals.emplace_back().Prepare(reader_, key, *entry.mutable_call());
    if (!prepared.ok()) return deleted_.Has(key.run) ? RunWasDeleted() : prepared;
  }

  absl::MutexLock lock(mu_);
  if (deleted_.Has(key.run)) return RunWasDeleted();
  Change change(database_);
  ABSL_ASSIGN_OR_RETURN(stored::Attempt record, reader_.Attempt(key));
  v1::Attempt& attempt = *record.mutable_attempt();
  const uint64_t stored_up_to = record.last_sequence();
  uint64_t last_sequence = stored_up_to;
  bool first_call = stored_up_to == 0;
  NoteTime(key, record, change.batch);
  absl::flat_hash_set<uint64_t> sequences(arrivals.size());
  AddUndelivered(batch, record);
  auto next = arrivals.begin();
  for (const v1::Entry& entry : batch.entries()) {
    Arrival* const call = entry.has_call() ? &*next++ : nullptr;
    if (entry.position() <= record.position()) continue;
    record.set_position(entry.position());
    if (entry.gap().calls() > 0 || entry.gap().records() > 0) AddGap(entry.gap(), attempt);
    if (entry.has_coverage()) *attempt.mutable_coverage() = entry.coverage();
    if (entry.has_shortfall()) *attempt.mutable_shortfall() = entry.shortfall();
    if (entry.goodbye()) attempt.set_finished(true);
    if (entry.goodbye() && HasPeers(record) && !(first_call && record.has_monitored()))
      MarkDue(key.run, record.last_step(), change);
    if (call == nullptr) continue;
    const std::string call_key = keys::Call(Table::kCall, {key, call->sequence});
    if (!sequences.insert(call->sequence).second ||
        (call->sequence <= stored_up_to && database_.Get(call_key).ok())) {
      return absl::InvalidArgumentError(
          absl::StrCat("two calls have the sequence ", call->sequence));
    }
    // Its steps are the monitor's own, and nothing that reads calls is to meet it.
    if (call->monitoring) {
      ABSL_RETURN_IF_ERROR(
          AddMonitoring(key, entry.call(), call->bytes, *call->monitoring, record, change));
      continue;
    }
    last_sequence = std::max(last_sequence, call->sequence);
    change.batch.Put(call_key, call->bytes);
    if (HasPeers(record)) {
      if (std::exchange(first_call, false) || call->step > record.last_step())
        OpenStep(key, call->step, record, change);
      if (call->shared) IndexShared({key, call->sequence}, call->step, change);
    }
    NoteChunks(key.run, entry.call());
    if (call->step > record.last_step()) {
      record.set_step_before_last(record.last_step());
      record.set_last_step(call->step);
    }
    // Looked up under the lock, so that a recheck finds every verdict from before it.
    const auto known = call->signature ? known_verdicts_.Find(*call->signature) : nullptr;
    if (call->row) record.set_calls(record.calls() + 1);
    if (!call->row) {
      attempt.set_records(attempt.records() + 1);
    } else if (entry.has_verdict()) {
      if (entry.verdict().outcome() != v1::OUTCOME_SKIP) {
        ABSL_RETURN_IF_ERROR(MarkAbsentChunksRemoved(key.run, entry.call(), change));
      }
      AddVerdict(key.run, *call->row, entry.verdict(), change);
    } else if (known != nullptr) {
      AddVerdict(key.run, *call->row, *known, change);
    } else {
      Enqueue(key.run, *call->row, change);
    }
  }
  record.set_last_sequence(last_sequence);
  change.batch.Put(keys::Attempt(key), record);
  return Commit(change);
}

absl::StatusOr<uint32_t> StoreWriter::GiveOrder(
    uint32_t run, v1::Control order, absl::FunctionRef<bool(const AttemptKey&)> connected) {
  absl::MutexLock lock(mu_);
  Database::Batch batch(database_);
  ABSL_ASSIGN_OR_RETURN(std::vector<stored::Attempt> records, reader_.Attempts(run));
  order.set_serial(1);
  for (const stored::Attempt& record : records) {
    order.set_serial(std::max(order.serial(), record.order().serial() + 1));
  }
  const absl::flat_hash_set<uint32_t> wanted(order.ranks().begin(), order.ranks().end());
  absl::flat_hash_set<uint32_t> reached;
  for (stored::Attempt& record : records) {
    const AttemptKey key{run, record.attempt().rank(), record.attempt().attempt()};
    if (!record.obeys() || record.attempt().finished() || !connected(key)) continue;
    if (!wanted.empty() && !wanted.contains(key.rank)) continue;
    *record.mutable_order() = order;
    batch.Put(keys::Attempt(key), record);
    reached.insert(key.rank);
  }
  ABSL_RETURN_IF_ERROR(database_.Write(batch));
  ABSL_RETURN_IF_ERROR(database_.Sync());  // A serial is never used twice.
  return reached.size();
}

absl::Status StoreWriter::RecordVerdicts(std::span<Judged> verdicts) {
  absl::MutexLock lock(mu_);
  Change change(database_);
  for (auto& [ticket, run, pending, verdict] : verdicts) {
    change.batch.Delete(keys::Queue(ticket));
    if (deleted_.Has(run)) continue;
    change.batch.Delete(keys::Result(run, pending));
    change.tallies.Remove(run, pending);
    ABSL_ASSIGN_OR_RETURN(const Hold hold,
                          HoldIfDamaged(CallKey::Of(run, pending.id()), verdict, change));
    hold == Hold::kWorthRetrying ? Enqueue(run, pending, change)
                                 : AddVerdict(run, pending, verdict, change);
  }
  return Commit(change);
}

absl::StatusOr<uint64_t> StoreWriter::Requeue(const stored::Run& run, uint64_t* kept) {
  Database::Batch start(database_);
  start.Put(keys::Run(run.name(), run.job()), run);
  start.DeletePrefix(keys::Prefix(Table::kJudged, run.id()));
  start.DeletePrefix(keys::Prefix(Table::kNotice, run.id()));
  ABSL_RETURN_IF_ERROR(deleted_.UnlessDeleted(run.id(), [&] { return database_.Write(start); }));

  // In the calls' own order, in which workers find their tensors still cached. A page at a time, so
  // that ingest goes on.
  uint64_t queued = 0;
  std::string next;
  for (size_t count = kRequeuePage; count == kRequeuePage;) {
    absl::MutexLock lock(mu_);
    if (deleted_.Has(run.id())) return RunWasDeleted();
    EndWatchOf(run.id());
    Change change(database_);
    ABSL_ASSIGN_OR_RETURN(const stored::Removals removals, reader_.Removals(run.id()));
    count = 0;
    const auto requeue = [&](std::string_view at, std::string_view value)
                             ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) -> absl::StatusOr<bool> {
      next = std::string(at) + '\0';
      ABSL_ASSIGN_OR_RETURN(const auto verdict, ParseStored<v1::Verdict>(value));
      ABSL_ASSIGN_OR_RETURN(const bool requeued, RequeueCall(keys::ParseCall(at), verdict,
                                                             removals.serial() != 0, change));
      if (requeued) {
        ++queued;
      } else if (kept != nullptr) {
        ++*kept;
      }
      return ++count < kRequeuePage;
    };
    ABSL_RETURN_IF_ERROR(
        database_.Scan(keys::Prefix(Table::kVerdict, run.id()), std::string(next), requeue));
    ABSL_RETURN_IF_ERROR(Commit(change));
  }
  ABSL_RETURN_IF_ERROR(database_.Sync());
  return queued;
}

absl::StatusOr<bool> StoreWriter::RequeueCall(const CallKey& key, const v1::Verdict& verdict,
                                              bool thinned, Change& change) {
  const uint32_t run = key.attempt.run;
  ABSL_ASSIGN_OR_RETURN(const v1::Call call, reader_.Call(key));
  ABSL_ASSIGN_OR_RETURN(const v1::Result pending, reader_.Describe(key.attempt, call));
  v1::Result row = pending;
  *row.mutable_verdict() = verdict;
  ABSL_ASSIGN_OR_RETURN(const bool removed, thinned ? TensorsRemoved(database_, run, call) : false);
  if (removed) {
    counters_.set_verdict(counters_.verdict() + 1);
    change.batch.Put(keys::Judged(run, counters_.verdict()), keys::Result(run, row));
    return false;
  }
  // Its tensors may turn out to be damaged.
  if (verdict.outcome() != v1::OUTCOME_SKIP && HasTensorBytes(call)) {
    change.batch.Put(keys::Call(Table::kEarlierVerdict, key), verdict);
  }
  change.batch.Delete(keys::Call(Table::kVerdict, key));
  change.batch.Delete(keys::Result(run, row));
  change.tallies.Remove(run, row);
  Enqueue(run, pending, change);
  if (ConcernsOtherRanks(call)) {
    ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, reader_.Attempt(key.attempt));
    if (HasPeers(record)) IndexShared(key, call.step(), change);
  }
  return true;
}

void StoreWriter::Enqueue(uint32_t run, const v1::Result& pending, Change& change) {
  counters_.set_ticket(counters_.ticket() + 1);
  change.batch.Put(keys::Queue(counters_.ticket()),
                   keys::Call(Table::kCall, CallKey::Of(run, pending.id())));
  change.batch.Put(keys::Result(run, pending), pending);
  change.tallies.Add(run, pending);
}

void StoreWriter::AddVerdict(uint32_t run, v1::Result& row, const v1::Verdict& verdict,
                             Change& change) {
  *row.mutable_verdict() = verdict;
  row.mutable_verdict()->clear_outputs();
  PlaceFinding(row);
  const std::string row_key = keys::Result(run, row);
  counters_.set_verdict(counters_.verdict() + 1);
  change.batch.Put(row_key, row);
  change.batch.Put(keys::Judged(run, counters_.verdict()), row_key);
  change.batch.Put(keys::Call(Table::kVerdict, CallKey::Of(run, row.id())), verdict);
  change.tallies.Add(run, row);
  if (verdict.outcome() != v1::OUTCOME_FAIL) return;
  v1::Failure& failure = change.failures.emplace_back(run, v1::Failure()).second;
  failure.set_op(row.op());
  failure.set_cause(verdict.cause());
  failure.set_step(row.step());
}

absl::Status StoreWriter::Commit(Change& change) {
  ABSL_RETURN_IF_ERROR(change.tallies.AddTo(change.batch, database_));
  change.batch.Put(keys::kCounters, counters_);
  ABSL_RETURN_IF_ERROR(notices_.WriteWith(change.batch, change.failures));
  NoteDescribed(change);
  return absl::OkStatus();
}

}  // namespace probe
