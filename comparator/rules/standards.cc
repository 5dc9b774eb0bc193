#include "comparator/rules/standards.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/operators/operator_facts.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "comparator/rules/standard_metrics.h"

namespace probe {
namespace {

using Metrics = v1::StandardMetrics;

constexpr std::string_view kNonFinite = "a NaN or an infinity is out of place";
constexpr std::string_view kOutlying = "an element is off by over a tenth of the tensor's scale";

std::pair<v1::Outcome, std::string_view> TwoWay(const DTypeInfo& type, const Metrics& m) {
  if (m.error_rate() == 0) return {v1::OUTCOME_PASS, ""};
  if (!type.floating()) return {v1::OUTCOME_FAIL, "the values differ"};
  if (m.non_finite_errors() > 0) return {v1::OUTCOME_FAIL, kNonFinite};
  if (m.has_cosine() && !(m.cosine() > 0.99))
    return {v1::OUTCOME_FAIL, "the cosine is at most 0.99"};
  if (m.outlier()) return {v1::OUTCOME_FAIL, kOutlying};
  const bool narrow = type.mantissa_bits <= 10;
  const double coarse = narrow ? 1e-2 : 1e-3;
  if (m.max_absolute() < 1e-3 && m.relative_norm() < coarse) return {v1::OUTCOME_PASS, ""};
  if (!((narrow ? m.within_hundredth() : m.within_thousandth()) > 1 - coarse)) {
    return {v1::OUTCOME_FAIL, narrow ? "over 1% of the elements are off by 1% or more"
                                     : "over 0.1% of the elements are off by 0.1% or more"};
  }
  if (!((narrow ? m.within_thousandth() : m.within_ten_thousandth()) > 1 - coarse / 10)) {
    return {v1::OUTCOME_WARN, narrow ? "over 0.1% of the elements are off by 0.1% or more"
                                     : "over 0.01% of the elements are off by 0.01% or more"};
  }
  return {v1::OUTCOME_PASS, ""};
}

class ThreeWay {
 public:
  ThreeWay(v1::DType dtype, const Metrics& device, const std::optional<Metrics>& peer,
           v1::StandardCheck& out)
      : dtype_(dtype), limits_(LimitsFor(dtype)), device_(device), peer_(peer), out_(out) {}

  void Apply(v1::Standard standard) {
    out_.set_three_way(v1::OUTCOME_PASS);
    if (standard == v1::STANDARD_BINARY) return RequireZero("error_rate", device_.error_rate());
    RequireZero("non_finite_errors", device_.non_finite_errors());
    if (device_.outlier() && !(peer_ && peer_->outlier())) Fail(kOutlying);
    if (standard == v1::STANDARD_ABSOLUTE_THRESHOLD) {
      RequireZero("relative_errors", device_.relative_errors());
      RequireZero("absolute_errors", device_.absolute_errors());
    } else if (standard == v1::STANDARD_THOUSANDTH) {
      Require("within_thousandth", device_.within_thousandth(),
              device_.within_thousandth() >= 0.999);
    } else if (standard == v1::STANDARD_ACCUMULATIVE) {
      RequireZero("relative_errors", device_.accumulative_errors());
      Require("error_balance", device_.error_balance(),
              device_.error_balance() <= limits_.max_error_balance);
    } else if (standard == v1::STANDARD_ULP) {
      Ulp();
    } else {
      Benchmark();
    }
  }

 private:
  void Ulp() {
    const double share = device_.ulp_errors();
    const double ratio = peer_ ? Ratio(&Metrics::ulp_errors, limits_.share_floor) : NAN;
    const bool alone =
        Info(dtype_).mantissa_bits > 10 ? device_.mean_ulp() < 64 || share < 0.05 : share < 0.001;
    Show("mean_ulp", device_.mean_ulp());
    Show("ulp_errors", share);
    Require("ulp_errors_ratio", ratio, alone || ratio < 1);
  }

