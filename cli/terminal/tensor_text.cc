#include "cli/terminal/tensor_text.h"

#include "absl/strings/str_format.h"
#include "cli/terminal/json_output.h"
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

nlohmann::ordered_json SummaryJson(const v1::Tensor& tensor) {
  const v1::Reported reported = Report(tensor);
  const auto number = [](bool known, double value) {
    return known ? NumberJson(value) : nlohmann::ordered_json();
  };
  return {{"dtype", Info(tensor.dtype()).name},
          {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
          {"max", number(reported.has_max(), reported.max())},
          {"min", number(reported.has_min(), reported.min())},
          {"mean", number(reported.has_mean(), reported.mean())},
          {"norm", number(reported.has_norm(), reported.norm())}};
}

}  // namespace probe
