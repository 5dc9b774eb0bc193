#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/diagnosis/commands.h"
#include "common/base/text.h"

namespace probe {

absl::Status PrintOverflows(const Connection& server, const ResultsOptions& options) {
  constexpr uint64_t kShownOfAKind = 5;
  v1::ListResultsRequest request;
  request.set_run(options.run);
  *request.mutable_filter() = options.filter;
  std::map<v1::Overflow, uint64_t> counts;
  ABSL_RETURN_IF_ERROR(server.ForEachResult(request, [&](const v1::Result& result) {
    const v1::Overflow overflow = result.verdict().overflow();
    if (overflow == v1::OVERFLOW_UNSPECIFIED || ++counts[overflow] > kShownOfAKind) return true;
    Print(absl::StrFormat("%-11s  %s (%s), step %d, id %s%s%s", Word(overflow), result.name(),
                          result.op(), result.step(), IdText(result.id()),
                          result.source().empty() ? "" : ", ", result.source()));
    return true;
  }));
  if (counts.empty()) return absl::OkStatus();
  Print("Calls that gave a NaN or an infinity: ", WithCommas(counts[v1::OVERFLOW_MATHEMATICS]),
        " as the mathematics does, ", WithCommas(counts[v1::OVERFLOW_DEVICE]),
        " through the device's fault, ", WithCommas(counts[v1::OVERFLOW_INHERITED]),
        " from their inputs");
  return absl::OkStatus();
}

}  // namespace probe
