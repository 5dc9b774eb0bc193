#include "comparator/analysis/diagnosis/collective_judge.h"

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/analysis/diagnosis/byte_check.h"
#include "comparator/analysis/diagnosis/statistics_check.h"
#include "comparator/rules/profile.h"

namespace probe {
namespace {

using Kind = Exchange::Kind;

constexpr size_t kRememberedResults = 16;
constexpr size_t kRememberedSizes = 1 << 16;

v1::Verdict Finding(v1::Cause cause, std::string reason, std::string detail = "") {
  v1::Verdict verdict;
  verdict.set_outcome(v1::OUTCOME_FAIL);
  verdict.set_score(INFINITY);
  verdict.set_cause(cause);
  verdict.set_reason(std::move(reason));
  verdict.set_cause_detail(std::move(detail));
  return verdict;
}

v1::Verdict Passed(std::string reason) {
  v1::Verdict verdict;
  verdict.set_outcome(v1::OUTCOME_PASS);
  verdict.set_reason(std::move(reason));
  return verdict;
}

// All that the ranks' calls must have in common, in words: "all-reduce (SUM) of 8 float32".
std::string Signature(const Member& member) {
  const Exchange& exchange = member.exchange;
  std::string text(exchange.message() ? "message" : exchange.Word());
  if (!exchange.reduction.empty()) absl::StrAppend(&text, " (", exchange.reduction, ")");
  if (exchange.root) absl::StrAppend(&text, " with root ", *exchange.root);
  const std::vector<uint32_t>& tensors =
      exchange.inputs.empty() ? exchange.buffers : exchange.inputs;
  if (tensors.empty()) return text;
  int64_t count = 0;
  for (const uint32_t at : tensors) count += Layout::Of(member.tensor(at)).ElementCount();
  const bool one_size =
      exchange.reduces() || exchange.message() || exchange.kind == Kind::kBroadcast;
  return absl::StrCat(text, " of ", one_size ? WithCommas(count) + " " : "",
                      Info(member.tensor(tensors.front()).dtype()).name);
}

// Tells one set of values from another, as far as the record can. 0 if it cannot.
uint64_t Identity(const Member& member, const std::vector<uint32_t>& positions) {
  uint64_t identity = 0;
  for (const uint32_t position : positions) {
    const std::optional<TensorProfile> profile = TensorProfile::Of(member.tensor(position));
    if (!profile) return 0;
    identity = absl::HashOf(identity, profile->Fingerprint(), profile->sum, profile->squares);
  }
  return identity;
}

}  // namespace

class CollectiveJudge::Round {
 public:
  Round(CollectiveJudge& judge, const Job& job, const Meeting& meeting)
      : judge_(judge),
        job_(job),
        meeting_(meeting),
        any_(**std::ranges::find_if(meeting, std::identity())),
        verdicts_(meeting.size()) {}

  absl::StatusOr<Verdicts> Run() {
    if (FindMismatch() || FindAbsentees() || any_.exchange.kind == Kind::kBarrier) return verdicts_;
    for (size_t i = 0; i < meeting_.size(); ++i) {
      if (meeting_[i] == nullptr || meeting_[i]->exchange.buffers.empty()) continue;
      ABSL_ASSIGN_OR_RETURN(verdicts_[i], JudgeReceiver(i));
      Remember(*meeting_[i]);
    }
    CheckBalance();
    JudgeSenders();
    for (std::optional<v1::Verdict>& verdict : verdicts_) {
      if (!verdict || !any_.exchange.ranks_guessed || verdict->outcome() != v1::OUTCOME_FAIL)
        continue;
      verdict->set_outcome(v1::OUTCOME_WARN);
      absl::StrAppend(verdict->mutable_reason(), ", if the job had no ranks but the dump's");
    }
    return verdicts_;
  }

 private:
  uint32_t RankAt(size_t position) const { return (*any_.exchange.ranks)[position]; }

