#include "comparator/analysis/diagnosis/dtensor_check.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/record/across_ranks.h"
#include "common/record/limits.h"
#include "common/record/verdict.h"
#include "comparator/analysis/diagnosis/dtensor_pairing.h"

namespace probe {
namespace {

// Enough calls to keep several workers busy.
constexpr size_t kCallsInBatch = 64;
constexpr size_t kRecordBytesInBatch = 8 << 20;
constexpr uint64_t kMostRecordsInside = 100'000;

// Whether the verdict of a local call accounts for that of the DTensor call around it.
bool Accounts(const v1::Verdict& local, const v1::Verdict& whole) {
  // The two allowances differ a little, so an error that is near the one may be beyond the other.
  constexpr double kSimilarScore = 4;
  return local.outcome() == v1::OUTCOME_FAIL || local.accepted() ||
         (local.outcome() == v1::OUTCOME_WARN && whole.score() <= kSimilarScore * local.score());
}

// One step of one job.
class DTensorStep {
 public:
  DTensorStep(DTensorJudge& judge, RankCheck::Sink sink) : judge_(judge), sink_(sink) {}

  absl::Status Add(std::vector<DTensorRecord> records) {
    if (!decided_) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const bool passed, HavePassed(records));
    if (passed) return absl::OkStatus();
    size_t bytes = 0;
    for (const DTensorRecord& record : records) bytes += record.call.ByteSizeLong();
    if (bytes > kMaxCallBytes) {
      return Give(records, NotJoined("the ranks' records of it are too large to put together"));
    }
    batch_.push_back(std::move(records));
    batch_bytes_ += bytes;
    return batch_.size() < kCallsInBatch && batch_bytes_ < kRecordBytesInBatch ? absl::OkStatus()
                                                                               : Flush();
  }

  absl::Status Flush() {
    const std::vector<std::vector<DTensorRecord>> batch = std::exchange(batch_, {});
    batch_bytes_ = 0;
    std::vector<DTensorJudge::Shards> calls(batch.size());
    for (size_t i = 0; i < batch.size(); ++i) {
      for (const DTensorRecord& record : batch[i]) calls[i].push_back(record.call);
    }
    ABSL_ASSIGN_OR_RETURN(std::vector<v1::Verdict> verdicts, judge_.Judge(std::move(calls)));
    for (size_t i = 0; i < batch.size() && decided_; ++i) {
      ABSL_RETURN_IF_ERROR(PlaceBlame(batch[i], verdicts[i]));
      if (decided_) ABSL_RETURN_IF_ERROR(Give(batch[i], verdicts[i]));
    }
    return absl::OkStatus();
  }

  bool decided() const { return decided_; }

 private:
  absl::Status Give(const std::vector<DTensorRecord>& records, const v1::Verdict& verdict) {
    for (const DTensorRecord& record : records) {
      ABSL_RETURN_IF_ERROR(sink_(*record.attempt, *record.cursor, record.call, verdict));
    }
    return absl::OkStatus();
  }

  // A step is compared again whenever more of it has come.
  absl::StatusOr<bool> HavePassed(const std::vector<DTensorRecord>& records) {
    for (const DTensorRecord& record : records) {
      ABSL_ASSIGN_OR_RETURN(const auto verdict,
                            judge_.VerdictOf(*record.attempt, record.call.sequence()));
      if (!verdict || verdict->outcome() != v1::OUTCOME_PASS || verdict->accepted()) return false;
    }
    return true;
  }

  // Turns a finding into a skip if another call has the blame.
  absl::Status PlaceBlame(const std::vector<DTensorRecord>& records, v1::Verdict& verdict) {
    if (!IsFinding(verdict.outcome()) && !verdict.accepted()) return absl::OkStatus();
    bool after_finding = false;
    for (const DTensorRecord& record : records) {
      after_finding |= !ranks_with_findings_.insert(record.attempt->rank).second;
    }
    if (after_finding && verdict.cause() == v1::CAUSE_REPLICA_DRIFT) {
      verdict = NotJoined(absl::StrCat(verdict.reason(),
                                       "; an earlier call of this step has the finding for that"));
      return absl::OkStatus();
    }
    for (const DTensorRecord& record : records) {
      const uint64_t own = record.call.sequence();
      const uint64_t last = std::min(LastSequenceInside(record.call), own + kMostRecordsInside);
      for (uint64_t sequence = own + 1; sequence <= last; ++sequence) {
        ABSL_ASSIGN_OR_RETURN(const auto local, judge_.VerdictOf(*record.attempt, sequence));
        if (!local) continue;
        decided_ = local->outcome() != v1::OUTCOME_PENDING;
        if (!decided_) return absl::OkStatus();
        if (!Accounts(*local, verdict)) continue;
        verdict = NotJoined(
            absl::StrCat("it differs from the plain operator because of a call that "
                         "it made, which has the finding: ",
                         record.attempt->rank, ":", record.attempt->attempt, ":", sequence));
        return absl::OkStatus();
      }
    }
    return absl::OkStatus();
  }

  DTensorJudge& judge_;
  const RankCheck::Sink sink_;
  std::vector<std::vector<DTensorRecord>> batch_;
  size_t batch_bytes_ = 0;
  // Copies that have once parted differ in every call that they lead to.
  std::set<uint32_t> ranks_with_findings_;
  bool decided_ = true;
};

}  // namespace

absl::StatusOr<bool> CheckDTensorCalls(RunSource& source, uint64_t step, DTensorJudge& judge,
                                       RankCheck::Sink sink) {
  for (const Job& job : JobsOf(source.attempts())) {
    DTensorStep check(judge, sink);
    const auto paired = [&](std::vector<DTensorRecord> records) {
      return check.Add(std::move(records));
    };
    const auto unpaired = [&](const DTensorRecord& record, std::string_view why) {
      return sink(*record.attempt, *record.cursor, record.call, NotJoined(why));
    };
    const auto at_end = [&] { return check.Flush(); };
    ABSL_RETURN_IF_ERROR(PairDTensorCalls(source, job, step, {paired, unpaired, at_end}));
    if (!check.decided()) return false;
  }
  return true;
}

}  // namespace probe