  void Benchmark() {
    if (!peer_) {
      if (out_.three_way() == v1::OUTCOME_FAIL) return;
      out_.set_three_way(v1::OUTCOME_SKIP);
      out_.set_three_way_message("the bench could not run the call, so there is no peer");
      return;
    }
    const auto at_most = [&](const char* name, double ratio, double limit) {
      Require(name, ratio, ratio <= limit);
    };
    at_most("small_value_ratio", Ratio(&Metrics::small_value_errors, limits_.share_floor), 2);
    at_most("rmse_ratio", Ratio(&Metrics::rmse, limits_.error_floor), 2);
    at_most("max_relative_ratio", Ratio(&Metrics::max_relative, limits_.error_floor), 10);
    at_most("mean_relative_ratio", Ratio(&Metrics::mean_relative, limits_.error_floor), 2);
    // It gets a status of its own, which does not count.
    const double balance = Ratio(&Metrics::error_balance, limits_.share_floor);
    Show("error_balance", balance).set_outcome(balance <= 2 ? v1::OUTCOME_PASS : v1::OUTCOME_FAIL);
  }

  double Ratio(double (Metrics::*metric)() const, double floor) const {
    return (device_.*metric)() / std::max(((*peer_).*metric)(), floor);
  }

  v1::StandardCheck::Criterion& Show(const char* name, double value) {
    v1::StandardCheck::Criterion& criterion = *out_.add_criteria();
    criterion.set_name(name);
    criterion.set_value(value);
    return criterion;
  }

  void Require(const char* name, double value, bool met) {
    Show(name, value).set_outcome(met ? v1::OUTCOME_PASS : v1::OUTCOME_FAIL);
    if (!met) Fail(absl::StrCat(name, " is ", value));
  }

  void RequireZero(const char* name, double value) { Require(name, value, value == 0); }

  void Fail(std::string_view why) {
    out_.set_three_way(v1::OUTCOME_FAIL);
    absl::StrAppend(out_.mutable_three_way_message(), out_.three_way_message().empty() ? "" : "; ",
                    why);
  }

  const v1::DType dtype_;
  const StandardLimits& limits_;
  const Metrics& device_;
  const std::optional<Metrics>& peer_;
  v1::StandardCheck& out_;
};

}  // namespace

v1::Standard StandardFor(const v1::Call& call) {
  const OperatorName name(call.op().name().text());
  // msprobe lists neither the operators on lists nor any registered API.
  if (name.for_each() || name.space.empty()) return v1::STANDARD_BENCHMARK;
  const OperatorFacts facts(name.base);
  if (facts.stem() == "convolution" && IsOneOf(BareApiName(call), {"conv1d", "conv2d"})) {
    return v1::STANDARD_THOUSANDTH;
  }
  if (facts.Has(Fact::kAbsoluteStandard) ||
      (facts.stem() == "pow" && StemOf(BareApiName(call)) == "square")) {
    return v1::STANDARD_ABSOLUTE_THRESHOLD;
  }
  if (facts.Has(Fact::kBinaryStandard)) return v1::STANDARD_BINARY;
  if (facts.Has(Fact::kUlpStandard)) return v1::STANDARD_ULP;
  return v1::STANDARD_BENCHMARK;
}

v1::StandardCheck ApplyStandards(v1::DType dtype, v1::Standard standard, const Metrics& device,
                                 const std::optional<Metrics>& peer) {
  const DTypeInfo& type = Info(dtype);
  v1::StandardCheck check;
  *check.mutable_device() = device;
  const auto [outcome, message] = TwoWay(type, device);
  check.set_two_way(outcome);
  check.set_two_way_message(message);
  if (type.parts() == 2 || dtype == v1::DTYPE_FLOAT64) {
    check.set_three_way(v1::OUTCOME_SKIP);
    check.set_three_way_message("no three-way standard covers this type");
    return check;
  }
  check.set_standard(type.floating() ? standard : v1::STANDARD_BINARY);
  ThreeWay(dtype, device, peer, check).Apply(check.standard());
  return check;
}

}  // namespace probe
