#include "comparator/analysis/diagnosis/replicas.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/record/across_ranks.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "common/record/reported.h"
#include "common/record/sharding.h"
#include "comparator/rules/profile.h"

namespace probe {
namespace {

constexpr size_t kMostSightings = 50'000;
constexpr size_t kMostProofs = 200'000;

constexpr std::string_view kParted =
    "they were equal before this update, so their gradients were not: suspect a reduction that "
    "was skipped, or not waited for";

uint64_t ShapeOf(const v1::Tensor& tensor) {
  return absl::HashOf(absl::MakeConstSpan(tensor.shape()));
}

// A dump does not say which tensors are weights, but after the backward pass nothing else that
// requires a gradient is changed in place.
bool UpdatesInPlace(const v1::Call& call) {
  const std::string& name = call.op().name().text();
  const bool in_place = name.ends_with("__") ? name.starts_with("Tensor.__i") : name.ends_with('_');
  return in_place && call.kind() == v1::Call::KIND_FUNCTION && !call.arguments().empty() &&
         call.arguments(0).value().has_tensor() && call.results_size() == 1 &&
         call.results(0).has_tensor() &&
         call.tensors(static_cast<int>(call.arguments(0).value().tensor())).requires_grad();
}

}  // namespace

void WeightLog::Mark::Add(const v1::Tensor& tensor) {
  const std::optional<TensorProfile> profile = TensorProfile::Of(tensor);
  if (!profile) return;
  const v1::Content& content = tensor.content();
  const std::string checksum = content.size_bytes() > 0 ? "" : Report(tensor).checksum();
  if (content.size_bytes() > 0 || !checksum.empty()) {
    exact = absl::HashOf(exact, content.data(), content.digests(), checksum);
  }
  rough = absl::HashOf(rough, profile->Fingerprint());
  varied = varied || (!profile->constant() && !profile->non_finite.any());
  if (!profile->has_sums) return;
  // Processors of different kinds round their sums differently.
  sum += profile->sum;
  slack += profile->precision * profile->Magnitude();
}

bool WeightLog::Mark::Matches(const Mark& other) const {
  // NaNs that are alike may differ in their bits.
  return rough == other.rough && (exact != 0 && other.exact != 0 && varied
                                      ? exact == other.exact
                                      : std::abs(sum - other.sum) <= slack + other.slack);
}

bool WeightLog::AddDeclared(std::string_view sharding, uint64_t identity,
                            const Sighting& sighting) {
  if (sharding.empty()) return false;
  if (replica_sets_.size() == kMostSightings) replica_sets_.clear();
  const auto [set, added] = replica_sets_.try_emplace(sharding);
  if (const auto parsed = added ? ParseSharding(sharding) : std::nullopt) {
    set->second = ReplicaSetOf(*parsed);
  }
  if (set->second.empty()) return false;
  if (declared_.size() < kMostSightings) {
    declared_.emplace_back(sighting).key = absl::HashOf(set->second, identity);
  }
  return true;
}

void WeightLog::AddSample(const v1::Call& call) {
  for (const SampledWeight& weight : SampledWeights(call)) {
    const v1::Tensor& window = call.tensors(static_cast<int>(weight.window));
    Sighting sighting{.sequence = call.sequence(), .tensor = weight.window, .sampled = true};
    sighting.after.Add(window);
    AddDeclared(weight.sharding, absl::HashOf(weight.number, weight.name, ShapeOf(window)),
                sighting);
  }
}

void WeightLog::AddUpdate(const v1::Call& call, uint32_t before, uint32_t after) {
  if (updates_.size() == kMostSightings) return;
  const v1::Tensor& weight = call.tensors(static_cast<int>(before));
  const std::string& op = call.op().name().text();
  Sighting seen{.key = absl::HashOf(updates_.size(), op, ShapeOf(weight)),
                .sequence = call.sequence(),
                .tensor = before,
                .in_optimizer = call.phase() == v1::PHASE_OPTIMIZER};
  seen.before.Add(weight);
  seen.after.Add(call.tensors(static_cast<int>(after)));
  shapes_.insert(ShapeOf(weight));
  if (AddDeclared(weight.sharding().text(), absl::HashOf(weight.name().text(), op, ShapeOf(weight)),
                  seen)) {
    return;
  }
  Sighting& sighting = updates_.emplace_back(seen);
  // In a call on lists, the tensors that go with a weight are at its position in theirs.
  const auto& weights = call.arguments(0).value().list().items();
  const int item = std::ranges::find(weights, before, &v1::Value::tensor) - weights.begin();
  for (const v1::Argument& argument : call.arguments()) {
    const auto& items = argument.value().list().items();
    const v1::Value& value = item < items.size() ? items[item] : argument.value();
    if (!value.has_tensor() || value.tensor() == before) continue;
    const v1::Tensor& other = call.tensors(static_cast<int>(value.tensor()));
    if (ShapeOf(other) == ShapeOf(weight)) sighting.update.Add(other);
  }
}

void WeightLog::Add(const v1::Call& call, const std::vector<Exchange>& exchanges) {
  using Kind = Exchange::Kind;
  AddSample(call);
  for (const Exchange& exchange : exchanges) {
    for (const uint32_t at : exchange.inputs.empty() ? exchange.buffers : exchange.inputs) {
      const v1::Tensor& tensor = call.tensors(static_cast<int>(at));
      if (!Info(tensor.dtype()).floating() || Layout::Of(tensor).ElementCount() <= 1) continue;
      if (exchange.kind == Kind::kAllReduce) {
        reduces_ = true;
        if (tensor.shape_size() > 1) reduced_shapes_.insert(ShapeOf(tensor));
        passes_activations_ |=
            tensor.requires_grad() || (call.has_module() && call.phase() == v1::PHASE_FORWARD);
      } else {
        // DDP broadcasts its buffers in the forward pass, and ZeRO its shards in the optimizer's.
        passes_activations_ |=
            exchange.kind != Kind::kBroadcast || call.phase() == v1::PHASE_OPTIMIZER;
      }
    }
  }
  if (!exchanges.empty() || call.arguments().empty()) return;
  for (const v1::Write& write : call.writes()) {
    if (call.tensors(static_cast<int>(write.before())).weight())
      AddUpdate(call, write.before(), write.after());
  }
  if (!IsFromDump(call)) return;
  if (call.gradient()) {
    after_backward_ = true;
    updates_.clear();
  } else if (after_backward_ && UpdatesInPlace(call)) {
    AddUpdate(call, call.arguments(0).value().tensor(), call.results(0).tensor());
  }
  for (const v1::Argument& parameter : call.parameters()) {
    if (!parameter.value().has_tensor() || parameters_.size() == kMostSightings) continue;
    const v1::Tensor& weight = call.tensors(static_cast<int>(parameter.value().tensor()));
    Sighting sighting{
        .key = absl::HashOf(call.op().name().text(), parameter.name().text(), ShapeOf(weight)),
        .sequence = call.sequence(),
        .tensor = parameter.value().tensor()};
    sighting.after.Add(weight);
    shapes_.insert(ShapeOf(weight));
    parameters_.try_emplace(sighting.key, sighting);
  }
}

bool WeightLog::SplitsModel() const {
  return passes_activations_ || std::ranges::any_of(reduced_shapes_, [&](uint64_t shape) {
           return !shapes_.contains(shape);
         });
}

// One rank's copy of a weight.
struct ReplicaWatch::Copy {
  uint32_t rank = 0;
  const WeightLog::Sighting* sighting = nullptr;
  bool splits_model = false;
  bool reduces = false;
  uint64_t model = 0;  // Of all the rank's weights that are varied, before their updates; or 0.
  uint64_t updated_model = 0;
};

namespace {

// Sorts the copies that have a mark into sets that match.
template <typename Copy, typename MarkOf>
std::vector<std::vector<const Copy*>> Partition(const std::vector<const Copy*>& copies,
                                                MarkOf mark_of) {
  std::vector<std::vector<const Copy*>> sets;
  absl::flat_hash_map<uint64_t, std::vector<size_t>> candidates;
  for (const Copy* copy : copies) {
    const auto mark = mark_of(*copy);
    if (mark.rough == 0) continue;
    std::vector<size_t>& alike = candidates[mark.rough];
    auto set =
        std::ranges::find_if(alike, [&](size_t i) { return mark.Matches(mark_of(*sets[i][0])); });
    if (set == alike.end()) {
      set = alike.insert(set, sets.size());
      sets.emplace_back();
    }
    sets[*set].push_back(copy);
  }
  return sets;
}

}  // namespace

void ReplicaWatch::RequireSame(const std::vector<const Copy*>& replicas, std::string_view evidence,
                               Drifts& drifts) {
  auto parts = Partition(replicas, [](const Copy& copy) { return copy.sighting->after; });
  if (parts.size() < 2) return;
  std::ranges::stable_sort(parts, std::greater(), &std::vector<const Copy*>::size);
  const bool majority = parts[0].size() > parts[1].size();
  for (size_t i = majority ? 1 : 0; i < parts.size(); ++i) {
    std::set<uint32_t> others;
    for (const Copy* copy : parts[i == 0 ? 1 : 0]) others.insert(copy->rank);
    for (const Copy* copy : parts[i]) {
      Drift drift{copy->sighting->tensor};
      const bool sure = copy->sighting->in_optimizer || copy->sighting->before.varied ||
                        copy->sighting->before.rough == 0;
      drift.verdict.set_outcome(sure ? v1::OUTCOME_FAIL : v1::OUTCOME_WARN);
      drift.verdict.set_score(INFINITY);
      drift.verdict.set_cause(v1::CAUSE_REPLICA_DRIFT);
      drift.verdict.set_reason(absl::StrCat("differs from its replica on ", RanksText(others)));
      drift.verdict.set_cause_detail(evidence);
      drifts[copy->rank].try_emplace(copy->sighting->sequence, std::move(drift));
    }
  }
}

void ReplicaWatch::CompareDeclared(const std::map<uint32_t, WeightLog>& logs, Drifts& drifts) {
  absl::flat_hash_map<uint64_t, std::vector<Copy>> updates;
  std::vector<uint64_t> order;
  for (const auto& [rank, log] : logs) {
    // The n-th update of a weight goes with the n-th on the ranks that made as many.
    absl::flat_hash_map<uint64_t, uint64_t> made, counted;
    for (const WeightLog::Sighting& sighting : log.declared_) ++made[sighting.key];
    for (const WeightLog::Sighting& sighting : log.declared_) {
      const uint64_t key = absl::HashOf(sighting.key, made[sighting.key], counted[sighting.key]++);
      if (updates[key].empty()) order.push_back(key);
      updates[key].push_back({.rank = rank, .sighting = &sighting});
    }
  }
  std::set<std::pair<uint32_t, uint64_t>> samples;  // That were compared, by rank and sequence.
  for (const uint64_t key : order) {
    std::vector<const Copy*> replicas;
    for (const Copy& copy : updates[key]) {
      if (copy.sighting->after.rough != 0) replicas.push_back(&copy);
    }
    if (replicas.size() < 2) continue;
    ++compared_;
    const bool were_equal =
        Partition(replicas, [](const Copy& copy) { return copy.sighting->before; }).size() == 1;
    RequireSame(replicas,
                were_equal ? kParted
                           : "they are replicas by DDP or by their placements, and had parted "
                             "earlier: suspect a gradient that is not reduced",
                drifts);
    for (const Copy* copy : replicas) {
      if (copy->sighting->sampled) samples.emplace(copy->rank, copy->sighting->sequence);
    }
  }
  Drift agreement;
  agreement.verdict.set_outcome(v1::OUTCOME_PASS);
  agreement.verdict.set_reason("these parts of the weights agree with their replicas");
  for (const auto& [rank, sequence] : samples) drifts[rank].try_emplace(sequence, agreement);
}

void ReplicaWatch::CompareCopies(uint64_t step, const std::vector<Copy>& copies, Proof& proof,
                                 Drifts& drifts) {
  using Copies = std::vector<const Copy*>;
  using Mark = WeightLog::Mark;
  Copies all;
  for (const Copy& copy : copies) all.push_back(&copy);
  bool any_replica = false;
  const auto require_same = [&](const Copies& replicas, std::string_view evidence) {
    any_replica = any_replica || replicas.size() > 1;
    RequireSame(replicas, evidence, drifts);
  };
  const auto require_each = [&](const std::vector<Copies>& sets, std::string_view evidence) {
    for (const Copies& set : sets) require_same(set, evidence);
  };

  if (step > proof.step) proof.earlier = std::move(proof.latest);
  // After steps that were not captured, this may be another weight altogether.
  if (step > proof.step + 1) {
    proof.first_step = step;
    if (std::ranges::any_of(copies, &Copy::splits_model)) proof.earlier.clear();
  }
  if (step < proof.step) proof = {};
  if (proof.step == 0) proof.first_step = step;
  for (const std::vector<uint32_t>& ranks : proof.earlier) {
    Copies replicas;
    std::ranges::copy_if(all, std::back_inserter(replicas), [&](const Copy* copy) {
      return std::ranges::binary_search(ranks, copy->rank);
    });
    const bool equal =
        Partition(replicas, [](const Copy& copy) { return copy.sighting->before; }).size() == 1;
    require_same(replicas, equal ? kParted : "they were equal in an earlier step");
  }
  // Shards may begin alike too, so that is evidence only where nothing suggests shards.
  require_each(Partition(all,
                         [](const Copy& copy) {
                           Mark mark = copy.splits_model ? Mark() : copy.sighting->before;
                           if (!mark.varied && mark.rough != 0)
                             mark.rough =
                                 copy.model == 0 ? 0 : absl::HashOf(mark.rough, copy.model);
                           return mark;
                         }),
               kParted);
  if (step == proof.first_step) {
    require_each(Partition(all,
                           [](const Copy& copy) {
                             const Mark& update = copy.sighting->update;
                             return update.varied && copy.reduces && !copy.splits_model ? update
                                                                                        : Mark();
                           }),
                 "they get the same update, but were not equal before it");
  }

  proof.step = step;
  proof.latest.clear();
  // Staying equal proves something only through an update that could have parted them.
  for (const Copies& set : Partition(all, [&](const Copy& copy) {
         const WeightLog::Sighting& sighting = *copy.sighting;
         const bool tested =
             sighting.before.rough == 0 ? !copy.splits_model : sighting.update.varied;
         Mark mark = tested && sighting.after.varied ? sighting.after : Mark();
         // Adam's first step is the same for all gradients of one sign.
         if (mark.rough != 0) mark.rough = absl::HashOf(mark.rough, sighting.update.rough);
         // Shards that begin alike may get the same gradient once, though not all of them.
         if (mark.rough != 0 && copy.splits_model && step == proof.first_step) {
           mark.rough = absl::HashOf(mark.rough, copy.updated_model);
         }
         return mark;
       })) {
    if (set.size() < 2) continue;
    any_replica = true;
    std::vector<uint32_t>& ranks = proof.latest.emplace_back();
    for (const Copy* copy : set) ranks.push_back(copy->rank);
  }
  compared_ += any_replica ? 1 : 0;
}

ReplicaWatch::Drifts ReplicaWatch::Compare(uint64_t step,
                                           const std::map<uint32_t, WeightLog>& logs) {
  absl::flat_hash_map<uint64_t, std::vector<Copy>> weights;
  std::vector<uint64_t> order;
  for (const auto& [rank, log] : logs) {
    Copy copy{.rank = rank, .splits_model = log.SplitsModel(), .reduces = log.reduces_};
    for (const WeightLog::Sighting& sighting : log.updates_) {
      if (sighting.before.varied) copy.model = absl::HashOf(copy.model, sighting.before.rough);
      copy.updated_model = absl::HashOf(copy.updated_model, sighting.after.rough);
    }
    const auto add = [&](uint64_t key, const WeightLog::Sighting& sighting) {
      copy.sighting = &sighting;
      if (weights[key].empty()) order.push_back(key);
      weights[key].push_back(copy);
    };
    // Updates are known by their order, which means nothing between lists of different lengths.
    for (const auto& sighting : log.updates_)
      add(absl::HashOf(sighting.key, log.updates_.size()), sighting);
    for (const auto& [key, sighting] : log.parameters_) add(key, sighting);
  }
  if (proofs_.size() > kMostProofs) proofs_.clear();
  Drifts drifts;
  CompareDeclared(logs, drifts);
  for (const uint64_t key : order) {
    // Steps are counted from 1 there, so that 0 can mean none.
    if (weights[key].size() > 1) CompareCopies(step + 1, weights[key], proofs_[key], drifts);
  }
  return drifts;
}

}  // namespace probe
