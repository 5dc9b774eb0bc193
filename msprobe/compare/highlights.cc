#include "msprobe/compare/highlights.h"

#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"

namespace probe {
namespace {

using Row = v1::ComparedRow;

// MaxAbsErr, or Max diff.
std::optional<double> Distance(const Row& row, bool tensors) {
  if (tensors) {
    const bool measured = row.has_metrics() && !row.metrics().non_finite_differ();
    return measured ? std::optional(row.metrics().max_absolute()) : std::nullopt;
  }
  const v1::Reported &own = row.tested().statistics(), &other = row.reference().statistics();
  if (!own.has_max() || !other.has_max() || std::isnan(own.max() - other.max()))
    return std::nullopt;
  return std::abs(own.max() - other.max());
}

double Magnitude(double distance) { return std::log10(std::max(1.0, distance)); }

double Share(const Row& row, double distance) {
  return distance / std::max(0.01, std::abs(row.reference().statistics().max()));
}

}  // namespace

Highlighter::Highlighter(const v1::ComparedCall& call, v1::ComparedPlace::Mode mode)
    : tensors_(mode == v1::ComparedPlace::MODE_TENSOR) {
  for (const Row& row : call.rows()) {
    const std::optional<double> distance = Distance(row, tensors_);
    if (row.role() == Row::ROLE_OUTPUT || !distance) continue;
    any_input_ = true;
    least_magnitude_ = std::min(least_magnitude_, Magnitude(*distance));
    least_share_ = std::min(least_share_, Share(row, *distance));
    if (!row.metrics().has_cosine()) continue;
    best_ratio_ = std::max(best_ratio_, row.metrics().within_thousandth());
    best_cosine_ = std::max(best_cosine_, row.metrics().cosine());
  }
}

Highlight Highlighter::Colour(const Row& row, std::string& message) const {
  if (row.agreement() == v1::AGREEMENT_UNMATCHED)
    return row.remark().empty() ? Highlight::kNone : Highlight::kYellow;
  if (row.agreement() < v1::AGREEMENT_INHERITED) return Highlight::kNone;
  std::vector<std::string_view> red, yellow;
  const v1::Reported& own = row.tested().statistics();
  const std::optional<double> distance = Distance(row, tensors_);
  if (!std::isfinite(own.max()) || !std::isfinite(own.min())) {
    red.emplace_back("Its maximum or minimum is NaN or infinite.");
  } else if (distance > 1e10) {
    red.emplace_back("Its greatest difference exceeds 1e10.");
  }
  if (row.role() == Row::ROLE_OUTPUT && any_input_ && distance) {
    const Row::Metrics& metrics = row.metrics();
    if (tensors_ && metrics.has_cosine()) {
      if (best_ratio_ > 0.9 && metrics.within_thousandth() < 0.6) {
        red.emplace_back(
            "The share within a thousandth is above 0.9 for an input, and below 0.6 here.");
      } else if (best_ratio_ - metrics.within_thousandth() > 0.1) {
        yellow.emplace_back("The share within a thousandth falls by over 0.1 from an input.");
      }
      if (best_cosine_ - metrics.cosine() > 0.1)
        yellow.emplace_back("The cosine falls by over 0.1 from an input.");
    }
    if (Magnitude(*distance) - least_magnitude_ >= 1) {
      yellow.emplace_back("The greatest difference is ten times an input's, or more.");
    }
    if (!tensors_ && Share(row, *distance) > 0.5) {
      red.emplace_back("The maximum is off by over half.");
    } else if (!tensors_ && Share(row, *distance) > 0.1 && least_share_ < 0.01) {
      yellow.emplace_back(
          "The maximum is off by over a tenth, and an input's by under a hundredth.");
    }
  }
  // The remark of a row where a difference begins already says why.
  const bool is_red = !red.empty() || row.agreement() == v1::AGREEMENT_INTRODUCED;
  for (const std::string_view reason : is_red ? red : yellow)
    absl::StrAppend(&message, "\n", reason);
  return is_red ? Highlight::kRed : yellow.empty() ? Highlight::kNone : Highlight::kYellow;
}

}  // namespace probe
