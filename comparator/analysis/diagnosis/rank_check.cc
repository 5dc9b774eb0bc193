#include "comparator/analysis/diagnosis/rank_check.h"

#include <list>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/completeness/verdict_gaps.h"
#include "common/record/across_ranks.h"
#include "common/record/record.h"
#include "common/record/verdict.h"

namespace probe {
namespace {

constexpr int kListedFindings = 1000;
// Beyond this many parts, the oldest exchanges are judged without those that have yet to come.
constexpr size_t kMostWaitingParts = 200'000;

// One step of one job.
class StepCheck {
 public:
  StepCheck(const Job& job, CollectiveJudge& judge, RankCheck::Sink sink)
      : job_(job), judge_(judge), sink_(sink) {}

  // Reads the ranks in turn, each up to its next exchange, so that few are open at a time.
  absl::Status Run(RunSource& source, uint64_t step) {
    for (const auto& [rank, attempt] : job_) {
      if (!HasStep(*attempt, step)) continue;
      ABSL_ASSIGN_OR_RETURN(auto cursor, source.Open(*attempt, step));
      readers_.push_back({attempt, std::move(cursor), ExchangeReader(job_, rank)});
    }
    for (bool any = true; std::exchange(any, false);) {
      for (Reader& reader : readers_) {
        if (!reader.done) ABSL_RETURN_IF_ERROR(Advance(reader));
        any = any || !reader.done;
      }
    }
    while (!open_.empty()) ABSL_RETURN_IF_ERROR(Close(open_.begin()));
    return absl::OkStatus();
  }

  const std::map<uint32_t, WeightLog>& weights() const { return weights_; }
  bool met_dtensor_calls() const { return met_dtensor_calls_; }

 private:
  struct Reader {
    const SourceAttempt* attempt;
    std::unique_ptr<CallCursor> cursor;
    ExchangeReader exchanges;
    bool done = false;
  };
  using Parts = std::list<Member>;

  absl::Status Advance(Reader& reader) {
    const auto call = std::make_shared<v1::Call>();
    std::vector<Exchange> exchanges;
    while (exchanges.empty()) {
      ABSL_ASSIGN_OR_RETURN(const bool more, reader.cursor->Next(*call));
      reader.done = !more;
      if (reader.done) return absl::OkStatus();
      if (IsDTensorCall(*call)) {
        met_dtensor_calls_ = true;
        continue;
      }
      exchanges = reader.exchanges.Read(*call);
      weights_[reader.attempt->rank].Add(*call, exchanges);
    }
    for (Exchange& exchange : exchanges) {
      ABSL_RETURN_IF_ERROR(Add({reader.attempt, reader.cursor.get(), call, std::move(exchange)}));
    }
    return absl::OkStatus();
  }

  absl::Status Add(Member member) {
    if (member.exchange.key.empty()) {
      return sink_(*member.attempt, *member.cursor, *member.call,
                   Skipped(v1::SKIP_NO_DATA, "the other ranks' parts in it cannot be told"));
    }
    auto [found, added] = by_key_.try_emplace(member.exchange.key);
    if (added) found->second = open_.emplace(open_.end());
    const auto parts = found->second;
    const size_t expected = parts->emplace_back(std::move(member)).exchange.ranks->size();
    if (++waiting_; parts->size() == expected) return Close(parts);
    return waiting_ > kMostWaitingParts ? Close(open_.begin()) : absl::OkStatus();
  }

  absl::Status Close(std::list<Parts>::iterator at) {
    const Parts parts = std::move(*at);
    open_.erase(at);
    by_key_.erase(parts.front().exchange.key);
    waiting_ -= parts.size();
    const std::vector<uint32_t>& ranks = *parts.front().exchange.ranks;
    Meeting meeting(ranks.size());
    for (const Member& member : parts) {
      const Exchange& exchange = member.exchange;
      if (*exchange.ranks != ranks) continue;  // Of another group with the same name.
      meeting[exchange.message() ? exchange.kind == Exchange::Kind::kReceive
                                 : std::ranges::find(ranks, member.attempt->rank) - ranks.begin()] =
          &member;
    }
    ABSL_ASSIGN_OR_RETURN(CollectiveJudge::Verdicts verdicts, judge_.Judge(job_, meeting));
    for (size_t i = 0; i < meeting.size(); ++i) {
      if (!verdicts[i]) continue;
      const Member& member = *meeting[i];
      ABSL_RETURN_IF_ERROR(
          sink_(*member.attempt, *member.cursor, *member.call, *std::move(verdicts[i])));
    }
    return absl::OkStatus();
  }

