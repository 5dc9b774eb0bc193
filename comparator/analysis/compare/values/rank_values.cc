#include "comparator/analysis/compare/values/rank_values.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/operators/operator_table.h"
#include "common/operators/value_roles.h"
#include "common/record/across_ranks.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "comparator/analysis/compare/exemptions.h"
#include "comparator/analysis/compare/records.h"
#include "comparator/analysis/compare/rounding.h"
#include "comparator/analysis/compare/values/names.h"
#include "comparator/analysis/compare/values/unread_results.h"
#include "comparator/analysis/compare/values/weight_products.h"
#include "comparator/analysis/torch_internal_calls.h"
#include "comparator/rules/profile.h"

namespace probe::compare {
namespace {

// A parsed record takes about this many times its size on the wire.
constexpr int64_t kParsedGrowth = 6;

bool IsRead(const v1::Tensor& tensor) { return FingerprintOf(tensor) != 0; }

bool RunsBackward(const v1::Call& call) {
  return IsGradient(call) || call.phase() == v1::PHASE_BACKWARD;
}

bool HasAttentionDropout(const v1::Call& call) {
  return std::ranges::any_of(call.arguments(), [](const v1::Argument& argument) {
    return argument.name().text() == "dropout_p" && argument.value().real() > 0;
  });
}

// Nothing is known of a compiled graph, or of an operator that is not torch's own.
bool MayHaveGradientJumps(const v1::Call& call) {
  const std::string& op = call.op().name().text();
  if (call.kind() == v1::Call::KIND_FUNCTION || Communicates(call)) return false;
  const OperatorFacts facts(op);
  return !IsOneOf(OperatorName(op).space, {"aten", "fsdp"}) || facts.Has(Fact::kBends) ||
         facts.Has(Fact::kGradientJumps) || facts.Has(Fact::kSteps);
}

// 1 unless it is one of the calls with which a GradScaler unscales gradients or changes its scale.
double LossScaleIn(const v1::Call& call) {
  for (const v1::Argument& argument : call.arguments()) {
    const std::string& name = argument.name().text();
    const bool updated = name == "self" && StemOf(call.op().name().text()) == "amp_update_scale";
    if (!argument.value().has_tensor() || !(updated || name == "grad_scale" || name == "inv_scale"))
      continue;
    const double value =
        call.tensors(static_cast<int>(argument.value().tensor())).statistics().max();
    if (value > 0) return name == "inv_scale" ? 1 / value : value;
  }
  return 1;
}

class RankReader {
 public:
  RankReader(RankValues& out, const LayerNames* layers) : out_(out), layers_(layers) {}

  // Returns about how many bytes it keeps of the call.
  int64_t Add(const CallPointer& call) {
    purposes_.Note(*call);
    if (call->left_out() || call->raised() || call->tensors().empty() || IsJudgedAcrossRanks(*call))
      return 0;
    NoteRoundoff(*call);
    NoteBeginning(call->module(), RunsBackward(*call), call->sequence());
    // What an earlier backward pass left in a gradient is not what the optimizer will get.
    if (RunsBackward(*call)) gradients_.clear();
    const size_t nodes = out_.flow.size();
    if (call->kind() == v1::Call::KIND_MODULE) {
      AddModule(call);
    } else if (call->kind() == v1::Call::KIND_PARAMETER_GRADIENTS) {
      AddPassGradients(call);
    } else if (IsCall(*call) && call->kind() != v1::Call::KIND_SAVED) {
      AddComputation(call);
    }
    AddNamed(call);
    // The results that are unread so far are few, and most will be read.
    const int holders = unread_.Holds(*call) ? 2 : 1;
    const int64_t kept =
        call.use_count() > holders ? static_cast<int64_t>(call->ByteSizeLong()) : 0;
    return kParsedGrowth * kept + (out_.flow.size() > nodes ? 2 * int64_t{sizeof(FlowNode)} : 0);
  }

