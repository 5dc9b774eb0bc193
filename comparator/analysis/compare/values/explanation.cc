#include "comparator/analysis/compare/values/explanation.h"

#include <algorithm>
#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/operators/value_roles.h"
#include "common/record/record.h"
#include "comparator/analysis/compare/alignment.h"
#include "comparator/analysis/compare/divergences.h"
#include "comparator/analysis/compare/exemptions.h"
#include "comparator/analysis/compare/wording.h"
#include "comparator/rules/profile.h"

namespace probe::compare {
namespace {

constexpr size_t kMostListed = 5;

class WindowCursor final : public CallCursor {
 public:
  WindowCursor(std::unique_ptr<CallCursor> all, const CallWindow& window)
      : all_(std::move(all)), window_(window) {}

  absl::StatusOr<bool> Next(v1::Call& call) override {
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const bool more, all_->Next(call));
      if (!more || call.sequence() > window_.end) return false;
      if (call.sequence() >= window_.begin && Holds(call)) return true;
    }
  }
  absl::StatusOr<std::vector<v1::Frame>> Stack(const v1::Call& call) override {
    return all_->Stack(call);
  }
  absl::StatusOr<std::string> Bytes(v1::Call& call, uint32_t tensor) override {
    return all_->Bytes(call, tensor);
  }

 private:
  bool Holds(const v1::Call& call) const {
    const bool backward = call.gradient() || call.phase() == v1::PHASE_BACKWARD;
    return call.kind() <= v1::Call::KIND_FUNCTION && call.phase() != v1::PHASE_RECOMPUTE &&
           backward == window_.backward &&
           (window_.module == nullptr ||
            call.module().name().text() == window_.module->name().text());
  }

  const std::unique_ptr<CallCursor> all_;
  const CallWindow& window_;
};

void AddOnce(std::string item, std::vector<std::string>& items) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(std::move(item));
}

std::string FirstFew(std::vector<std::string> items) {
  if (items.size() > kMostListed) {
    items.resize(kMostListed);
    items.emplace_back("...");
  }
  return absl::StrJoin(items, ", ");
}

// A collective that only fetches values, as FSDP does its weights, is part of any sharded layout.
bool Gathers(const v1::Call& call) {
  const std::string& op = call.op().name().text();
  return op.starts_with("fsdp::") || (Communicates(call) && absl::StrContains(op, "gather"));
}

// The calls of one run that the other lacks.
struct LoneCalls {
  void Add(const CallPointer& call, std::string name) {
    const bool computes =
        ValueRoleOf(*call) == ValueRole::kComputes && !call->gradient() && !Gathers(*call) &&
        (IsOperator(*call) || IsFromDump(*call) || call->kind() == v1::Call::KIND_API);
    if (call->kind() == v1::Call::KIND_FUNCTION) {
      api = call;
      api_name = name;
    }
    if (!computes) return;
    if (stems.empty()) {
      const bool within_api = api != nullptr && ApiName(*api) == ApiName(*call);
      first = within_api ? api : call;
      first_name = within_api ? api_name : std::move(name);
    }
    const std::string& op = call->op().name().text();
    AddOnce(std::string(call->kind() == v1::Call::KIND_API ? op : StemOf(op)), stems);
    for (const Leaf& leaf : LeavesOf(call)) {
      if (leaf.role != v1::ComparedRow::ROLE_INPUT) continue;
      const bool wrapped = leaf.tensor >= 0 && leaf.AsTensor().wrapped_number();
      const double number = wrapped                 ? leaf.AsTensor().statistics().max()
                            : leaf.value != nullptr ? leaf.value->real()
                                                    : 0;
      if (number != 0 && number != 1) AddOnce(absl::StrFormat("%g", number), numbers);
    }
  }

  std::vector<std::string> stems;
  std::vector<std::string> numbers;
  CallPointer first, api;
  std::string first_name, api_name;
};

class Explainer {
 public:
  Explainer(CallCursor& tested, CallCursor& reference, double allowed, int64_t most_bytes)
      : cursors_{&tested, &reference}, allowed_(allowed), most_bytes_(most_bytes) {}

  // Returns false once a call has been found that explains the value.
  absl::StatusOr<bool> Add(const RecordPair& records) {
    const bool paired = records.tested != nullptr && records.reference != nullptr;
    // An API's record comes before its operators', one of which may be the kernel at fault.
    if (culprit_ && !(paired && IsOperator(*records.tested->call) &&
                      ApiName(*records.tested->call) == culprit_->name)) {
      return false;
    }
    if (!paired) {
      const Record& lone = records.tested != nullptr ? *records.tested : *records.reference;
      lone_[records.tested == nullptr ? 1 : 0].Add(lone.call, lone.name);
      return true;
    }
    CallPair pair{
        records.tested->call, records.reference->call, records.tested->name,
        records.reference->name,
        PairLeaves(LeavesOf(records.tested->call), LeavesOf(records.reference->call), nullptr)};
    for (LeafPair& row : pair.rows) {
      ABSL_RETURN_IF_ERROR(Measure(*cursors_[0], *cursors_[1], most_bytes_, row).status());
    }
    if (!Blame(pair)) return true;
    culprit_ = std::move(pair);
    return cause_ == v1::Divergence::CAUSE_COMPUTATION && !IsOperator(*culprit_->tested);
  }

