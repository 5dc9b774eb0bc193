#include "comparator/judge/dtensor/shards.h"

#include <cmath>

#include <ATen/ATen.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/record/across_ranks.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/call_verdict.h"
#include "comparator/judge/dtensor/sharded_tensor.h"
#include "comparator/rules/profile.h"
#include "comparator/rules/scratch_results.h"

namespace probe {
namespace {

v1::Verdict ShardsFinding(v1::Outcome outcome, v1::Cause cause, std::string reason,
                          std::string detail) {
  v1::Verdict verdict;
  verdict.set_outcome(outcome);
  verdict.set_score(INFINITY);
  verdict.set_cause(cause);
  verdict.set_reason(std::move(reason));
  verdict.set_cause_detail(std::move(detail));
  return verdict;
}

// Which tensor each result and write of the call is.
std::vector<int64_t> FormOf(const v1::Call& call) {
  std::vector<int64_t> form = {call.tensors_size()};
  for (const Slot& slot : SlotsOf(call, 0)) {
    form.insert(form.end(),
                {slot.result, slot.operand, slot.recorded.kind_case(), slot.recorded.tensor()});
  }
  return form;
}

// An operator that is inaccurate in itself is so on whole tensors too.
bool PlainOperatorErrsAsMuch(const v1::Verdict& verdict) {
  return std::ranges::all_of(verdict.outputs(), [](const v1::OutputCheck& output) {
    return !IsFinding(output.outcome()) || output.bench().score() * 2 >= output.device().score();
  });
}

// The norm of the difference over that of the greater. 1 if they cannot be subtracted.
double Distance(const at::Tensor& a, const at::Tensor& b) {
  if (SameBits(a, b)) return 0;
  if (!IsFloating(a)) return 1;
  const at::Tensor x = Numbers(a), y = Numbers(b);
  const at::Tensor same = (x == y) | (x.isnan() & y.isnan());
  const auto apart = at::where(same, 0, x - y).norm().item<double>();
  const auto size = at::maximum(x.abs(), y.abs()).nan_to_num_(0, 0, 0).norm().item<double>();
  return apart == 0 ? 0 : std::isfinite(apart) ? apart / size : 1;
}

class ShardedCall {
 public:
  ShardedCall(std::span<const v1::Call> shards, const ContentReader& read)
      : call_(shards.front()), names_(OperandNames(call_, 0)), roles_(call_.tensors_size()) {
    ranks_.reserve(shards.size());
    for (const v1::Call& shard : shards) ranks_.emplace_back(shard, read);
    for (const uint32_t position : ranks_.front().operands()) roles_[position] = Role::kUnread;
    ForEachInput(call_, [&](const v1::Value& value, bool is_read) {
      if (is_read && value.has_tensor()) roles_[value.tensor()] = Role::kInput;
    });
    for (const Slot& slot : SlotsOf(call_, 0)) {
      if (!slot.recorded.has_tensor() || IsUnspecified(call_, slot)) continue;
      roles_[slot.recorded.tensor()] = Role::kOutput;
      names_[slot.recorded.tensor()] = slot.name;
    }
    for (uint32_t position = 0; position < roles_.size(); ++position) {
      tensors_.emplace_back(ranks_, position);
    }
  }

  v1::Verdict Judge(const JudgeOptions& options) const {
    if (std::optional<v1::Verdict> verdict = FindObstacle()) return *std::move(verdict);
    if (IsRandom(call_)) return JudgeDraw();
    // Each copy of the results is held against the first copy of the inputs. So copies may differ
    // by as much as is allowed, as they do after a kernel that is not deterministic.
    v1::Verdict worst;
    absl::flat_hash_set<uint64_t> seen;
    for (size_t rank = 0; rank < ranks_.size() && worst.outcome() != v1::OUTCOME_FAIL; ++rank) {
      uint64_t fingerprint = 0;
      for (size_t at = 0; at < tensors_.size(); ++at) {
        if (roles_[at] == Role::kScratch) continue;
        fingerprint = absl::HashOf(fingerprint, tensors_[at].Fingerprint(CopyFor(rank, at)));
      }
      if (!seen.insert(fingerprint).second) continue;
      v1::Verdict verdict = JudgeCopy(rank, options);
      if (rank == 0 || IsWorse(verdict.outcome(), worst.outcome())) worst = std::move(verdict);
    }
    return IsFinding(worst.outcome()) ? Explain(std::move(worst)) : worst;
  }

 private:
  enum class Role { kScratch, kUnread, kInput, kOutput };

  std::string NameOf(size_t at) const {
    const std::string name = UserName(call_.tensors(static_cast<int>(at)));
    return name.empty() ? names_[at] : name;
  }

