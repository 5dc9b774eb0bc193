#include "comparator/analysis/diagnosis/overflow_history.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe {
namespace {

std::string WhereAndWhen(const v1::CallPlace& place) {
  return absl::StrCat(place.name(), " on rank ", place.rank(), " in step ", place.step());
}

}  // namespace

ScaledStep ScaledStep::Of(const std::map<uint32_t, ScalerTrace>& ranks) {
  ScaledStep step;
  for (const auto& [rank, trace] : ranks) {
    step.scale = std::max(step.scale, trace.scale);
    step.caught |= trace.caught;
    step.tested |= trace.tested;
  }
  return step;
}

std::string ValueWord(NonFinite values) {
  return values.nan ? "nan" : values.above ? "inf" : "-inf";
}

std::string ValueText(NonFinite values) {
  return values.nan ? "a NaN" : values.above ? "an infinity" : "a negative infinity";
}

v1::NanOrigin OriginOf(const NanKeeper& keeper) {
  v1::NanOrigin origin;
  *origin.mutable_place() = keeper.place;
  origin.set_kind(v1::NanOrigin::KIND_COMPUTED);
  origin.set_value(ValueWord(keeper.values));
  origin.set_reason(
      absl::StrCat("it kept ", ValueText(keeper.values), " in ",
                   keeper.tensor.empty() ? "a tensor that outlasts the step" : keeper.tensor,
                   ", so skipping the step does not discard the overflow of ", keeper.began));
  origin.add_reached_ranks(keeper.place.rank());
  return origin;
}

OverflowHistory::Origins OverflowHistory::Add(std::map<uint32_t, ScalerTrace> ranks,
                                              Origins overflows, Origins lasting) {
  const ScaledStep step = ScaledStep::Of(ranks);
  // The scaler has backed off, so it found the overflow in calls that were not captured.
  if (!undecided_.empty() && step.scale && step.scale < undecided_scale_) Discard();
  if (!lasting.empty()) return undecided_.empty() ? std::move(lasting) : Origins(undecided_);
  leftovers_.clear();
  if (overflows.empty()) {
    suspects_.clear();
    return {};
  }

  const std::string began = WhereAndWhen(overflows.front().place());
  if (undecided_.empty()) {
    undecided_ = std::move(overflows);
    undecided_scale_ = step.scale;
  }
  if (step.tested) Discard();
  const auto dated = [&](NanKeeper& keeper) -> const NanKeeper& {
    if (keeper.began.empty()) keeper.began = began;
    return keeper;
  };
  Origins kept, suspects;
  for (auto& [rank, trace] : ranks) {
    if (!trace.kept.empty()) kept.push_back(OriginOf(dated(trace.kept.front())));
    if (trace.suspect) suspects.push_back(OriginOf(dated(*trace.suspect)));
    for (auto& [fingerprint, keeper] : trace.leftovers) dated(keeper);
    leftovers_[rank] = std::move(trace.leftovers);
  }
  if (suspects_.empty()) suspects_ = std::move(suspects);
  // Where nothing looked for the overflow, the call that made it is the one to know of.
  return kept.empty() || undecided_.empty() ? kept : undecided_;
}

void OverflowHistory::Discard() {
  if (discarded_++ == 0) first_discarded_ = WhereAndWhen(undecided_.front().place());
  undecided_.clear();
}

std::string OverflowHistory::Note() const {
  if (discarded_ == 0) return "";
  return absl::StrCat("A loss scaler found an overflow in ", Counted(discarded_, "step"),
                      ", which is no finding in itself. The first is that of ", first_discarded_,
                      ".");
}

}  // namespace probe