  void GiveAll(const v1::Verdict& verdict) {
    for (size_t i = 0; i < meeting_.size(); ++i) {
      if (meeting_[i] != nullptr) verdicts_[i] = verdict;
    }
  }

  bool FindMismatch() {
    std::map<std::string, std::set<uint32_t>> callers;
    for (size_t i = 0; i < meeting_.size(); ++i) {
      if (meeting_[i] != nullptr) callers[Signature(*meeting_[i])].insert(RankAt(i));
    }
    if (callers.size() == 1) return false;
    constexpr size_t kListedCalls = 4;
    std::vector<std::string> parts;
    for (const auto& [signature, ranks] : callers) {
      if (parts.size() < kListedCalls) parts.push_back(RanksText(ranks) + ": " + signature);
    }
    GiveAll(Finding(v1::CAUSE_MISMATCHED_COLLECTIVE,
                    "the ranks' calls differ; " + absl::StrJoin(parts, "; ")));
    return true;
  }

  // A message may well be received in another step, so only collectives have absentees.
  bool FindAbsentees() {
    std::set<uint32_t> absent;
    bool completed = false;
    for (size_t i = 0; i < meeting_.size() && !any_.exchange.message(); ++i) {
      const Member* member = meeting_[i];
      completed = completed ||
                  (member != nullptr && !member->call->raised() && !member->call->omits_results());
      const auto attempt = job_.find(RankAt(i));
      if (member == nullptr && attempt != job_.end() &&
          IsWhole(*attempt->second, any_.call->step())) {
        absent.insert(RankAt(i));
      }
    }
    if (absent.empty()) return false;
    v1::Verdict verdict =
        Finding(v1::CAUSE_MISMATCHED_COLLECTIVE,
                absl::StrCat(RanksText(absent), " made no call in this step to match this ",
                             Signature(any_), completed ? "" : ", which did not complete"));
    if (completed) {
      verdict.set_outcome(v1::OUTCOME_WARN);
      verdict.set_cause_detail(
          "it completed, so it met a call that was not captured, or one of another step");
    }
    GiveAll(verdict);
    return true;
  }

  // Why the member's outputs cannot be checked, if they cannot.
  std::optional<v1::Verdict> Obstacle(const Member& member) const {
    const Exchange& exchange = member.exchange;
    if (member.call->raised()) return Skipped(v1::SKIP_RAISED, "it failed in training");
    if (exchange.outputs.empty()) {
      return Skipped(
          v1::SKIP_NO_DATA,
          "its result was not captured, as when it has not completed by the end of capture");
    }
    const bool rooted = exchange.kind == Kind::kBroadcast || exchange.kind == Kind::kScatter;
    if (rooted && std::ranges::count(*exchange.ranks, exchange.root) == 0) {
      return Skipped(v1::SKIP_UNSUPPORTED, "its root is not known");
    }
    std::set<uint32_t> missing;
    for (size_t i = 0; i < meeting_.size(); ++i) {
      const bool needed = exchange.kind != Kind::kBroadcast || exchange.root == RankAt(i);
      if (needed && (meeting_[i] == nullptr || meeting_[i]->call->omits_arguments())) {
        missing.insert(RankAt(i));
      }
    }
    if (!missing.empty()) {
      return Skipped(v1::SKIP_NO_DATA,
                     absl::StrCat("the part of ", RanksText(missing), " in it is not there"));
    }
    const v1::Tensor& first = member.tensor(exchange.outputs.front());
    const bool averages_integers = exchange.reduction == "AVG" && !Info(first.dtype()).floating();
    const bool several =
        exchange.kind == Kind::kAllReduce && !exchange.coalesced && exchange.inputs.size() > 1;
    if (exchange.reduces() &&
        (!ReductionNamed(exchange.reduction) || averages_integers || several)) {
      return Skipped(v1::SKIP_UNSUPPORTED, "its reduction cannot be worked out from the record");
    }
    return std::nullopt;
  }

  Reduction reduction() const {
    return any_.exchange.reduces() ? *ReductionNamed(any_.exchange.reduction) : Reduction::kCopy;
  }

