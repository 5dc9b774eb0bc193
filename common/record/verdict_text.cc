#include "common/record/verdict_text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/text.h"

namespace probe {

std::string Spaced(std::string word) {
  std::ranges::replace(word, '_', ' ');
  return absl::StrReplaceAll(word, {{"nan ", "NaN "}});
}

std::string CauseText(const v1::Verdict& verdict) {
  return absl::StrCat(Spaced(Word(verdict.cause())), verdict.cause_detail().empty() ? "" : ": ",
                      verdict.cause_detail());
}

}  // namespace probe