  size_t CopyFor(size_t rank, size_t at) const {
    const size_t own = tensors_[at].CopyOf(rank);
    return roles_[at] == Role::kOutput && !IsLeftAsItWas(at) ? own : tensors_[at].Original(own);
  }

  // The call may write to the tensor, and has done so on no rank. It may hold anything then, as
  // the noise of rrelu does in evaluation.
  bool IsLeftAsItWas(size_t at) const {
    const auto write = std::ranges::find(call_.writes(), at, &v1::Write::after);
    if (write == call_.writes().end() || roles_[write->before()] == Role::kScratch) return false;
    const ShardedTensor &before = tensors_[write->before()], &after = tensors_[at];
    bool same = before.copies() == after.copies();
    for (size_t copy = 0; same && copy < after.copies(); ++copy) {
      same = before.Fingerprint(copy) == after.Fingerprint(copy);
    }
    return same;
  }

  // Whether such a sum equals another number depends on the order of its terms.
  bool TestsPartialSumForEquality() const {
    if (!IsOneOf(StemOf(call_.op().name().text()), {"eq", "ne"})) return false;
    for (size_t at = 0; at < tensors_.size(); ++at) {
      const bool floating = Info(call_.tensors(static_cast<int>(at)).dtype()).floating();
      if (roles_[at] == Role::kInput && floating && tensors_[at].is_partial()) return true;
    }
    return false;
  }

  // "self is Shard(0); mat2 is Replicate(); output 0 is Partial(sum)".
  std::string Placements() const {
    constexpr size_t kListedTensors = 8;
    std::vector<std::string> parts;
    for (size_t at = 0; at < tensors_.size() && parts.size() < kListedTensors; ++at) {
      if (roles_[at] == Role::kScratch || !tensors_[at].is_dtensor()) continue;
      const bool rewritten = std::ranges::count(call_.writes(), at, &v1::Write::after) > 0;
      parts.push_back(
          absl::StrCat(names_[at], rewritten ? " becomes " : " is ", tensors_[at].Placements()));
    }
    return absl::StrJoin(parts, "; ");
  }

  // Inputs come first among the tensors, so a result is blamed only if those are in order.
  std::optional<v1::Verdict> FindObstacle() const {
    for (size_t at = 0; at < tensors_.size(); ++at) {
      const ShardedTensor& tensor = tensors_[at];
      if (roles_[at] == Role::kScratch || tensor.obstacle().empty()) continue;
      const std::string problem = absl::StrCat(NameOf(at), " ", tensor.obstacle());
      return tensor.misfits() && roles_[at] == Role::kOutput
                 ? ShardsFinding(v1::OUTCOME_FAIL, v1::CAUSE_WRONG_SHARDING, problem, Placements())
                 : NotJoined(problem);
    }
    return std::nullopt;
  }

  // The greatest distance between the tensor's copies.
  double DistanceOfCopies(size_t at) const {
    const ShardedTensor& tensor = tensors_[at];
    double distance = 0;
    absl::flat_hash_set<uint64_t> seen;
    for (size_t copy = 0; copy < tensor.copies(); ++copy) {
      const size_t original = tensor.Original(copy);
      if (tensor.Fingerprint(copy) != tensor.Fingerprint(original) &&
          seen.insert(tensor.Fingerprint(copy)).second) {
        distance = std::max(distance, Distance(tensor.Join(copy), tensor.Join(original)));
      }
    }
    return distance;
  }

  v1::Verdict JudgeDraw() const {
    const size_t first = std::ranges::find(roles_, Role::kOutput) - roles_.begin();
    if (first == roles_.size() || !tensors_[first].is_dtensor() || DistanceOfCopies(first) == 0) {
      return Skipped(v1::SKIP_RANDOM, "its result is random, so only its local calls are judged");
    }
    return ShardsFinding(
        v1::OUTCOME_WARN, v1::CAUSE_REPLICA_DRIFT,
        absl::StrCat("the copies of ", NameOf(first), ", which is marked ",
                     tensors_[first].Placements(), ", differ after this random draw"),
        "ranks that replicate a tensor need the same state in their generators");
  }