  // Where all ranks must get the same, one that got what another did needs no check of its own.
  bool SameAsSound(const Member& member) const {
    const Kind kind = member.exchange.kind;
    if (!sound_ || (kind != Kind::kAllReduce && kind != Kind::kAllGather)) return false;
    const Member& other = *meeting_[*sound_];
    return std::ranges::equal(
        member.exchange.outputs, other.exchange.outputs, [&](uint32_t mine, uint32_t theirs) {
          const v1::Tensor &a = member.tensor(mine), &b = other.tensor(theirs);
          if (a.has_content() || b.has_content()) return SameContent(a, b);
          return a.checksum() == b.checksum() &&
                 a.reported().checksum() == b.reported().checksum() &&
                 Identity(member, {mine}) == Identity(other, {theirs});
        });
  }

  absl::StatusOr<v1::Verdict> JudgeReceiver(size_t which) {
    const Member& member = *meeting_[which];
    if (std::optional<v1::Verdict> skip = Obstacle(member)) return *std::move(skip);
    if (SameAsSound(member)) return *verdicts_[*sound_];
    const std::optional<std::vector<Piece>> pieces = PiecesOf(meeting_, which);
    if (!pieces) {
      return Finding(v1::CAUSE_MISMATCHED_COLLECTIVE,
                     "the size of its output does not fit what the ranks gave");
    }
    for (const Piece& piece : *pieces) {
      const auto unlike = [&](const Stretch& term) {
        return term.tensor().has_unreadable() ||
               term.tensor().dtype() != piece.output.tensor().dtype();
      };
      if (unlike(piece.output) || std::ranges::any_of(piece.terms, unlike)) {
        return Skipped(v1::SKIP_UNSUPPORTED, "its tensors cannot be read, or are of several types");
      }
    }
    ABSL_ASSIGN_OR_RETURN(v1::Verdict verdict, JudgePieces(member, *pieces));
    if (!IsFinding(verdict.outcome())) sound_ = which;
    return verdict;
  }

  absl::StatusOr<v1::Verdict> JudgePieces(const Member& member, const std::vector<Piece>& pieces) {
    const std::string what =
        member.exchange.message()
            ? absl::StrCat("what rank ", RankAt(0), " sent")
            : absl::StrCat("the ", member.exchange.Word(), " of the ranks' inputs");
    const absl::StatusOr<ByteCheck::Outcome> outcome = bytes_.Check(pieces, reduction());
    if (outcome.ok()) {
      v1::Verdict verdict =
          outcome->wrong == 0
              ? Passed(absl::StrCat("its result is ", what))
              : Diagnose(member, pieces,
                         absl::StrCat("its result is not ", what, ": ", WithCommas(outcome->wrong),
                                      " of ", Counted(outcome->count, "value"), " wrong; ",
                                      outcome->example));
      verdict.set_score(outcome->score);
      return verdict;
    }
    if (absl::IsCancelled(outcome.status()) || absl::IsUnavailable(outcome.status()))
      return outcome.status();
    if (const auto contradiction = Contradiction(pieces, reduction())) {
      return Diagnose(member, pieces,
                      absl::StrCat("its result is not ", what, ": ", *contradiction));
    }
    if (reduction() == Reduction::kCopy && ChecksumsAgree(pieces)) {
      return Passed(absl::StrCat("its result has the checksum of ", what));
    }
    unproven_ = true;
    return Skipped(
        absl::IsDataLoss(outcome.status()) ? v1::SKIP_DAMAGED : v1::SKIP_NO_DATA,
        absl::StrCat(HoldsNonFinite(pieces) ? "it carries NaNs or infinities, so its statistics "
                                              "cannot tell whether it is right, and "
                                            : "its statistics show nothing wrong, but ",
                     outcome.status().message()));
  }

