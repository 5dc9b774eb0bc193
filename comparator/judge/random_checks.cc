#include "comparator/judge/random_checks.h"

#include <cmath>
#include <numbers>

#include <ATen/ATen.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/operators/operator_name.h"
#include "comparator/rules/policy.h"

namespace probe {
namespace {

// log(2 / 1e-12): the exponent in the bounds of Bernstein and of Dvoretzky, Kiefer and Wolfowitz.
constexpr double kConfidence = 28.3;
constexpr int64_t kMaxSorted = 1 << 20;

using Cdf = std::function<at::Tensor(const at::Tensor&)>;

at::Tensor NormalCdf(const at::Tensor& z) { return at::erfc(z * -std::numbers::sqrt2 / 2) / 2; }

class RandomCheck {
 public:
  RandomCheck(const Recording& recording, const v1::Policy::Rule& rule)
      : rule_(rule), arguments_(Bind(recording.call(), recording.Dense(/*wide=*/true))) {
    for (const Slot& slot : SlotsOf(recording.call(), 0)) outputs_.push_back(slot.In(recording));
    TORCH_CHECK(!outputs_.empty() && outputs_[0].defined(), "the call has no output");
    type_ = &Info(DTypeOf(outputs_[0]));
    draws_ = Numbers(outputs_[0]);
    verdict_.set_outcome(v1::OUTCOME_PASS);
  }

  // False if nothing is known of the operator.
  bool Check(std::string_view stem) {
    const Arguments& a = arguments_;
    if (IsOneOf(stem, {"native_dropout", "fused_dropout"})) {
      Dropout(stem == "native_dropout" ? 1 - a["p"].real() : a["p"].real());
    } else if (stem == "bernoulli") {
      Bernoulli(draws_, AsTensor(a["p"].present() ? a["p"] : a["self"], 0));
    } else if (IsOneOf(stem, {"uniform", "rand", "rand_like"})) {
      Uniform(a["from"].real(0), a["to"].real(1));
    } else if (IsOneOf(stem,
                       {"normal", "normal_functional", "randn", "randn_like", "log_normal"})) {
      Normal(AsTensor(a["mean"], 0), AsTensor(a["std"], 1), stem == "log_normal");
    } else if (IsOneOf(stem, {"randint", "randint_like", "random"})) {
      Integers(a.Any({"low", "from"}).real(0), a.Any({"high", "to"}));
    } else if (stem == "exponential") {
      Require(draws_ >= 0, "negative");
      Fits([&](const at::Tensor& x) { return -at::expm1(x.clamp_min(0) * -a["lambd"].real()); });
    } else if (stem == "cauchy") {
      Fits([&](const at::Tensor& x) {
        return at::atan((x - a["median"].real()) / a["sigma"].real()) / std::numbers::pi + 0.5;
      });
    } else if (stem == "geometric") {
      Require((draws_ >= 1) & (draws_ == draws_.floor()), "not a count");
      Fits(
          [&](const at::Tensor& x) {
            return 1 - at::pow(1 - a["p"].real(), x.floor().clamp_min(0));
          },
          0.5);
    } else if (stem == "randperm") {
      Require(std::get<0>(draws_.sort()) == at::arange(draws_.numel()),
              "missing from the permutation");
    } else if (stem == "multinomial") {
      Multinomial();
    } else if (IsOneOf(stem, {"poisson", "binomial"})) {
      Require((draws_ >= 0) & (draws_ == draws_.floor()), "not a count");
      if (stem == "binomial") Require(draws_ <= a["count"].tensor(), "above the number of trials");
    } else {
      return false;
    }
    return true;
  }

  v1::Verdict Finish() {
    if (verdict_.outcome() == v1::OUTCOME_PASS) verdict_.set_reason("random; checked " + checked_);
    return verdict_;
  }

