#include "server/admin/store_check.h"

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "common/backup/backup_folder.h"
#include "common/backup/store_report.h"
#include "common/record/record.h"
#include "server/admin/monitoring_check.h"
#include "server/log.h"
#include "server/store/chunk_file.h"
#include "server/store/chunk_index.h"
#include "server/store/jobs.h"
#include "server/store/migration.h"
#include "server/store/reader.h"
#include "server/store/tally.h"

namespace probe {
namespace {

using keys::Table;
using Report = v1::CheckStoreResponse;

// Keeps the answer within a message.
constexpr int kMostDamage = 1000;

void AddDamage(Report& report, std::string_view run, std::string_view kind, std::string_view text) {
  auto& all = *report.mutable_damage();
  auto same = std::find_if(all.rbegin(), all.rend(), [&](const Report::Damage& damage) {
    return all.size() >= kMostDamage || (damage.run() == run && damage.kind() == kind);
  });
  Report::Damage& damage = same == all.rend() ? *all.Add() : *same;
  damage.set_count(damage.count() + 1);
  if (damage.count() > 1) return;
  damage.set_run(run);
  damage.set_kind(kind);
  damage.set_first(ValidUtf8(text.substr(0, 1000)));
}

std::string Text(const CallKey& key) {
  return absl::StrCat("call ", key.attempt.rank, ":", key.attempt.attempt, ":", key.sequence);
}

class Checker {
 public:
  Checker(const Database& snapshot, absl::FunctionRef<bool()> cancelled,
          const DamageListener& on_damage)
      : database_(snapshot),
        reader_(snapshot, on_damage),
        deleted_(snapshot.folder()),
        cancelled_(cancelled) {}

  absl::StatusOr<Report> Check() {
    Expect("database", database_.VerifyFiles());
    if (const absl::Status read = database_.Get(keys::kCounters, counters_);
        !absl::IsNotFound(read)) {
      Expect("record", read);
    }
    Each(keys::Prefix(Table::kQueue),
         [&](auto key, auto value) { return CheckTicket(key, value); });
    Each(keys::Prefix(Table::kRun), [&](auto, std::string_view value) -> absl::Status {
      ABSL_RETURN_IF_ERROR(ParseStored(value, run_));
      runs_.insert(run_.id());
      if (!deleted_.Has(run_.id())) CheckRun();
      run_.Clear();
      return absl::OkStatus();
    });
    CheckStrays();
    if (stopped_) return absl::CancelledError("the check was cancelled");
    return report_;
  }

 private:
  // What a run's calls add up to.
  struct Sums {
    std::map<std::string, stored::Tally> tallies;
    std::map<AttemptKey, uint64_t> records;
    uint64_t pending = 0;
    uint64_t judged = 0;
  };

  template <typename... Parts>
  void Damage(std::string_view kind, const Parts&... parts) {
    AddDamage(report_, run_.name(), kind, absl::StrCat(parts...));
  }

  void Expect(std::string_view kind, const absl::Status& status) {
    if (!status.ok()) Damage(kind, status.message());
  }

  bool GoOn() {
    constexpr uint64_t kAskEvery = 256;
    if (++looked_at_ % kAskEvery == 0 && cancelled_()) stopped_ = true;
    return !stopped_;
  }

  // Returns how many records there were.
  uint64_t Each(const std::string& prefix,
                absl::FunctionRef<absl::Status(std::string_view, std::string_view)> visit) {
    uint64_t count = 0;
    Expect("database",
           database_.Scan(prefix, "", [&](std::string_view key, std::string_view value) {
             ++count;
             Expect("record", visit(key, value));
             return GoOn();
           }));
    return count;
  }

  void ExpectCount(Table table, std::string_view what, uint64_t wanted) {
    const uint64_t count =
        Each(keys::Prefix(table, run_.id()), [](auto, auto) { return absl::OkStatus(); });
    if (count != wanted)
      Damage("result", "it has ", count, " ", what, " where its calls give ", wanted);
  }

  absl::Status CheckTicket(std::string_view ticket, std::string_view call) {
    const CallKey key = keys::ParseCall(call);
    if (deleted_.Has(key.attempt.run)) return absl::OkStatus();
    ++queued_[key.attempt.run];
    if (keys::ParseQueue(ticket) > counters_.ticket())
      Damage("totals", "a ticket is beyond the counter");
    if (!database_.Get(call).ok() || database_.Get(keys::Call(Table::kVerdict, key)).ok()) {
      Damage("queue", "the queue holds a call that is missing, or has a verdict");
    }
    return absl::OkStatus();
  }