  v1::Verdict Diagnose(const Member& member, const std::vector<Piece>& pieces, std::string reason) {
    const Exchange& exchange = member.exchange;
    const auto strided = [&](uint32_t position) {
      return !Layout::Of(member.tensor(position)).IsRowMajor();
    };
    // A dump's tensors have lost their strides.
    if (!IsFromDump(*member.call) && (std::ranges::any_of(exchange.outputs, strided) ||
                                      std::ranges::any_of(exchange.inputs, strided))) {
      const auto again = bytes_.Check(pieces, reduction(), /*as_contiguous=*/true);
      if (!again.ok() || again->wrong == 0) {
        return Finding(v1::CAUSE_STRIDES_IGNORED, std::move(reason),
                       again.ok()
                           ? "it is right for the tensors' memory read as if it were contiguous"
                           : "a tensor is not contiguous, and backends take no notice of that");
      }
    }
    const uint64_t result = Identity(member, exchange.outputs);
    if (result != 0 && result == Identity(member, exchange.buffers)) {
      return Finding(v1::CAUSE_LOST_WRITE, std::move(reason), "it is as it was before the call");
    }
    if (result != 0 && std::ranges::count(Earlier(member), result) > 0) {
      return Finding(v1::CAUSE_STALE_RESULT, std::move(reason),
                     "it is what an earlier call gave this rank");
    }
    return Finding(v1::CAUSE_WRONG_TRANSFER, std::move(reason));
  }

  std::vector<uint64_t>& Earlier(const Member& member) {
    if (judge_.results_.size() > kRememberedSizes) judge_.results_.clear();
    const v1::Tensor& output = member.tensor(member.exchange.outputs.front());
    return judge_.results_[{member.attempt->rank, Layout::Of(output).ElementCount()}];
  }

  void Remember(const Member& member) {
    if (member.exchange.outputs.empty()) return;
    std::vector<uint64_t>& earlier = Earlier(member);
    if (earlier.size() == kRememberedResults) earlier.erase(earlier.begin());
    earlier.push_back(Identity(member, member.exchange.outputs));
  }

  void CheckBalance() {
    const Kind kind = any_.exchange.kind;
    const auto found = [](const auto& verdict) { return verdict && IsFinding(verdict->outcome()); };
    if (!unproven_ || (kind != Kind::kAllToAll && kind != Kind::kReduceScatter) ||
        std::ranges::any_of(verdicts_, found)) {
      return;
    }
    if (const auto imbalance = Imbalance(meeting_, reduction())) {
      GiveAll(Finding(v1::CAUSE_WRONG_TRANSFER, *imbalance,
                      "statistics cannot tell which rank's is wrong"));
    }
  }

  // A rank that only gives has no result of its own.
  void JudgeSenders() {
    const auto receiver =
        std::ranges::find_if(verdicts_, [](const auto& v) { return v.has_value(); });
    const bool checked = receiver != verdicts_.end() && (*receiver)->outcome() == v1::OUTCOME_PASS;
    const bool damaged = receiver != verdicts_.end() && (*receiver)->skip() == v1::SKIP_DAMAGED;
    const v1::Verdict verdict =
        checked ? Passed(absl::StrCat("what it gave reached rank ",
                                      RankAt(receiver - verdicts_.begin())))
                : Skipped(damaged ? v1::SKIP_DAMAGED : v1::SKIP_NO_DATA,
                          "it has no result of its own, and none on another rank was found right");
    for (size_t i = 0; i < meeting_.size(); ++i) {
      if (meeting_[i] != nullptr && !verdicts_[i]) verdicts_[i] = verdict;
    }
  }

  CollectiveJudge& judge_;
  const Job& job_;
  const Meeting& meeting_;
  const Member& any_;
  ByteCheck bytes_;
  Verdicts verdicts_;
  std::optional<size_t> sound_;  // A member in which nothing was found wrong.
  bool unproven_ = false;        // One had only its statistics checked.
};

absl::StatusOr<CollectiveJudge::Verdicts> CollectiveJudge::Judge(const Job& job,
                                                                 const Meeting& meeting) {
  return Round(*this, job, meeting).Run();
}

}  // namespace probe