 private:
  static at::Tensor AsTensor(const Argument& argument, double fallback) {
    return argument.value().isTensor() ? argument.tensor()
                                       : at::scalar_tensor(argument.real(fallback), at::kDouble);
  }

  void Note(std::string_view what, double score, v1::Cause cause, const std::string& problem) {
    if (!absl::StrContains(checked_, what))
      absl::StrAppend(&checked_, checked_.empty() ? "" : ", ", what);
    if (score <= verdict_.score() || verdict_.outcome() == v1::OUTCOME_FAIL) return;
    verdict_.set_score(score);
    // No warnings: halfway to the bound is well within chance.
    if (OutcomeFor(score, rule_) != v1::OUTCOME_FAIL) return;
    verdict_.set_outcome(v1::OUTCOME_FAIL);
    verdict_.set_cause(cause);
    verdict_.set_reason(problem);
  }

  void Require(const at::Tensor& holds, std::string_view otherwise) {
    const int64_t broken = holds.numel() - holds.sum().item<int64_t>();
    Note("its range", broken > 0 ? INFINITY : 0,
         draws_.isnan().any().item<bool>() ? v1::CAUSE_NAN_MADE : v1::CAUSE_WRONG_DISTRIBUTION,
         absl::StrCat(WithCommas(broken), " of ", Counted(holds.numel(), "value"), " ", otherwise));
  }

  // The Kolmogorov-Smirnov distance. Each draw stands for any number that rounds to it.
  void Fits(const Cdf& cdf, double step = 0) {
    Require(~draws_.isnan(), "NaN");
    if (draws_.numel() == 0) return;
    const at::Tensor blur = draws_.abs().nan_to_num(0, 0, 0) * Spacing() + step + 1e-30;
    const int64_t stride = draws_.numel() / kMaxSorted * 2 + 1;
    const auto sorted = [&](const at::Tensor& x) {
      return std::get<0>(cdf(x).flatten().slice(0, 0, std::nullopt, stride).sort());
    };
    const at::Tensor low = sorted(draws_ - blur), high = sorted(draws_ + blur);
    const auto n = static_cast<double>(low.numel());
    const at::Tensor below = at::arange(low.numel(), at::kDouble) / n;
    const double distance = at::maximum(low - below, below + 1 / n - high).max().item<double>();
    // A narrow type's uniform numbers lie on a coarse grid.
    const double limit = std::sqrt(kConfidence / (2 * n)) + Spacing();
    Note("its distribution", distance / limit, v1::CAUSE_WRONG_DISTRIBUTION,
         absl::StrCat("its values lie ", Brief(distance),
                      " from their distribution, where chance allows ", Brief(limit)));
  }

  double Spacing() const { return type_->floating() ? 2 * type_->unit_roundoff() : 0; }

  void Bernoulli(const at::Tensor& draws, const at::Tensor& chance) {
    const at::Tensor p = chance.to(at::kDouble).expand(draws.sizes());
    Require(((draws == 1) & (p > 0)) | ((draws == 0) & (p < 1)), "neither 0 nor 1, or impossible");
    const double ones = draws.sum().item<double>(), mean = p.sum().item<double>();
    const double limit = std::sqrt(2 * kConfidence * (p * (1 - p)).sum().item<double>()) +
                         kConfidence * 2 / 3 + Spacing() * mean;
    Note("its share of ones", std::abs(ones - mean) / limit, v1::CAUSE_WRONG_DISTRIBUTION,
         absl::StrCat(Brief(ones), " of ", Counted(draws.numel(), "value"), " are ones, where ",
                      Brief(mean), " give or take ", Brief(limit), " should be"));
  }

