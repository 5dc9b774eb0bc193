#include "comparator/judge/program/region.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/quantities.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/call_verdict.h"
#include "comparator/judge/program/derivative.h"
#include "comparator/judge/program/recomputed.h"
#include "comparator/judge/program/walk.h"
#include "comparator/rules/policy.h"

namespace probe {
namespace {

// A repro compiles the whole graph, unless its tensors have more than this.
constexpr uint64_t kMostBytesOfWholeRepro = uint64_t{256} << 20;

// One description of what compiled code should compute.
struct Level {
  v1::Part::Kind kind;
  const char* description;
  v1::Stage stage;  // What lies between it and the level before.
};

// The nearest to the generated code first.
constexpr std::array kLevels = {
    Level{v1::Part::KIND_INDUCTOR_GRAPH, "the graph that Inductor was given", v1::STAGE_INDUCTOR},
    Level{v1::Part::KIND_DYNAMO_GRAPH, "Dynamo's graph", v1::STAGE_AOT_AUTOGRAD},
    Level{v1::Part::KIND_PYTHON_FUNCTION, "the uncompiled Python function", v1::STAGE_DYNAMO}};

class CompiledRegion {
 public:
  CompiledRegion(const Recording& recording, const ContentReader& read, JudgeOptions options,
                 const v1::Policy::Rule& rule)
      : recording_(recording), read_(read), options_(std::move(options)), rule_(rule) {
    explain_ = std::exchange(options_.explain, nullptr);
  }

  Judgement Judge() {
    std::vector<std::string_view> complete;
    for (const Level& level : kLevels) {
      const v1::Part* part = FindPart(recording_.call(), level.kind);
      if (part == nullptr) continue;
      ProgramVerdict found = Walk(level, *part);
      const bool inherits =
          found.finding && level.kind == v1::Part::KIND_DYNAMO_GRAPH && ForwardWasWrong();
      // Each level takes in the stages of those before it.
      if (!inherits) uncovered_ = found.unchecked > 0 ? found.why_unchecked : std::nullopt;
      if (inherits) {
        found = {.unchecked = 1,
                 .why_unchecked =
                     CannotJudge{v1::SKIP_UNSUPPORTED, "it inherits an error of its forward call"}};
      }
      score_ = std::max(score_, found.score);
      if (found.finding) {
        const bool placed = level.stage != v1::STAGE_AOT_AUTOGRAD || !complete.empty();
        Keep(level, *part, placed ? level.stage : v1::STAGE_AFTER_DYNAMO, found);
      }
      // Only Dynamo's graph always knows the modules.
      if (failed() && !finding_->verdict.module().empty()) break;
      if (found.unchecked == 0 && (found.checked > 0 || found.random == 0)) {
        complete.push_back(level.description);
      }
      if (found.why_unchecked) omissions_.emplace_back(level.description, *found.why_unchecked);
      if (found.compared > 0) accuracy_ = std::move(found);
    }
    if (!finding_) finding_ = {.verdict = Pass(complete)};
    AddChangedInputs(finding_->verdict);
    return *std::move(finding_);
  }

 private:
  bool failed() const { return finding_ && finding_->verdict.outcome() == v1::OUTCOME_FAIL; }

  WalkOptions OptionsFor(const Level& level) const {
    const bool traced = level.kind == v1::Part::KIND_DYNAMO_GRAPH;
    const bool backward = recording_.call().op().name().text().ends_with(".backward");
    return {.checker = {.description = absl::StrCat(traced && backward ? "the derivative of " : "",
                                                    level.description),
                        .gradients = traced && backward,
                        .has_every_rounding = level.kind == v1::Part::KIND_INDUCTOR_GRAPH},
            .with_eager = traced && !failed()};
  }

  ProgramVerdict Walk(const Level& level, const v1::Part& part) {
    WalkOptions options = part.earlier() ? WalkOptions() : OptionsFor(level);
    Walked walked;
    const std::optional<v1::Verdict> skip = SkipOnError([&] {
      walked = WalkProgram(part, recording_, read_, options_, rule_, options);
      if (!walked.verdict.failed() || !walked.could_cut_loosely) return;
      // A grossly wrong operand is near no call's, and so the failure was found further on.
      options.cutting = WalkOptions::Cutting::kLoosely;
      options.with_eager = false;
      Walked loosely = WalkProgram(part, recording_, read_, options_, rule_, options);
      if (loosely.verdict.failed()) walked = std::move(loosely);
    });
    if (!skip) return std::move(walked.verdict);
    return {.unchecked = 1, .why_unchecked = CannotJudge{skip->skip(), skip->reason()}};
  }

  // The derivative is that of a right forward, and the backward has read what a wrong one saved.
  bool ForwardWasWrong() {
    return std::ranges::any_of(kLevels, [this](const Level& level) {
      const v1::Part* part = FindPart(recording_.call(), level.kind, /*earlier=*/true);
      return part != nullptr && Walk(level, *part).finding.has_value();
    });
  }

  void Keep(const Level& level, const v1::Part& part, v1::Stage stage, ProgramVerdict& found) {
    v1::Verdict& verdict = found.finding->verdict;
    if (finding_ && !IsWorse(verdict.outcome(), finding_->verdict.outcome())) {
      if (found.wrong_position == wrong_position_ && finding_->verdict.module().empty()) {
        finding_->verdict.set_module(verdict.module());
      }
      return;
    }
    verdict.set_stage(stage);
    // That kernel does what the graph that it was made from says.
    if (stage != v1::STAGE_INDUCTOR) verdict.clear_kernel();
    if (verdict.reference().empty()) verdict.set_reference(OptionsFor(level).checker.description);
    wrong_position_ = found.wrong_position;
    finding_ = std::exchange(found.finding, std::nullopt);
    if (explain_) finding_->expectation = Explain(level, part);
  }