  void Finish() {
    for (auto& [name, piece] : gradients_) out_.values[{ValueKind::kGradient, name}] = {piece};
    for (auto& [name, piece] : module_weights_)
      out_.values.try_emplace({ValueKind::kHeld, name}, 1, piece);
    if (latest_site_) {
      const std::string stem(StemOf(latest_site_->second));
      out_.values[{.kind = ValueKind::kResult, .leaf = stem}] = std::move(by_site_[*latest_site_]);
    }
    if (last_output_.call != nullptr) out_.values[{ValueKind::kResult}] = {last_output_};
    // A wrapper and the module inside it have one canonical name. The wrapper stands for both.
    for (auto& [key, pieces] : out_.values) {
      if (!key.OfModule() || !key.product.empty()) continue;
      std::erase_if(pieces, [&](const Piece& piece) {
        return ModulePath(piece.call->op()).size() != outermost_[key.path].size();
      });
      std::ranges::stable_sort(pieces, {}, &Piece::use);
    }
    std::erase_if(out_.values, [](const auto& entry) { return entry.second.empty(); });
    for (const auto& [path, recorded] : outermost_) out_.uses[{path, ""}] = forward_uses_[recorded];
    if (out_.batch == 0) std::tie(out_.batch, out_.first_module) = first_product_;
    std::move(unread_).MoveTo(out_);
    out_.smooth = has_operators_ && !gradient_jumps_;
    CountPasses();
  }

 private:
  // A module's label, and whether it is running backward.
  using Instance = std::tuple<std::string, uint32_t, bool>;

  std::string PathOf(std::string_view recorded) const {
    return CanonicalName(layers_ == nullptr ? std::string(recorded) : layers_->Map(recorded));
  }

  void NoteRoundoff(const v1::Call& call) {
    double roundoff = DeclaredRoundoff(call);
    for (const v1::Tensor& tensor : call.tensors()) {
      const DTypeInfo& type = Info(tensor.dtype());
      if (type.floating()) roundoff = std::max(roundoff, type.unit_roundoff());
    }
    if (roundoff > out_.RoundoffUpTo(UINT64_MAX)) out_.roundoffs[call.sequence()] = roundoff;
  }

  void NoteBeginning(const v1::Label& module, bool backward, uint64_t sequence) {
    if (!module.has_name()) return;
    uint64_t& begin =
        beginnings_.try_emplace({module.name().text(), module.index(), backward}, sequence)
            .first->second;
    begin = std::min(begin, sequence);
  }

  void NoteBatch(const v1::Tensor& tensor, const std::string& path) {
    if (out_.batch != 0) return;
    out_.batch = IdentityOf(tensor);
    out_.first_module = path;
  }

  const ModuleSpan* AddSpan(ModuleSpan span) {
    return out_.spans.emplace_back(std::make_unique<ModuleSpan>(std::move(span))).get();
  }

  // A call that checkpointing runs again has the use of its original, which had the same input.
  std::optional<uint32_t> UseOf(const v1::Call& call) {
    const std::string& label = call.op().name().text();
    if (call.gradient()) {
      const auto found = uses_.find({label, call.op().index(), false});
      return found == uses_.end() ? std::nullopt : std::optional(found->second);
    }
    const std::pair input(label, FingerprintOf(call.tensors(0)));
    if (call.phase() != v1::PHASE_RECOMPUTE) {
      originals_[input] = forward_uses_[ModulePath(call.op())]++;
    }
    const auto original = originals_.find(input);
    if (original == originals_.end()) return std::nullopt;
    return uses_[{label, call.op().index(), false}] = original->second;
  }