  void Dropout(double keep) {
    const at::Tensor mask = Numbers(outputs_.at(1));
    Bernoulli(mask, at::scalar_tensor(keep, at::kDouble));
    const at::Tensor expected =
        Numbers(arguments_.At(0).tensor() * mask * (keep > 0 ? 1 / keep : 0));
    TORCH_CHECK(expected.sizes() == draws_.sizes(), "the output has another shape than the input");
    // The scale may itself be rounded to the tensor's type.
    const Allowance allowance{.relative = 8 * type_->unit_roundoff(), .any_non_finite = true};
    const v1::Errors errors =
        Measure(ElementsOf(outputs_[0]), expected.const_data_ptr<double>(), allowance);
    const double scale = ((draws_ * expected).sum() / expected.square().sum()).item<double>();
    const at::Tensor scaled = expected * scale;
    const bool by_scale =
        Measure(ElementsOf(outputs_[0]), scaled.const_data_ptr<double>(), allowance).score() <= 1;
    Note("its values given its mask", errors.score(),
         by_scale ? v1::CAUSE_CONSTANT_SCALE : v1::CAUSE_UNKNOWN,
         by_scale ? absl::StrCat("the kept values are ", Brief(scale), " times what they should be")
                  : absl::StrCat(Counted(errors.wrong_count(), "value"),
                                 " do not follow from the mask"));
  }

  void Uniform(double from, double to) {
    Require((draws_ >= RoundTo(*type_, from)) & (draws_ <= RoundTo(*type_, to)), "out of range");
    if (to <= from) return;
    Fits([=](const at::Tensor& x) { return ((x - from) / (to - from)).clamp(0, 1); },
         (to - from) * Spacing());
  }

  void Normal(at::Tensor mean, at::Tensor deviation, bool logarithm) {
    if (type_->parts() == 2) {
      mean = mean.is_complex() ? Numbers(mean) : mean.unsqueeze(-1);
      deviation = deviation.unsqueeze(-1) / std::numbers::sqrt2;
    }
    const bool regular =
        (mean.isfinite().all() & (deviation > 0).all() & deviation.isfinite().all()).item<bool>();
    if (!regular)
      throw CannotJudge{v1::SKIP_RANDOM, "it is random, with a degenerate distribution"};
    Fits([&](const at::Tensor& x) {
      return NormalCdf(((logarithm ? x.clamp_min(0).log() : x) - mean) / deviation);
    });
  }

  void Integers(double low, const Argument& limit) {
    const double high = limit.real(INFINITY);
    const auto held = [&](double x) { return type_->floating() ? RoundTo(*type_, x) : x; };
    Require((draws_ == draws_.floor()) & (draws_ >= held(low)) & (draws_ <= held(high - 1)),
            "out of range");
    if (!limit.present()) return;
    Fits([=](const at::Tensor& x) { return ((x + 0.5 - low) / (high - low)).clamp(0, 1); }, 0.5);
  }

  void Multinomial() {
    const at::Tensor weights = arguments_["self"].tensor();
    const at::Tensor picks = outputs_[0].clamp(0, weights.size(-1) - 1);
    Require(picks == outputs_[0], "out of range");
    if (!arguments_["replacement"].flag()) {
      Require(at::zeros_like(weights).scatter_add_(-1, picks, at::ones_like(draws_)) <= 1,
              "drawn twice");
      if (((weights > 0).sum(-1) < picks.size(-1)).any().item<bool>()) return;
    }
    Require(weights.gather(-1, picks) > 0, "drawn with a weight of 0");
  }

  const v1::Policy::Rule& rule_;
  const Arguments arguments_;
  Tensors outputs_;
  const DTypeInfo* type_ = nullptr;
  at::Tensor draws_;
  std::string checked_;
  v1::Verdict verdict_;
};

}  // namespace

v1::Verdict JudgeRandom(const Recording& recording, const Traits& traits,
                        const v1::Policy::Rule& rule) {
  if (recording.call().op().name().text().starts_with("aten::") && !traits.attention &&
      !traits.recurrent) {
    RandomCheck check(recording, rule);
    if (check.Check(traits.stem())) return check.Finish();
  }
  throw CannotJudge{v1::SKIP_RANDOM, "it is random, and its draws were not recorded"};
}

}  // namespace probe