  absl::Status Finish(v1::Divergence& finding) const {
    if (culprit_) {
      finding.set_cause(cause_);
      finding.set_name(culprit_->name);
      finding.set_reference_name(culprit_->reference_name);
      finding.set_value(value_);
      finding.set_reason(absl::StrCat(why_, "; as a result, ", finding.reason()));
      return Locate(*culprit_->tested, *cursors_[0], finding);
    }
    for (const int side : {0, 1}) {
      const LoneCalls &own = lone_[side], &other = lone_[1 - side];
      if (own.stems.empty()) continue;
      std::vector<std::string> numbers = own.numbers;
      std::erase_if(numbers, [&](const std::string& number) {
        return std::ranges::count(other.numbers, number) > 0;
      });
      absl::StrAppend(finding.mutable_reason(), ". Only the ",
                      side == 0 ? "tested run" : "reference", " calls ", FirstFew(own.stems),
                      " there", numbers.empty() ? "" : ", and uses " + FirstFew(numbers));
      if (own.stems.size() > 1 || !other.stems.empty() || Communicates(*own.first) ||
          own.first->kind() == v1::Call::KIND_API) {
        continue;
      }
      finding.set_cause(side == 0 ? v1::Divergence::CAUSE_EXTRA_CALL
                                  : v1::Divergence::CAUSE_MISSING_CALL);
      finding.set_name(own.first_name);
      finding.set_reference_name(side == 0 ? "" : own.first_name);
      const std::string module = finding.module();
      ABSL_RETURN_IF_ERROR(Locate(*own.first, *cursors_[side], finding));
      if (finding.module().empty()) finding.set_module(module);
    }
    return absl::OkStatus();
  }

 private:
  bool Differs(const LeafPair& row) const {
    const Difference& difference = row.difference;
    return row.tensors() && !row.shapes_differ && !difference.identical &&
           (difference.discrete || difference.Relative() > allowed_);
  }

  // Sizes and positions follow from the shapes, so where those differ only real numbers count.
  static bool IsOtherArgument(const LeafPair& row, bool same_shapes) {
    if (!row.tested || !row.reference || row.tested->value == nullptr ||
        row.reference->value == nullptr || row.tested->role != v1::ComparedRow::ROLE_INPUT ||
        IsPlacement(*row.tested)) {
      return false;
    }
    if (!row.tested->value->has_real() && !row.reference->value->has_real()) {
      return same_shapes && row.tested->Text() != row.reference->Text();
    }
    return row.tested->Number() != row.reference->Number();
  }

  bool Blame(const CallPair& pair) {
    const bool same_shapes = std::ranges::none_of(pair.rows, &LeafPair::shapes_differ);
    const LeafPair *argument = nullptr, *result = nullptr;
    bool inputs = false;
    for (const LeafPair& row : pair.rows) {
      if (row.either().role == v1::ComparedRow::ROLE_OUTPUT) {
        if (result == nullptr && Differs(row) && !IsUnspecified(*row.tested)) result = &row;
      } else if (row.tensors() && !IsUnread(*row.tested)) {
        if (Differs(row)) return false;
        inputs = true;
      } else if (argument == nullptr && IsOtherArgument(row, same_shapes)) {
        argument = &row;
      }
    }
    const bool random = DrawsRandomNumbers(*pair.tested) && !pair.tested->gradient();
    if (argument != nullptr && (result != nullptr || !same_shapes)) {
      cause_ = v1::Divergence::CAUSE_ARGUMENTS;
      why_ = Against(*argument);
      value_ = argument->tested->path;
      return true;
    }
    // A backward record does not show what its forward pass saved.
    if (result == nullptr || !same_shapes || !(inputs || random) || pair.tested->gradient() ||
        Communicates(*pair.tested) || TakesDTensor(*pair.tested) ||
        (lone_calls_seen() && !IsSure(*result))) {
      return false;
    }
    cause_ = random ? v1::Divergence::CAUSE_RANDOMNESS : v1::Divergence::CAUSE_COMPUTATION;
    why_ = absl::StrCat(compare::Differs(*result, {result->difference.Relative()}),
                        random ? "; the call draws random numbers, so check the seeds"
                               : ", although the inputs agree");
    value_ = result->tested->path;
    return true;
  }

  bool lone_calls_seen() const { return !lone_[0].stems.empty() || !lone_[1].stems.empty(); }
  // Equal statistics do not show that two different programs gave a call the same inputs.
  static bool IsSure(const LeafPair& row) {
    return row.difference.basis == Difference::Basis::kElements;
  }

  const std::array<CallCursor*, 2> cursors_;
  const double allowed_;
  const int64_t most_bytes_;
  std::array<LoneCalls, 2> lone_;
  std::optional<CallPair> culprit_;
  v1::Divergence::Cause cause_ = v1::Divergence::CAUSE_UNSPECIFIED;
  std::string why_, value_;
};

}  // namespace

absl::Status Explain(const CallWindow& tested, const CallWindow& reference, const Scope& scope,
                     double allowed, int64_t most_bytes, v1::Divergence& finding) {
  const auto open = [](const CallWindow& window) {
    return window.source.Open(*window.rank.attempt, window.rank.step);
  };
  ABSL_ASSIGN_OR_RETURN(auto own_calls, open(tested));
  ABSL_ASSIGN_OR_RETURN(auto other_calls, open(reference));
  WindowCursor own(std::move(own_calls), tested), other(std::move(other_calls), reference);
  // The runs' modules may have different names, and the windows are of one module anyway.
  RecordStream own_stream(own, scope, nullptr), other_stream(other, scope, nullptr);
  Aligner aligner(own_stream, other_stream);
  Explainer explainer(own, other, allowed, most_bytes);
  for (bool more = true; more;) {
    RecordPair records;
    ABSL_ASSIGN_OR_RETURN(more, aligner.Next(records));
    if (!more) break;
    ABSL_ASSIGN_OR_RETURN(more, explainer.Add(records));
  }
  return explainer.Finish(finding);
}

}  // namespace probe::compare
