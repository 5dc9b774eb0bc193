// The part of the tracer for calls that are not the job's work.
#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "common/record/layout.h"
#include "comparator/analysis/compare/visit.h"

namespace probe::compare {
namespace {

// The names and headers in the pickle of any tensor take more.
constexpr int64_t kTooShortForTensor = 256;
constexpr int64_t kLongestSearched = int64_t{1} << 24;

bool IsIdentical(const LeafPair& row) {
  if (row.tensors()) return !row.shapes_differ && row.difference.identical;
  if (!row.tested || !row.reference || row.tested->tensor >= 0 || row.reference->tensor >= 0)
    return false;
  const std::optional<double> number = row.tested->Number();
  return number ? number == row.reference->Number() : row.tested->Text() == row.reference->Text();
}

// The pickle of a tensor names its storage by its address, which no two runs share.
bool MayHoldTensor(CallCursor& cursor, const Leaf& pickle) {
  const int64_t size = Layout::Of(pickle.AsTensor()).ElementCount();
  if (size <= kTooShortForTensor) return false;
  if (size > kLongestSearched) return true;
  const absl::StatusOr<std::string> bytes = ReadElements(cursor, *pickle.call, pickle.tensor);
  return !bytes.ok() || absl::StrContains(*bytes, "torch.storage");
}

}  // namespace

Purpose Tracer::PurposeOf(const CallPair& pair) {
  if (pair.reference != nullptr) reference_purposes_.Note(*pair.reference);
  if (pair.tested == nullptr) return reference_purposes_.Of(*pair.reference);
  tested_purposes_.Note(*pair.tested);
  // A call that agrees does no harm, unless it is taken for the start of the backward pass.
  const bool begins_backward =
      !backward_seen_ && (IsGradient(*pair.tested) || pair.tested->phase() == v1::PHASE_BACKWARD);
  const bool harmless =
      pair.reference != nullptr && !begins_backward && std::ranges::all_of(pair.rows, IsIdentical);
  return harmless ? Purpose::kWork : tested_purposes_.Of(*pair.tested);
}

absl::StatusOr<v1::Agreement> Tracer::FollowAside(Purpose purpose, CallPair& pair, Visit& visit) {
  const bool lone = pair.tested == nullptr || pair.reference == nullptr;
  // An object may hold numbers that the job took from its tensors.
  const bool judged =
      purpose == Purpose::kPickling && !history_.diverged && (setting_.exact || !history_.noisy);
  for (LeafPair& row : pair.rows) {
    if (!row.tested || !row.reference) {
      row.agreement = v1::AGREEMENT_UNMATCHED;
    } else if (IsIdentical(row)) {
      const bool seen = !row.tensors() || row.difference.basis != Difference::Basis::kNothing;
      if (seen) row.agreement = v1::AGREEMENT_IDENTICAL;
    } else if (judged && row.tensors() && row.tested->AsTensor().dtype() == v1::DTYPE_UINT8 &&
               !(MayHoldTensor(setting_.tested, *row.tested) &&
                 MayHoldTensor(setting_.reference, *row.reference))) {
      // Nothing says that the object bears on a tensor, so later differences are not put down to
      // it.
      Blame(row, v1::Divergence::CAUSE_INPUTS, "the object that is pickled for other ranks differs",
            visit);
    } else {
      row.remark = purpose == Purpose::kRehearsal
                       ? "The pipeline makes this call only to learn shapes."
                       : "This is part of sending pickled objects, and is not judged.";
    }
  }
  ABSL_RETURN_IF_ERROR(Report(pair, visit));
  if (lone) return v1::AGREEMENT_UNMATCHED;
  return visit.suspicions.empty() ? v1::AGREEMENT_UNSPECIFIED : v1::AGREEMENT_INTRODUCED;
}

}  // namespace probe::compare