  void CheckRun() {
    const uint32_t run = run_.id();
    report_.set_runs(report_.runs() + 1);
    if (run > counters_.run()) Damage("totals", "its id is beyond the counter");
    if (database_.Get(keys::Prefix(Table::kRunName, run)).value_or("") !=
        ListingKey(run_.name(), run_.job())) {
      Damage("missing_name", "its id does not lead to its name");
    }
    Expect("database", CheckChunks());
    Sums sums;
    Each(keys::Prefix(Table::kCall, run),
         [&](auto key, auto value) { return CheckCall(keys::ParseCall(key), value, sums); });
    ExpectCount(Table::kResult, "results", sums.judged + sums.pending);
    ExpectCount(Table::kVerdict, "verdicts", sums.judged);
    if (queued_[run] != sums.pending) {
      Damage("queue", "the queue has ", queued_[run], " of its calls, and ", sums.pending,
             " have no verdict");
    }
    CheckTotals(sums);
    Expect(
        "database",
        CheckMonitoring(
            reader_, run, [&](std::string_view kind, std::string_view text) { Damage(kind, text); },
            [&] { return GoOn(); }));
  }

  absl::Status CheckChunks() {
    ChunkReader file(database_, run_.id(), reader_.on_damage());
    const auto read = [&](std::string_view digest) {
      absl::StatusOr<absl::Cord> bytes = file.Read(digest);
      Expect("chunk", bytes.status());
      if (bytes.ok()) report_.set_chunk_bytes(report_.chunk_bytes() + bytes->size());
      return GoOn();
    };
    for (uint64_t offset = 0; !stopped_;) {
      ABSL_ASSIGN_OR_RETURN(const auto chunks, ChunksFrom(database_, run_.id(), offset));
      if (chunks.empty()) break;
      offset = chunks.back().offset + 1;
      for (auto chunk = chunks.begin(); chunk != chunks.end() && read(View(chunk->digest));)
        ++chunk;
    }
    return absl::OkStatus();
  }

  absl::Status CheckCall(const CallKey& key, std::string_view value, Sums& sums) {
    ABSL_ASSIGN_OR_RETURN(v1::Call call, ParseStored<v1::Call>(value));
    absl::Status named = reader_.Resolve(key.attempt, call);
    const absl::StatusOr<v1::Result> described = reader_.Describe(key.attempt, call);
    named.Update(described.status());
    if (!named.ok()) Damage("missing_name", Text(key), ": ", named.message());

    std::vector<std::string_view> missing;
    ForEachDigest(call, [&](std::string_view digest) {
      if (StateOfChunk(database_, run_.id(), digest).value_or(ChunkState::kUnknown) ==
          ChunkState::kUnknown) {
        missing.push_back(digest);
      }
    });
    sums.records[key.attempt] += GetsVerdict(call) ? 0 : 1;
    v1::Verdict verdict;
    if (GetsVerdict(call)) {
      report_.set_calls(report_.calls() + 1);
      ABSL_ASSIGN_OR_RETURN(verdict, reader_.Verdict(key));
      ++(verdict.outcome() == v1::OUTCOME_PENDING ? sums.pending : sums.judged);
      if (named.ok()) CheckResult(key, *described, verdict, sums);
    }
    if (missing.empty()) return absl::OkStatus();
    if (verdict.outputs().empty()) {
      report_.set_incomplete_calls(report_.incomplete_calls() + 1);
    } else {
      Damage("missing_chunk", Text(key), " was judged on tensors that the store no longer has");
      for (const std::string_view digest : missing) {
        if (reader_.on_damage()) reader_.on_damage()({run_.id(), digest, {}, kChunkIsMissing});
      }
    }
    return absl::OkStatus();
  }

  void CheckResult(const CallKey& key, v1::Result row, const v1::Verdict& verdict, Sums& sums) {
    *row.mutable_verdict() = verdict;
    Merge(TallyOf(row), sums.tallies[keys::Tally(run_.id(), row)]);
    v1::Result listed;
    if (!database_.Get(keys::Result(run_.id(), row), listed).ok() || listed.op() != row.op() ||
        listed.verdict().reason() != verdict.reason()) {
      Damage("result", Text(key), " is not listed with its verdict");
    }
  }

  void CheckTotals(Sums& sums) {
    const auto compare = [&](const stored::Tally& kept, const stored::Tally& found) {
      if (kept.calls() == found.calls() && kept.views() == found.views() &&
          kept.accepted() == found.accepted())
        return;
      const v1::Result& first = kept.has_first() ? kept.first() : found.first();
      Damage("totals", "the totals of ", first.op(), " with the verdict ",
             Word(first.verdict().outcome()), " disagree with its calls: ", kept.calls(),
             " against ", found.calls());
    };
    Each(keys::Prefix(Table::kTally, run_.id()),
         [&](std::string_view key, std::string_view value) -> absl::Status {
           ABSL_ASSIGN_OR_RETURN(const auto kept, ParseStored<stored::Tally>(value));
           compare(kept, std::exchange(sums.tallies[std::string(key)], {}));
           return absl::OkStatus();
         });
    for (const auto& [key, found] : sums.tallies) compare({}, found);

    Each(keys::Prefix(Table::kAttempt, run_.id()),
         [&](auto, std::string_view value) -> absl::Status {
           ABSL_ASSIGN_OR_RETURN(const auto record, ParseStored<stored::Attempt>(value));
           const v1::Attempt& attempt = record.attempt();
           const AttemptKey key{run_.id(), attempt.rank(), attempt.attempt()};
           if (attempt.records() != sums.records[key]) {
             Damage("totals", "rank ", key.rank, " counts ", attempt.records(),
                    " records, and has ", sums.records[key]);
           }
           sums.records.erase(key);
           return absl::OkStatus();
         });
    for (const auto& [key, records] : sums.records) {
      Damage("record", "attempt ", key.attempt, " of rank ", key.rank, " has calls and no record");
    }
  }