  v1::Verdict JudgeCopy(size_t rank, JudgeOptions options) const {
    v1::Call whole = call_;
    whole.clear_parameters();
    Joining joining;
    for (size_t at = 0; at < tensors_.size(); ++at) {
      v1::Tensor& tensor = *whole.mutable_tensors(static_cast<int>(at));
      if (roles_[at] == Role::kScratch) {
        tensor.clear_content();
        continue;
      }
      tensor = tensors_[at].Describe(CopyFor(rank, at));
      // The judge may renumber the tensors, so each carries its position in place of its digests.
      tensor.mutable_content()->set_digests(absl::StrCat(at));
      joining.partial |= tensors_[at].is_partial();
    }
    const auto position = [](const v1::Content& content) {
      size_t at = 0;
      return absl::SimpleAtoi(content.digests(), &at) ? at : 0;
    };
    const ContentReader read = [&](const v1::Content& content, char* out) {
      const size_t at = position(content);
      const at::Tensor joined = tensors_[at].Join(CopyFor(rank, at));
      std::copy_n(static_cast<const char*>(joined.const_data_ptr()), content.size_bytes(), out);
      return absl::OkStatus();
    };
    joining.spread = [&](const v1::Content& content) {
      const size_t at = position(content);
      return tensors_[at].Spread(CopyFor(rank, at));
    };
    options.joining = &joining;
    options.cautious = true;  // The causes that take variants of the call are those of kernels.
    v1::Verdict verdict = probe::Judge(whole, read, options).verdict;
    verdict.clear_overflow();
    if (!verdict.reference().empty()) {
      absl::StrAppend(verdict.mutable_reference(), " of the whole tensors, from ", ranks_.size(),
                      " ranks");
    }
    return verdict;
  }

  // Nothing if the copies of every input agree.
  std::optional<v1::Verdict> BlameInputs() const {
    size_t worst = 0;
    double distance = 0;
    for (size_t at = 0; at < tensors_.size(); ++at) {
      const double own = roles_[at] == Role::kInput ? DistanceOfCopies(at) : 0;
      if (own == 0) continue;
      if (!tensors_[at].is_dtensor()) {
        return NotJoined(absl::StrCat(NameOf(at), " is no DTensor, and differs between the ranks"));
      }
      if (own <= distance) continue;
      distance = own;
      worst = at;
    }
    if (distance == 0) return std::nullopt;
    const std::string problem =
        absl::StrCat("the copies of ", NameOf(worst), ", which is marked ",
                     tensors_[worst].Placements(), ", differ between the ranks");
    if (ValueRoleOf(call_) != ValueRole::kComputes || OperatorIsView(call_.op().name().text())) {
      return NotJoined(problem + "; the call only moves values, which may not be written yet");
    }
    const v1::Tensor& record = call_.tensors(static_cast<int>(worst));
    const bool slight = Info(record.dtype()).floating() &&
                        distance < std::sqrt(Info(record.dtype()).unit_roundoff());
    v1::Verdict verdict = ShardsFinding(
        slight ? v1::OUTCOME_WARN : v1::OUTCOME_FAIL, v1::CAUSE_REPLICA_DRIFT,
        absl::StrCat(problem, ", by ", Brief(distance), " of their size"),
        slight
            ? "a kernel that is not deterministic can explain so small a difference"
            : "they differed before this call: suspect a from_local or to_local whose "
              "placements are not true, such as a gradient that is Partial and was not marked so");
    if (record.has_name()) verdict.add_tensors(UserName(record));
    return verdict;
  }

  v1::Verdict Explain(v1::Verdict verdict) const {
    if (std::optional<v1::Verdict> of_inputs = BlameInputs()) return *std::move(of_inputs);
    if (TestsPartialSumForEquality()) {
      return NotJoined("whether a partial sum equals another value depends on how it is rounded");
    }
    if (PlainOperatorErrsAsMuch(verdict)) {
      return NotJoined("the plain operator errs as much on the whole tensors: " + verdict.reason());
    }
    verdict.set_cause(v1::CAUSE_WRONG_SHARDING);
    verdict.set_cause_detail(Placements());
    verdict.clear_blame();
    verdict.clear_known_inaccuracy();
    return verdict;
  }

  const v1::Call& call_;  // The first rank's.
  std::vector<Recording> ranks_;
  // These three are by position.
  std::vector<std::string> names_;
  std::vector<Role> roles_;
  std::vector<ShardedTensor> tensors_;
};

}  // namespace

v1::Verdict JudgeShards(std::span<const v1::Call> shards, const ContentReader& read,
                        const JudgeOptions& options) {
  const v1::Call& first = shards.front();
  if (const std::string_view why = WhyNotPlain(first); !why.empty()) return NotJoined(why);
  if (std::ranges::any_of(shards, &v1::Call::raised)) {
    return Skipped(v1::SKIP_RAISED, "it raised an exception in training");
  }
  const std::vector<int64_t> form = FormOf(first);
  if (!std::ranges::all_of(shards, [&](const v1::Call& each) { return FormOf(each) == form; })) {
    return NotJoined("its results have another form on each rank");
  }
  v1::Verdict verdict;
  return SkipOnError([&] { verdict = ShardedCall(shards, read).Judge(options); }).value_or(verdict);
}

}  // namespace probe
