#include "cli/terminal/tensor_text.h"

#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "common/record/reported.h"

namespace probe {

std::string SummaryText(const v1::Tensor& tensor) {
  std::string text = DescribeTensor(tensor.dtype(), tensor.shape());
  const v1::Reported reported = Report(tensor);
  if (reported.has_max())
    absl::StrAppendFormat(&text, ", max %.7g, min %.7g", reported.max(), reported.min());
  if (reported.has_mean()) absl::StrAppendFormat(&text, ", mean %.7g", reported.mean());
  if (reported.has_norm()) absl::StrAppendFormat(&text, ", norm %.7g", reported.norm());
  if (reported.nan_count() > 0)
    absl::StrAppend(&text, ", ", WithCommas(reported.nan_count()), " NaN");
  if (reported.infinity_count() > 0)
    absl::StrAppend(&text, ", ", WithCommas(reported.infinity_count()), " infinite");
  return text;
}

}  // namespace probe