  // Of the whole graph if the fault shows there, since Inductor may fuse a piece in another way.
  std::optional<v1::Expectation> Explain(const Level& level, const v1::Part& part) {
    using enum WalkOptions::Cutting;
    uint64_t bytes = 0;
    for (const v1::Tensor& tensor : recording_.call().tensors())
      bytes += tensor.content().size_bytes();
    JudgeOptions explaining = options_;
    explaining.explain = explain_;
    explaining.error_data_prefix.clear();
    for (const WalkOptions::Cutting cutting : {kWhereNeeded, kLoosely, kWhereNear}) {
      WalkOptions options = OptionsFor(level);
      options.cutting = cutting;
      options.with_eager = false;
      options.checker.whole = cutting == kWhereNeeded;
      if (options.checker.whole && bytes > kMostBytesOfWholeRepro) continue;
      Walked walked = WalkProgram(part, recording_, read_, explaining, rule_, options);
      std::optional<Judgement>& finding = walked.verdict.finding;
      if (!finding || !finding->expectation) continue;
      for (Node& node : *finding->expectation->mutable_program()->mutable_nodes()) {
        node.clear_source();
        node.clear_module();
      }
      return std::move(finding->expectation);
    }
    return std::nullopt;
  }

  v1::Verdict Pass(const std::vector<std::string_view>& complete) const {
    if (complete.empty()) {
      if (omissions_.empty()) return Skipped(v1::SKIP_UNSUPPORTED, "it has no graph");
      const auto gap = std::ranges::find_if(
          omissions_, [](const auto& omission) { return omission.second.skip != v1::SKIP_RANDOM; });
      const CannotJudge& why = (gap == omissions_.end() ? omissions_.front() : *gap).second;
      const bool lacks_bytes = why.skip == v1::SKIP_NO_DATA || why.skip == v1::SKIP_DAMAGED;
      return Skipped(lacks_bytes || why.skip == v1::SKIP_RANDOM ? why.skip : v1::SKIP_OPAQUE,
                     why.reason);
    }
    if (uncovered_) {
      return Skipped(v1::SKIP_UNSUPPORTED, absl::StrCat("it agrees with ", complete.back(),
                                                        ", but the compiler's earlier "
                                                        "stages could not be checked: ",
                                                        uncovered_->reason));
    }
    v1::Verdict verdict;
    verdict.set_outcome(v1::OUTCOME_PASS);
    verdict.set_score(score_);
    verdict.set_reference(absl::StrCat(absl::StrJoin(complete, " and "), ", in float64"));
    std::string reason = absl::StrCat("within the tolerance of ", absl::StrJoin(complete, " and "));
    if (const int count = accuracy_.compared; count > 0) {
      const double own = accuracy_.own_errors / count, eager = accuracy_.eager_errors / count;
      absl::StrAppend(&reason, "; its rounding errors are ", Brief(own),
                      " of its values and eager's would be ", Brief(eager),
                      own < 0.9 * eager ? ", so it is closer to the exact result than eager" : "");
    }
    for (const auto& [level, why] : omissions_) {
      absl::StrAppend(&reason, "; not all of it was held against ", level, ": ", why.reason);
    }
    verdict.set_reason(ValidUtf8(reason));
    return verdict;
  }

  // The client notes a write that the graph does not declare.
  void AddChangedInputs(v1::Verdict& verdict) const {
    const v1::Call& call = recording_.call();
    if (verdict.outcome() == v1::OUTCOME_FAIL ||
        std::ranges::all_of(call.writes(), &v1::Write::declared)) {
      return;
    }
    const std::vector<Slot> slots = SlotsOf(call, 0);
    v1::Verdict changed = verdict;
    AddIllegalWrites(recording_, slots, WrittenMemory(call, slots), 0, changed);
    if (changed.outcome() != v1::OUTCOME_FAIL) return;
    changed.set_stage(v1::STAGE_INDUCTOR);
    ApplyAcceptance(rule_, changed);
    verdict = std::move(changed);
  }

  const Recording& recording_;
  const ContentReader& read_;
  JudgeOptions options_;
  ChunkSink explain_;
  const v1::Policy::Rule& rule_;
  std::optional<Judgement> finding_;
  uint32_t wrong_position_ = 0;
  double score_ = 0;
  ProgramVerdict accuracy_;
  std::optional<CannotJudge> uncovered_;  // Why the outermost level is not complete.
  std::vector<std::pair<std::string_view, CannotJudge>> omissions_;
};

}  // namespace

Judgement JudgeRegion(const v1::Call& call, const ContentReader& read, const JudgeOptions& options,
                      const v1::Policy::Rule& rule) {
  const Recording recording(call, read);
  if (const v1::Part* recomputed = FindPart(call, v1::Part::KIND_RECOMPUTED)) {
    if (options.explain) {
      throw CannotJudge{v1::SKIP_UNSUPPORTED, "a checkpointed function is the job's own code"};
    }
    return {JudgeRecomputed(recording, *recomputed, rule)};
  }
  return FindPart(call, v1::Part::KIND_FORWARD) != nullptr
             ? JudgeDerivative(recording, read, options, rule)
             : CompiledRegion(recording, read, options, rule).Judge();
}

}  // namespace probe