  void AddModule(const CallPointer& call) {
    const bool backward = call->gradient();
    const auto begun =
        beginnings_.extract({call->op().name().text(), call->op().index(), backward});
    const uint64_t begin = begun.empty() ? call->sequence() : begun.mapped();
    NoteBeginning(call->module(), backward, begin);
    if (purposes_.Of(*call) != Purpose::kWork) return;
    const std::optional<uint32_t> use = UseOf(*call);
    if (!use || call->phase() == v1::PHASE_RECOMPUTE) return;
    const std::string_view recorded = ModulePath(call->op());
    const std::string path = PathOf(recorded);
    std::string& outermost = outermost_.try_emplace(path, recorded).first->second;
    if (recorded.size() < outermost.size()) outermost = recorded;
    const ModuleSpan* span = AddSpan({path, backward, false, begin, call->sequence(), call});
    for (const Leaf& leaf : LeavesOf(call)) {
      if (leaf.tensor < 0) continue;
      Piece piece{call, static_cast<uint32_t>(leaf.tensor), &out_, *use, span};
      if (leaf.role == v1::ComparedRow::ROLE_PARAMETER) {
        const std::string name = PathOf(absl::StrCat(recorded, ".", leaf.name));
        out_.parameters.insert(name);
        if (IsRead(piece.tensor()))
          module_weights_.try_emplace(name, Piece{call, piece.position, &out_});
        continue;
      }
      const bool input = leaf.role == v1::ComparedRow::ROLE_INPUT;
      if (!input && !backward) TakeFromCollective(piece);
      if (!IsRead(piece.tensor())) continue;
      if (input) NoteBatch(piece.tensor(), path);
      out_.values[{input ? ValueKind::kInput : ValueKind::kOutput, path, leaf.path, backward}]
          .push_back(std::move(piece));
    }
    if (backward) return;
    last_output_ = {};
    latest_site_.reset();
  }

  // A tensor-parallel layer returns before its all-reduce has finished, so the module's record
  // cannot show the result. The collective's own record does.
  void TakeFromCollective(Piece& output) const {
    if (!output.tensor().has_unreadable() || received_.call == nullptr ||
        received_.call->sequence() < output.span->begin ||
        !std::ranges::equal(received_.tensor().shape(), output.tensor().shape())) {
      return;
    }
    // The piece keeps the module's label, by which it is known and described.
    const auto merged = std::make_shared<v1::Call>(*output.call);
    *merged->mutable_tensors(static_cast<int>(output.position)) = received_.tensor();
    output.call = merged;
  }

  void AddPassGradients(const CallPointer& call) {
    for (const v1::Argument& parameter : call->parameters()) {
      if (!parameter.value().has_tensor()) continue;
      Piece piece{call, parameter.value().tensor(), &out_};
      if (!IsRead(piece.tensor())) continue;
      const std::string name = absl::StrCat(ModulePath(call->op()), ".", parameter.name().text());
      std::vector<Piece>& pieces = out_.values[{ValueKind::kPassGradient, PathOf(name)}];
      piece.use = pieces.size();
      pieces.push_back(std::move(piece));
    }
  }

  void AddComputation(const CallPointer& call) {
    if (call->phase() == v1::PHASE_OPTIMIZER) {
      out_.first_update = std::min(out_.first_update, call->sequence());
      if (out_.loss_scale == 1) out_.loss_scale = LossScaleIn(*call);
    }
    // The operators of a backward pass show what it saved, which its API's record does not.
    if (call->phase() == v1::PHASE_OPTIMIZER || (call->gradient() && !IsFromDump(*call))) return;
    FlowNode node{.sequence = call->sequence(),
                  .backward = RunsBackward(*call) || call->phase() == v1::PHASE_RECOMPUTE,
                  .receives = Communicates(*call),
                  .hides_inputs = call->gradient()};
    std::vector<uint32_t> inputs, outputs;
    ForEachInput(*call, [&](const v1::Value& value, bool read) {
      if (read && value.has_tensor()) inputs.push_back(value.tensor());
    });
    ForEachOutput(*call, [&](uint32_t position) { outputs.push_back(position); });
    const auto keep_read = [&](std::vector<uint32_t>& positions, std::vector<uint64_t>& prints) {
      std::erase_if(positions, [&](uint32_t position) {
        const uint64_t print = FingerprintOf(call->tensors(static_cast<int>(position)));
        if (print != 0) prints.push_back(print);
        return print == 0;
      });
    };
    keep_read(outputs, node.outputs);
    if (outputs.empty() || ValueRoleOf(*call) == ValueRole::kAllocates) return;
    keep_read(inputs, node.inputs);
    const Piece first{call, outputs[0], &out_};
    // Dropout in evaluation hands its input back.
    const bool unchanged = !node.inputs.empty() && node.inputs[0] == node.outputs[0];
    node.draws =
        !node.backward && !unchanged && (DrawsRandomNumbers(*call) || HasAttentionDropout(*call));
    node.decides = !Info(call->tensors(static_cast<int>(outputs.back())).dtype()).floating();
    if (call->has_collective()) received_ = first;
    has_operators_ |= IsOperator(*call) && !IsFromDump(*call);
    gradient_jumps_ |= !node.backward && MayHaveGradientJumps(*call);
    if (call->kind() == v1::Call::KIND_OPERATOR) AddProduct(call, inputs, outputs[0]);
    if (!node.backward && !call->has_module() && !node.receives) AddResult(first);
    if (purposes_.Of(*call) == Purpose::kWork)
      unread_.Add(node, first, PathOf(ModulePath(call->module())));
    out_.flow.push_back(std::move(node));
  }