  // Looks at one key of each run in each table.
  void CheckStrays() {
    for (const Table table : keys::kTablesOfRuns) {
      for (std::string next = keys::Prefix(table); !next.empty();) {
        Expect("database",
               database_.Scan(
                   keys::Prefix(table), std::exchange(next, ""), [&](std::string_view key, auto) {
                     const uint32_t run = keys::ParseRun(key);
                     if (!runs_.contains(run) && !deleted_.Has(run)) {
                       Damage("stray", "there are records of a run with the id ", run,
                              ", and no such run");
                     }
                     next =
                         std::max(keys::After(keys::Prefix(table, run)), std::string(key) + '\0');
                     return false;
                   }));
      }
    }
  }

  const Database& database_;
  const StoreReader reader_;
  const DeletedRuns deleted_;
  const absl::FunctionRef<bool()> cancelled_;
  Report report_;
  stored::Counters counters_;
  stored::Run run_;  // The one that is being checked, if any.
  std::set<uint32_t> runs_;
  std::map<uint32_t, uint64_t> queued_;  // By run.
  uint64_t looked_at_ = 0;
  bool stopped_ = false;
};

absl::Status CheckBackupFiles(const std::string& folder, Report& report) {
  const absl::StatusOr<v1::BackupList> list = ReadBackupList(folder);
  if (absl::IsDataLoss(list.status())) {
    AddDamage(report, "", "backup_file", list.status().message());
  } else if (!list.ok()) {
    return absl::IsNotFound(list.status()) ? absl::OkStatus() : list.status();
  } else {
    for (const v1::StoreFile& file : list->files()) {
      const absl::Status read =
          ReadListedFile(folder, file, [](auto, auto) { return absl::OkStatus(); });
      if (absl::IsPermissionDenied(read)) return read;
      if (!read.ok()) AddDamage(report, "", "backup_file", read.message());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> CheckStore(const Database& database, absl::FunctionRef<bool()> cancelled,
                                  const DamageListener& on_damage) {
  return Checker(*database.Snapshot(), cancelled, on_damage).Check();
}

absl::StatusOr<Report> CheckStoreAndRemember(Database& database, StoreWriter& writer,
                                             absl::FunctionRef<bool()> cancelled) {
  for (const uint32_t run : DamagedRuns(database).value_or(std::vector<uint32_t>())) {
    writer.HealFrom(run, MarkedChunks(database, run).value_or(""));
  }
  ABSL_ASSIGN_OR_RETURN(Report report,
                        CheckStore(database, cancelled,
                                   [&](const DamagedChunk& chunk) { writer.NoteDamage(chunk); }));
  std::string first;
  for (const Report::Damage& damage : report.damage()) {
    // Those have marks of their own.
    if (damage.kind() == "chunk" || damage.kind() == "missing_chunk") continue;
    const std::string text = DamageText(damage);
    LogSparingly(Level::kError, "store_damaged", text,
                 {{"run", damage.run()}, {"kind", damage.kind()}});
    if (first.empty()) first = text;
  }
  // A store that is full or damaged may refuse this, and the report is wanted all the same.
  if (first != database.Get(keys::kDamagedRecords).value_or("")) {
    Database::Batch batch(database);
    first.empty() ? batch.Delete(keys::kDamagedRecords) : batch.Put(keys::kDamagedRecords, first);
    database.Write(batch).IgnoreError();
  }
  database.Sync().IgnoreError();
  return report;
}

absl::StatusOr<Report> CheckStoppedStore(const std::string& folder) {
  Report report;
  ABSL_RETURN_IF_ERROR(CheckBackupFiles(folder, report));
  const absl::StatusOr<std::unique_ptr<const Database>> database = Database::Inspect(folder);
  if (!database.ok()) {
    if (!absl::IsDataLoss(database.status()) && report.damage().empty()) return database.status();
    AddDamage(report, "", "database", database.status().message());
    return report;
  }
  ABSL_RETURN_IF_ERROR(CheckReadableUnmigrated(**database));
  ABSL_ASSIGN_OR_RETURN(const Report found, CheckStore(**database, [] { return false; }));
  report.MergeFrom(found);
  return report;
}

int ReportOnStoppedStore(const std::string& folder, bool json) {
  const absl::StatusOr<Report> report = CheckStoppedStore(folder);
  if (!report.ok()) {
    LogEvent(Level::kError, "cannot_check", report.status().message());
    return 2;
  }
  PrintStoreReport(*report, json);
  return report->damage().empty() ? 0 : 1;
}

}  // namespace probe
