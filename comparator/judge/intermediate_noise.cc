#include "comparator/judge/intermediate_noise.h"

#include <bit>
#include <numeric>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include "absl/strings/match.h"
#include "common/operators/operator_facts.h"
#include "comparator/judge/uniform_noise.h"

namespace probe {
namespace {

// torch keeps this key for modes that are written in C++, and uses it only in its own tests. It is
// turned on for one thread, so a job in the same process never meets it. A RecordFunction callback
// would not do: with those enabled, capture would see the judge's operators too.
constexpr c10::DispatchKey kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

// The share of the step that all elements of a result take together. Their rounding errors agree
// when each of them loses a small term, and then a mean over them does not average the errors out.
constexpr double kCommonShare = 0.3;
// A kernel has at least this many partial sums along the last dimension, and one along any other.
constexpr double kLanes = 8;

thread_local IntermediateNoise* current = nullptr;

bool IsWideAndDense(const at::Tensor& tensor) {
  return tensor.defined() &&
         (tensor.scalar_type() == at::kDouble || tensor.scalar_type() == at::kComplexDouble) &&
         tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.has_storage() &&
         !tensor._is_zerotensor() && tensor.is_non_overlapping_and_dense();
}

}  // namespace

struct IntermediateNoise::Hook {
  static void Run(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const c10::FunctionSchema& schema = op.schema();
    const OperatorName name(schema.name());
    const OperatorFacts facts(name.base);
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey);
    // Fused attention keeps its rounded output for the backward pass, in which that cancels.
    const size_t results = schema.returns().size();
    const bool keeps_output =
        results > 1 && facts.Has(Fact::kAttention) && !absl::StrContains(facts.stem(), "backward");
    if (current == nullptr || name.space != "aten" || name.for_each() ||
        !(keeps_output || facts.Has(Fact::kRounds))) {
      return op.redispatchBoxed(keys, stack);
    }

    // What the operator calls is part of its one rounding.
    const c10::impl::ExcludeDispatchKeyGuard unobserved(kKey);
    const auto arguments = torch::jit::last(*stack, schema.arguments().size());
    const at::Tensor terms = facts.Has(Fact::kPlainSum) ? arguments[0].toTensor() : at::Tensor();
    std::vector<int64_t> dims;
    if (terms.defined() && arguments[1].isIntList()) dims = arguments[1].toIntVector();
    op.redispatchBoxed(keys, stack);
    if (results == 0) return;
    const c10::IValue& first = torch::jit::last(*stack, results).front();
    if (!first.isTensor()) return;
    const at::Tensor& result = first.toTensor();
    // A sum of one term is that term.
    if (!IsWideAndDense(result) || (terms.defined() && terms.numel() <= result.numel())) return;
    current->Round(result);
    if (terms.defined()) current->Drift(result, terms, std::move(dims), facts.stem() == "mean");
  }

  // False if another library in this process has taken the key.
  static bool Register() try {
    static auto* const library =
        new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<&Run>());
    return true;
  } catch (const c10::Error&) {
    return false;
  }
};

IntermediateNoise::IntermediateNoise(const Options& options, std::mt19937_64& random)
    : options_(options), random_(random) {
  static const bool registered = Hook::Register();
  if (!registered) return;
  current = this;
  c10::impl::tls_set_dispatch_key_included(kKey, true);
}

IntermediateNoise::~IntermediateNoise() {
  if (std::exchange(current, nullptr) != nullptr) {
    c10::impl::tls_set_dispatch_key_included(kKey, false);
  }
}

void Perturb(v1::Value& value, double step, std::mt19937_64& random) {
  if (value.has_real() && value.real() != std::round(value.real())) {
    value.set_real(value.real() * (1 + step * Uniform(random)));
  }
  if (!value.has_list()) return;
  for (v1::Value& item : *value.mutable_list()->mutable_items()) Perturb(item, step, random);
}

bool IntermediateNoise::Present() { return current != nullptr; }

void IntermediateNoise::MayRound(const at::Tensor& value, double roundoff) {
  if (current == nullptr || !IsWideAndDense(value)) return;
  auto* values = static_cast<double*>(value.data_ptr());
  const double step = current->options_.narrow_step * roundoff;
  const double common = kCommonShare * Uniform(current->random_);
  ForEachUniform(value.numel() * (value.is_complex() ? 2 : 1), current->random_,
                 [=](int64_t i, double u) { values[i] *= 1 + step * (common + u); });
}

void IntermediateNoise::MoveConstant(v1::Value& constant) {
  if (current != nullptr) Perturb(constant, current->options_.constant_step, current->random_);
}

at::Tensor IntermediateNoise::OffZero(const at::Tensor& value) {
  constexpr double kTiny = 1e-60;
  at::Tensor copy = value.clone(at::MemoryFormat::Contiguous);
  if (current == nullptr || copy.scalar_type() != at::kDouble) return copy;
  auto* values = copy.data_ptr<double>();
  ForEachUniform(copy.numel(), current->random_,
                 [=](int64_t i, double u) { values[i] = values[i] == 0 ? kTiny * u : values[i]; });
  return copy;
}

// This and Drift write to the memory, so that a reference that uses autograd notices nothing.
void IntermediateNoise::Round(const at::Tensor& result) {
  // A number that float32 holds exactly was not rounded. It may be a count, or select a branch.
  constexpr uint64_t kBeyondFloat32 = (uint64_t{1} << 29) - 1;
  auto* values = static_cast<double*>(result.data_ptr());
  const double step = options_.step, common = kCommonShare * Uniform(random_);
  ForEachUniform(result.numel() * (result.is_complex() ? 2 : 1), random_, [=](int64_t i, double u) {
    const bool exact = (std::bit_cast<uint64_t>(values[i]) & kBeyondFloat32) == 0;
    values[i] *= exact ? 1 : 1 + step * (common + u);
  });
}

// Once a partial sum holds a term that dwarfs the rest, as the likeliest token's does in a softmax,
// each further term is rounded to that one's last place. If those terms are tiny or equal, the
// errors all have one sign, and grow with their number instead of with its root.
void IntermediateNoise::Drift(const at::Tensor& result, const at::Tensor& terms,
                              std::vector<int64_t> dims, bool mean) {
  if (options_.drift_step == 0 || terms.scalar_type() != at::kDouble || result.is_complex()) return;
  if (dims.empty()) {
    dims.resize(terms.dim());
    std::iota(dims.begin(), dims.end(), 0);
  }
  const at::Tensor sizes = terms.detach().abs();
  const at::Tensor greatest = sizes.amax(dims, true);
  const at::Tensor dominance = greatest / sizes.norm(2, dims, true);
  // In unit roundoffs. A term's error is at most itself, and at most half that last place.
  const at::Tensor drift = sizes.div_(options_.roundoff).clamp_max_(greatest).sum(dims, true);
  const bool innermost = std::ranges::any_of(
      dims, [&](int64_t d) { return c10::maybe_wrap_dim(d, terms.dim()) == terms.dim() - 1; });
  const double count =
      mean ? static_cast<double>(terms.numel()) / static_cast<double>(result.numel()) : 1;
  const double step = options_.drift_step / count / (innermost ? kLanes : 1);
  const at::Tensor moves = at::empty_like(result).copy_(
      drift.mul_(dominance).nan_to_num_(0, 0, 0).reshape(result.sizes()));
  auto* values = result.data_ptr<double>();
  const double* most = moves.const_data_ptr<double>();
  ForEachUniform(result.numel(), random_,
                 [=](int64_t i, double u) { values[i] += step * most[i] * u; });
}

}  // namespace probe