  void AddResult(Piece piece) {
    const v1::Call& call = *piece.call;
    if (call.kind() == v1::Call::KIND_NESTED_OPERATOR || !Info(piece.tensor().dtype()).floating() ||
        purposes_.Of(call) != Purpose::kWork) {
      return;
    }
    last_output_ = piece;
    if (!IsOperator(call) || ValueRoleOf(call) != ValueRole::kComputes) return;
    // Each pass makes its result at the same line.
    const auto site = [](const v1::Call& of) {
      return std::pair(of.frame(), of.op().name().text());
    };
    std::vector<Piece>& earlier = by_site_[site(call)];
    piece.use = earlier.size();
    earlier.push_back(std::move(piece));
    latest_site_ = site(call);
  }

  // In a compiled graph, and at level L1, the operators that take a weight stand for its module.
  void AddProduct(const CallPointer& call, const std::vector<uint32_t>& inputs, uint32_t output) {
    const bool backward = RunsBackward(*call);
    const std::optional<WeightProduct> found = products_.Recognise(*call, inputs, backward);
    if (!found || purposes_.Of(*call) != Purpose::kWork) return;
    const std::string path = found->names_weight
                                 ? std::string(OwnerOf(PathOf(found->recorded_name)))
                                 : PathOf(found->recorded_name);
    const std::string& product = found->kind;
    const uint32_t use = out_.uses[{path, product}]++;
    const ModuleSpan* span =
        AddSpan({path, backward, true, call->sequence(), call->sequence(), call});
    // A module's record comes after those of its operators, and shows the batch itself.
    const v1::Tensor& given = call->tensors(static_cast<int>(found->data));
    if (!call->has_module()) NoteBatch(given, path);
    if (first_product_.first == 0) first_product_ = {IdentityOf(given), path};
    out_.values[{ValueKind::kInput, path, "input", backward, product}].push_back(
        {call, found->data, &out_, use, span});
    out_.values[{ValueKind::kOutput, path, "output", backward, product}].push_back(
        {call, output, &out_, use, span});
  }

