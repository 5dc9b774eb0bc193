#include "comparator/analysis/compare/divergences.h"

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/record.h"

namespace probe::compare {
namespace {

bool IsReceived(const v1::Divergence& finding) {
  return finding.cause() == v1::Divergence::CAUSE_COMMUNICATION;
}

}  // namespace

std::pair<v1::Divergence*, bool> Divergences::Count(const std::string& kind, uint64_t step,
                                                    uint64_t position) {
  if (entries_.size() == kMost && !entries_.contains(kind)) {
    unlisted_.set_calls(unlisted_.calls() + 1);
    return {&unlisted_, false};
  }
  const auto [found, added] = entries_.try_emplace(kind);
  Entry& entry = found->second;
  entry.finding.set_calls(entry.finding.calls() + 1);
  const bool earliest = added || (step == entry.finding.step() && position < entry.position);
  if (added) entry.number = entries_.size();
  if (earliest) {
    entry.finding.set_step(step);
    entry.position = position;
  }
  return {&entry.finding, earliest};
}

void Divergences::Append(const std::string& kind, const v1::Divergence& finding) {
  const auto [counted, earliest] = Count(kind, finding.step(), entries_.size());
  const uint64_t calls = counted->calls() + finding.calls() - 1;
  if (earliest) *counted = finding;
  counted->set_calls(calls);
  if (finding.changes_values()) counted->set_changes_values(true);
}

std::vector<CallFinding> Divergences::Ordered() const {
  std::vector<const decltype(entries_)::value_type*> ordered;
  for (const auto& entry : entries_) ordered.push_back(&entry);
  std::ranges::sort(ordered, {}, [&](const auto* named) {
    const Entry& entry = named->second;
    return std::tuple(entry.finding.step(), IsReceived(entry.finding), entry.position,
                      entry.number);
  });
  std::vector<CallFinding> findings;
  for (const auto* named : ordered) {
    const auto& [kind, entry] = *named;
    CallFinding& out = findings.emplace_back(kind, entry.finding);
    if (const auto known = evidence_.find(&entry.finding); known != evidence_.end())
      out.evidence = known->second;
    const auto agreed = agreed_until_.find(entry.finding.rank());
    out.evidence.followed = agreed != agreed_until_.end() && agreed->second >= entry.position;
  }
  return findings;
}

void Divergences::Finish(v1::CompareSummary& summary) const {
  bool values_changed = false;
  for (const CallFinding& entry : Ordered()) {
    // What a rank receives follows from what another has computed.
    if (!(values_changed && IsReceived(entry.finding))) *summary.add_divergences() = entry.finding;
    values_changed |= entry.finding.changes_values();
  }
  if (unlisted_.calls() > 0) {
    summary.mutable_completeness()->add_notes(
        absl::StrCat("Only ", WithCommas(kMost), " findings are listed, and not ",
                     Counted(unlisted_.calls(), "further call")));
  }
}

absl::Status Locate(const v1::Call& call, CallCursor& cursor, v1::Divergence& finding) {
  finding.set_op(call.op().name().text());
  finding.set_sequence(call.sequence());
  finding.set_phase(call.phase());
  const bool module =
      call.kind() == v1::Call::KIND_MODULE || call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS;
  finding.set_module(module ? CallName(call) : ModuleName(call));
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Frame> stack, cursor.Stack(call));
  const v1::Frame* own = OwnFrame(stack);
  const bool placed = own != nullptr && own->has_file();
  finding.set_source(placed ? absl::StrCat(own->file().text(), ":", own->line()) : "");
  finding.set_code(placed ? absl::StripAsciiWhitespace(own->source().text()) : "");
  // A folder of level L1 does not record the phase.
  for (const v1::Frame& frame : stack) {
    if (own == nullptr || &frame == own) break;
    if (absl::StrContains(frame.file().text(), "torch/optim/")) {
      finding.set_phase(v1::PHASE_OPTIMIZER);
    }
  }
  return absl::OkStatus();
}

}  // namespace probe::compare