  const Job& job_;
  CollectiveJudge& judge_;
  const RankCheck::Sink sink_;
  std::vector<Reader> readers_;
  std::list<Parts> open_;  // Oldest first.
  absl::flat_hash_map<std::string, std::list<Parts>::iterator> by_key_;
  size_t waiting_ = 0;
  std::map<uint32_t, WeightLog> weights_;
  bool met_dtensor_calls_ = false;
};

void NameWeight(const v1::Call& call, uint32_t position, v1::Verdict& verdict) {
  v1::Tensor weight = call.tensors(static_cast<int>(position));
  for (const SampledWeight& sampled : SampledWeights(call)) {
    if (sampled.window == position) weight.mutable_name()->set_text(sampled.name);
  }
  verdict.set_reason(absl::StrCat("the weight ", NameOrShape(weight), " ", verdict.reason()));
  if (weight.has_name()) verdict.add_tensors(UserName(weight));
}

// Reads the step again, since the calls were not kept.
absl::Status ReportDrifts(RunSource& source, const SourceAttempt& attempt, uint64_t step,
                          std::map<uint64_t, ReplicaWatch::Drift> drifts, RankCheck::Sink sink) {
  ABSL_ASSIGN_OR_RETURN(const auto cursor, source.Open(attempt, step));
  for (v1::Call call; !drifts.empty();) {
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
    if (!more) break;
    auto found = drifts.extract(call.sequence());
    if (found.empty() || std::cmp_greater_equal(found.mapped().tensor, call.tensors_size()))
      continue;
    v1::Verdict& verdict = found.mapped().verdict;
    if (IsFinding(verdict.outcome())) NameWeight(call, found.mapped().tensor, verdict);
    ABSL_RETURN_IF_ERROR(sink(attempt, *cursor, call, std::move(verdict)));
  }
  return absl::OkStatus();
}

// Whoever asks about the ranks has asked for every collective that was captured.
void AddUnproved(v1::CheckRanksResponse& response) {
  v1::Completeness& out = *response.mutable_completeness();
  const uint64_t proved = response.passed() + response.warned() + response.failed();
  if (response.skipped() > 0) {
    const v1::CheckRanksResponse::Finding& first = response.first_skipped();
    AddGap(out, v1::Completeness::KIND_UNPROVED_COLLECTIVE,
           absl::StrCat(WithCommas(response.skipped()), " of ",
                        Counted(response.skipped() + proved, "collective call"),
                        " could not be proved right"),
           "Capture whole steps of every rank with the task \"tensor\".",
           absl::StrCat("the first is ", first.place().name(), " on rank ", first.place().rank(),
                        " in step ", first.place().step(), ": ", first.verdict().reason()));
  }
  if (proved + response.compared_weights() == 0) {
    AddGap(out, v1::Completeness::KIND_NOTHING_CHECKED, "no collective and no weight was checked",
           "Capture the same steps on several ranks.");
  } else if (response.compared_weights() == 0) {
    out.add_notes(kNoReplicaCompared);
  }
}

}  // namespace

bool ConcernsOtherRanks(const v1::Call& call) {
  return call.has_collective() || IsJudgedAcrossRanks(call) ||
         std::ranges::any_of(call.tensors(), &v1::Tensor::weight);
}

absl::Status RankCheck::CheckStep(RunSource& source, uint64_t step, Sink sink) {
  met_dtensor_calls_ = false;
  for (const Job& job : JobsOf(source.attempts())) {
    const SourceAttempt& first = *job.begin()->second;
    const std::string& name = first.environment.job();
    Memory& memory = jobs_[{name, name.empty() ? first.attempt : 0}];
    StepCheck check(job, memory.collectives, sink);
    ABSL_RETURN_IF_ERROR(check.Run(source, step));
    met_dtensor_calls_ |= check.met_dtensor_calls();
    for (auto& [rank, drifts] : memory.replicas.Compare(step, check.weights())) {
      ABSL_RETURN_IF_ERROR(ReportDrifts(source, *job.at(rank), step, std::move(drifts), sink));
    }
  }
  return absl::OkStatus();
}

uint64_t RankCheck::compared_weights() const {
  uint64_t compared = 0;
  for (const auto& [name, memory] : jobs_) compared += memory.replicas.compared();
  return compared;
}

absl::StatusOr<v1::CheckRanksResponse> CheckRanks(RunSource& source,
                                                  absl::FunctionRef<bool()> cancelled) {
  v1::CheckRanksResponse response;
  const auto take = [&](const SourceAttempt& attempt, CallCursor& cursor, const v1::Call& call,
                        v1::Verdict verdict) -> absl::Status {
    if (cancelled()) return absl::CancelledError();
    v1::CheckRanksResponse::Finding* entry = nullptr;
    if (verdict.outcome() == v1::OUTCOME_PASS) {
      if (!IsReplicaSample(call)) response.set_passed(response.passed() + 1);
    } else if (verdict.outcome() == v1::OUTCOME_SKIP) {
      response.set_skipped(response.skipped() + 1);
      if (response.skipped() == 1) entry = response.mutable_first_skipped();
    } else {
      verdict.outcome() == v1::OUTCOME_FAIL ? response.set_failed(response.failed() + 1)
                                            : response.set_warned(response.warned() + 1);
      if (response.findings_size() < kListedFindings) entry = response.add_findings();
    }
    if (entry == nullptr) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Frame> stack, cursor.Stack(call));
    *entry->mutable_place() = PlaceOf(attempt, call);
    entry->mutable_place()->set_source(SourceLine(stack));
    *entry->mutable_verdict() = std::move(verdict);
    return absl::OkStatus();
  };
  std::set<uint64_t> steps;
  for (const SourceAttempt& attempt : source.attempts())
    steps.insert(attempt.steps.begin(), attempt.steps.end());
  RankCheck check;
  for (const uint64_t step : steps) {
    if (cancelled()) return absl::CancelledError();
    ABSL_RETURN_IF_ERROR(check.CheckStep(source, step, take));
  }
  response.set_compared_weights(check.compared_weights());
  *response.mutable_completeness() = source.completeness();
  AddUnproved(response);
  return response;
}

}  // namespace probe