  void AddNamed(const CallPointer& call) {
    if (std::ranges::none_of(call->tensors(), &v1::Tensor::has_name)) return;
    std::vector<bool> written(call->tensors_size());
    for (const v1::Write& write : call->writes()) written[write.after()] = true;
    for (uint32_t position = 0; position < written.size(); ++position) {
      const Piece piece{call, position, &out_};
      const v1::Tensor& tensor = piece.tensor();
      if (!tensor.has_name() || tensor.rearranged() || !IsRead(tensor)) continue;
      const std::string name = PathOf(tensor.name().text());
      const std::string& part = tensor.part().text();
      if (!part.empty() || tensor.requires_grad()) out_.parameters.insert(name);
      if (part == "grad") {
        if (call->phase() == v1::PHASE_OPTIMIZER || !IsCall(*call))
          gradients_.try_emplace(name, piece);
        continue;
      }
      const auto [held, first] = out_.values.try_emplace({ValueKind::kHeld, name, part}, 1, piece);
      if (first && part.empty()) products_.NoteWeight(tensor);
      // A write to a slice has no name, and shows only when the whole tensor is next read.
      const bool changed = !first && IdentityOf(held->second[0].tensor()) != IdentityOf(tensor);
      if (!written[position] && !changed) continue;
      std::vector<Piece>& last = out_.values[{ValueKind::kWritten, name, part}];
      if (written[position] || last.empty() || IdentityOf(last[0].tensor()) != IdentityOf(tensor)) {
        last = {piece};
      }
    }
  }

  // Most modules run once in each pass.
  void CountPasses() {
    std::map<uint32_t, size_t> modules;
    for (const auto& [_, count] : out_.uses) ++modules[count];
    modules.erase(0);
    if (modules.empty()) return;
    out_.passes = std::ranges::max_element(modules, {}, [](const auto& entry) {
                    return entry.second;
                  })->first;
  }

  RankValues& out_;
  const LayerNames* const layers_;
  TorchInternalCalls purposes_{*out_.cursor};

  absl::flat_hash_map<Instance, uint64_t> beginnings_;
  absl::flat_hash_map<Instance, uint32_t> uses_;
  absl::flat_hash_map<std::string, uint32_t> forward_uses_;  // By the recorded path.
  absl::flat_hash_map<std::pair<std::string, uint64_t>, uint32_t> originals_;
  absl::flat_hash_map<std::string, std::string> outermost_;  // Recorded paths, by canonical ones.
  std::map<std::string, Piece> gradients_;
  std::map<std::string, Piece> module_weights_;
  std::pair<uint64_t, std::string> first_product_;  // The identity of its input, and its module.
  WeightProducts products_;
  bool has_operators_ = false;
  bool gradient_jumps_ = false;
  UnreadResults unread_;
  Piece received_;
  Piece last_output_;
  absl::flat_hash_map<std::pair<uint32_t, std::string>, std::vector<Piece>> by_site_;
  std::optional<std::pair<uint32_t, std::string>> latest_site_;
};

}  // namespace

double RankValues::RoundoffUpTo(uint64_t sequence) const {
  const auto after = roundoffs.upper_bound(sequence);
  return after == roundoffs.begin() ? 0 : std::prev(after)->second;
}

uint64_t FingerprintOf(const v1::Tensor& tensor) {
  const std::optional<TensorProfile> profile = TensorProfile::Of(tensor);
  return profile ? profile->Fingerprint() : 0;
}

uint64_t IdentityOf(const v1::Tensor& tensor) {
  const TensorProfile profile = TensorProfile::Of(tensor).value_or(TensorProfile());
  return absl::HashOf(profile.Fingerprint(), profile.has_sums ? profile.sum : 0,
                      profile.has_sums ? profile.squares : 0);
}

absl::StatusOr<std::unique_ptr<RankValues>> ReadRankValues(RunSource& source,
                                                           const SourceAttempt& attempt,
                                                           uint64_t step, const LayerNames* layers,
                                                           int64_t& room) {
  auto values = std::make_unique<RankValues>();
  values->attempt = &attempt;
  values->step = step;
  ABSL_ASSIGN_OR_RETURN(values->cursor, source.Open(attempt, step));
  RankReader reader(*values, layers);
  while (true) {
    const auto call = std::make_shared<v1::Call>();
    ABSL_ASSIGN_OR_RETURN(const bool more, values->cursor->Next(*call));
    if (!more) break;
    room -= reader.Add(call);
    if (room < 0) return absl::ResourceExhaustedError("the step has too many values to hold");
  }
  reader.Finish();
  return values;
}

}  // namespace probe::compare
