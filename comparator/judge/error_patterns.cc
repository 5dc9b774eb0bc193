#include "comparator/judge/error_patterns.h"

#include <bit>

#include <ATen/ATen.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"

namespace probe {
namespace {

int64_t Count(const at::Tensor& mask) { return mask.sum().item<int64_t>(); }
bool All(const at::Tensor& mask) { return mask.all().item<bool>(); }
double Sum(const at::Tensor& values) { return values.nan_to_num(0, 0, 0).sum().item<double>(); }

// The smallest run in row-major order, or else the smallest box, that holds every wrong number and
// of which at least `density` is `member`. With `to_end`, it must reach the end of its run or of a
// dimension.
std::optional<std::string> FindRegion(const at::Tensor& wrong, const at::Tensor& member,
                                      double density, bool to_end) {
  const auto filled = [density](const at::Tensor& part) {
    return static_cast<double>(Count(part)) >= density * static_cast<double>(part.numel());
  };
  const auto span = [](const at::Tensor& line) {
    const at::Tensor places = line.nonzero();
    return std::pair(places[0].item<int64_t>(), places[-1].item<int64_t>() + 1);
  };
  const int64_t total = wrong.numel();
  auto [first, end] = span(wrong.flatten());
  if (to_end) end = total;
  if (filled(member.flatten().slice(0, first, end))) {
    return to_end
               ? absl::StrCat("the last ", WithCommas(end - first), " of ", Counted(total, "value"))
               : absl::StrCat("the values from ", WithCommas(first), " to ", WithCommas(end - 1));
  }
  at::Tensor box = member;
  std::vector<std::string> ranges;
  bool at_an_end = false;
  for (int64_t d = 0; d < wrong.dim(); ++d) {
    const auto [low, high] = span(wrong.movedim(d, 0).reshape({wrong.size(d), -1}).any(1));
    box = box.slice(d, low, high);
    at_an_end |= low > 0 && high == wrong.size(d);
    ranges.push_back(high - low == wrong.size(d) ? ":" : absl::StrCat(low, ":", high));
  }
  if (!filled(box) || (to_end && !at_an_end)) return std::nullopt;
  return absl::StrCat("the values at [", absl::StrJoin(ranges, ", "), "]");
}

MaybeDiagnosis TailOrBlock(const at::Tensor& wrong, const at::Tensor& member, double density,
                           std::string_view content) {
  if (const auto tail = FindRegion(wrong, member, density, /*to_end=*/true)) {
    return Diagnosis{v1::CAUSE_TAIL_NOT_COMPUTED, absl::StrCat(*tail, " ", content)};
  }
  const auto block = Count(wrong) > 1 ? FindRegion(wrong, member, density, false) : std::nullopt;
  if (!block) return std::nullopt;
  return Diagnosis{v1::CAUSE_BLOCK_NOT_COMPUTED, absl::StrCat(*block, " ", content)};
}

// Which bit of the worst element differs from the bench's, if just one does.
std::optional<int> FlippedBit(const Examined& output) {
  if (!output.bench.defined() || output.actual.element_size() > 8) return std::nullopt;
  const auto bits = [&](const at::Tensor& tensor) {
    uint64_t word = 0;
    const int64_t size = tensor.element_size();
    const auto* bytes = static_cast<const char*>(tensor.const_data_ptr());
    std::memcpy(&word, bytes + output.check.device().worst().index() * size, size);
    return word;
  };
  const uint64_t difference = bits(output.actual) ^ bits(output.bench);
  return std::has_single_bit(difference) ? std::optional(std::countr_zero(difference))
                                         : std::nullopt;
}

bool HoldsOnly(const at::Tensor& values, c10::ScalarType type) {
  return All(values.to(type).to(at::kDouble) == values);
}

// As when one branch of a kernel, or one of its tiles, has a wrong coefficient.
MaybeDiagnosis FindScaleOfPart(const Evidence& e) {
  const at::Tensor got = e.actual.index({e.wrong}), wanted = e.expected.index({e.wrong});
  // Values of about one size fit some scale whatever went wrong with them.
  if (wanted.numel() < 8 || !All(wanted.abs().max() > 1.5 * wanted.abs().min()))
    return std::nullopt;
  const double scale = Sum(got * wanted) / Sum(wanted.square());
  if (scale == 0 || 50 * Sum((got - wanted * scale).abs()) > Sum((got - wanted).abs()) ||
      !e.Explains(at::where(e.wrong, e.expected * scale, e.expected))) {
    return std::nullopt;
  }
  return Diagnosis{
      v1::CAUSE_CONSTANT_SCALE,
      absl::StrFormat("%s of %s are %.7g times the right ones", WithCommas(got.numel()),
                      Counted(e.actual.numel(), "value"), scale)};
}

}  // namespace

MaybeDiagnosis FindLostWrite(const Evidence& e) {
  if (e.before.defined() && All((e.actual == e.before) | (e.actual.isnan() & e.before.isnan()))) {
    return Diagnosis{v1::CAUSE_LOST_WRITE, "it still holds what it held before the call"};
  }
  if (e.actual.numel() > 1 && e.errors.non_finite_lost() == 0 && All(e.actual == 0)) {
    return Diagnosis{v1::CAUSE_LOST_WRITE, "it is all zeros"};
  }
  return std::nullopt;
}

MaybeDiagnosis FindNonFinite(const Evidence& e) {
  const uint64_t made = e.errors.non_finite_made(), lost = e.errors.non_finite_lost();
  if (made + lost == 0) return std::nullopt;
  if (lost >= made) {
    return Diagnosis{v1::CAUSE_NAN_SWALLOWED,
                     absl::StrCat(Counted(lost, "value"), " came out finite that should not be")};
  }
  return Diagnosis{
      v1::CAUSE_NAN_MADE,
      absl::StrCat(Counted(made, "value"), " came out NaN or infinite that should not be")};
}

MaybeDiagnosis FindFlushToZero(const Evidence& e) {
  constexpr int64_t kLeastForAPattern = 4;
  const at::Tensor kept = e.expected.abs().index({e.actual != 0});
  if (Count(e.wrong) < kLeastForAPattern || kept.numel() == 0 ||
      !All(e.actual.index({e.wrong}) == 0)) {
    return std::nullopt;
  }
  const double largest = e.expected.index({e.wrong}).abs().max().item<double>();
  if (largest > 1.01 * kept.min().item<double>()) return std::nullopt;
  return Diagnosis{v1::CAUSE_FLUSHED_TO_ZERO,
                   absl::StrCat("every value up to ", Brief(largest), " in size became 0")};
}

MaybeDiagnosis FindStalledSum(const Evidence& e) {
  const Traits& traits = e.examination.traits();
  const DTypeInfo& type = Info(e.output.check.dtype());
  if (!traits.accumulates || !type.floating() || type.size != 2) return std::nullopt;
  const at::Tensor got = e.actual.index({e.wrong}), wanted = e.expected.index({e.wrong});
  if (got.numel() == 0) return std::nullopt;
  // It stops at the first power of two at which a term is no more than half a last place, and it
  // takes at least 1 / roundoff terms to get there.
  const at::Tensor fraction = std::get<0>(got.abs().frexp()), reached = got / wanted;
  const double least = 0.5 / type.unit_roundoff() / static_cast<double>(traits.reduction_length);
  if (!All((fraction == 0.5) & (reached >= least) & (reached < 1))) return std::nullopt;
  // A vendor's report shows the evidence for this cause, so it must not quote a value.
  return Diagnosis{
      v1::CAUSE_NARROW_ACCUMULATOR,
      absl::StrCat("a sum that is held in ", type.name, " stopped growing at a power of two")};
}

MaybeDiagnosis FindUntouchedRegion(const Evidence& e) {
  const at::Tensor values = e.actual.index({e.wrong});
  if (values.numel() == 0) return std::nullopt;
  const double filler = values[0].item<double>();
  // A single value is a filler only if it is zero, and a whole tensor is no region.
  if (values.numel() == e.actual.numel()) return std::nullopt;
  if (e.before.defined() && All(values == e.before.index({e.wrong}))) {
    return TailOrBlock(e.wrong, e.actual == e.before, 1, "kept what they held before the call");
  }
  if (!All(values == filler) || (values.numel() == 1 && filler != 0)) return std::nullopt;
  return TailOrBlock(e.wrong, e.actual == filler, 1, "are all " + Brief(filler));
}

MaybeDiagnosis FindIsolatedElements(const Evidence& e) {
  // The zeros of a sparse result are right by default, and prove nothing.
  const int64_t count = Count(e.wrong), total = Count(e.wrong | (e.expected != 0));
  if (count == 0 || count > std::max<int64_t>(3, total / 200) || 4 * count > total) {
    return std::nullopt;
  }
  // The rest must be plainly sound, or these are just the peaks of a general error.
  if (IsFloating(e.output.actual) &&
      e.output.tolerance.Measure(e.output.actual, at::where(e.wrong, e.actual, e.expected))
              .score() > 0.5) {
    return std::nullopt;
  }
  if (count > 3 && FindRegion(e.wrong, e.wrong, 0.9, false)) return std::nullopt;
  std::string detail =
      absl::StrCat("the other ", Counted(e.wrong.numel() - count, "value"), " are right");
  if (const std::optional<int> bit = FlippedBit(e.output)) {
    absl::StrAppend(&detail, ", and the worst differs from the bench's in bit ", *bit, " alone");
  }
  return Diagnosis{v1::CAUSE_ISOLATED_ELEMENTS, detail};
}

MaybeDiagnosis FindScaleOrOffset(const Evidence& e) {
  if (e.actual.numel() < 2) {
    // One number fits any scale, so only a round one is evidence.
    const double scale = Sum(e.actual / e.expected), size = std::abs(scale);
    const double round =
        std::copysign(size < 1 ? 1 / std::round(1 / size) : std::round(size), scale);
    if (round == 1 || round == 0 || std::max(size, 1 / size) > 1024 ||
        !e.Explains(e.expected * round)) {
      return std::nullopt;
    }
    return Diagnosis{v1::CAUSE_CONSTANT_SCALE, "it is " + Brief(round) + " times the right value"};
  }
  const auto scaled = [&](const at::Tensor& base, std::string_view what) -> MaybeDiagnosis {
    const at::Tensor wanted = e.expected - base;
    const double scale = Sum((e.actual - base) * wanted) / Sum(wanted.square());
    if (!e.Explains(base + wanted * scale)) return std::nullopt;
    return Diagnosis{v1::CAUSE_CONSTANT_SCALE,
                     absl::StrFormat("%s is %.7g times the right one", what, scale)};
  };
  if (auto found = scaled(at::zeros({}, at::kDouble), "every value")) return found;
  if (auto found = e.before.defined() ? scaled(e.before, "every change") : std::nullopt)
    return found;
  const double offset = (e.actual - e.expected).nanmedian().item<double>();
  if (!e.Explains(e.expected + offset)) return FindScaleOfPart(e);
  return Diagnosis{v1::CAUSE_CONSTANT_OFFSET, "every value is off by " + Brief(offset)};
}

MaybeDiagnosis FindMisplacement(const Evidence& e) {
  for (int64_t d = 0; d < e.actual.dim(); ++d) {
    for (const int64_t shift : {1, -1}) {
      if (!e.Explains(e.expected.roll(shift, d))) continue;
      return Diagnosis{v1::CAUSE_MISPLACED_ELEMENTS,
                       absl::StrCat("the values are shifted by ", shift, " along dimension ", d)};
    }
  }
  // Put the right values in the order of the device's.
  const at::Tensor ranks = e.actual.flatten().argsort().argsort();
  const at::Tensor sorted = std::get<0>(e.expected.flatten().sort());
  const at::Tensor moved = sorted.index_select(0, ranks).view(e.actual.sizes());
  const auto distance = [&](const at::Tensor& to) { return Sum((e.actual - to).abs()); };
  const double rounding =
      IsFloating(e.output.actual) ? Info(e.output.check.dtype()).unit_roundoff() : 0;
  // Any two samples of one distribution are close once sorted, so they must agree to rounding.
  if (distance(moved) > std::max(rounding, 0x1p-20) * Sum(e.expected.abs()) ||
      distance(moved) > distance(e.expected) / 100) {
    return std::nullopt;
  }
  return Diagnosis{v1::CAUSE_MISPLACED_ELEMENTS, "the right values are there, in another order"};
}

MaybeDiagnosis FindGarbageRegion(const Evidence& e) {
  const int64_t count = Count(e.wrong);
  if (count < 4 || 2 * count > e.wrong.numel()) return std::nullopt;
  const at::Tensor wanted = e.expected.index({e.wrong});
  if (Sum((e.actual.index({e.wrong}) - wanted).abs()) < 0.5 * Sum(wanted.abs())) {
    return std::nullopt;
  }
  return TailOrBlock(e.wrong, e.wrong, 0.9, "have nothing to do with the right ones");
}

MaybeDiagnosis FindNarrowArithmetic(const Evidence& e) {
  if (!IsFloating(e.output.actual) || e.examination.traits().exact) return std::nullopt;
  const DTypeInfo& type = Info(e.output.check.dtype());
  const Traits& traits = e.examination.traits();
  const at::Tensor scale = e.examination.model().ErrorScale(e.output.slot, e.expected);
  const at::Tensor error = (e.actual - e.expected).abs().nan_to_num_(0, 0, 0);
  const at::Tensor relative = (error / scale).nan_to_num_(0, 0, 0);
  const double worst = relative.max().item<double>();

  // A sum held in a narrow type stays in that type, and errs as a random walk does, or stalls.
  const bool half =
      type.mantissa_bits == 10 || (type.mantissa_bits > 10 && HoldsOnly(e.actual, at::kHalf) &&
                                   !HoldsOnly(e.actual, at::kBFloat16));
  const bool narrow = type.mantissa_bits <= 10 || half || HoldsOnly(e.actual, at::kBFloat16);
  const double roundoff = half ? 0x1p-11 : 0x1p-8;
  const auto terms = static_cast<double>(traits.reduction_length);
  const bool stalled = All((e.actual.abs() < e.expected.abs()).index({e.wrong}));
  if (narrow && terms > 2 &&
      worst <= roundoff * (stalled && traits.accumulates ? terms : 2 * std::sqrt(terms))) {
    return Diagnosis{v1::CAUSE_NARROW_ACCUMULATOR,
                     absl::StrCat("the errors are those of adding up to ", Counted(terms, "term"),
                                  " in ", half ? "float16" : "bfloat16")};
  }
  // A coarse approximation is off nearly everywhere, and nowhere by much against the whole tensor.
  const double overall = std::sqrt(Sum(scale.square()) / static_cast<double>(scale.numel()));
  const double bound = (error / (scale + overall)).nan_to_num_(0, 0, 0).max().item<double>();
  const double coarsest = type.mantissa_bits > 10 ? 0x1p-6 : 16 * type.unit_roundoff();
  const bool widespread = e.errors.wrong_count() == 0 || 50 * Count(e.wrong) >= e.wrong.numel() ||
                          e.errors.overall_score() > 1;
  if (!widespread || bound > coarsest || bound == 0) return std::nullopt;
  return Diagnosis{v1::CAUSE_REDUCED_PRECISION,
                   absl::StrFormat("the values are good to about %.0f bits, of %s's %d",
                                   -std::log2(bound), type.name, type.mantissa_bits + 1)};
}

}  // namespace probe
