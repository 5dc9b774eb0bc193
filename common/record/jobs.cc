#include "common/record/jobs.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/base/digest.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr size_t kIdDigits = 8;

}  // namespace

std::string JobId(const v1::Launch& launch, uint32_t repeat) {
  if (launch.key().empty()) return std::string(kUnlaunchedJob);
  const Digest digest = DigestOf(absl::StrCat(repeat, " ", launch.key()));
  return absl::BytesToHexString(View(digest)).substr(0, kIdDigits);
}

std::string JobName(std::string_view run, std::string_view id) {
  return absl::StrCat(run, "@", id);
}

std::optional<JobNameParts> SplitJobName(std::string_view name) {
  const size_t at = name.rfind('@');
  if (at == std::string_view::npos || at == 0) return std::nullopt;
  const std::string_view id = name.substr(at + 1);
  const bool is_id = id == kUnlaunchedJob ||
                     (id.size() == kIdDigits && std::ranges::all_of(id, absl::ascii_isxdigit));
  return is_id ? std::optional(JobNameParts{name.substr(0, at), id}) : std::nullopt;
}

std::string NameForLaunch(const std::string& run, const v1::Launch& launch) {
  return launch.key_may_repeat() ? run : JobName(run, JobId(launch));
}

bool SameProcess(const v1::Environment& a, const v1::Environment& b) {
  return a.host() == b.host() && a.pid() == b.pid() &&
         a.launch().started_unix_micros() == b.launch().started_unix_micros();
}

absl::Status ValidateRunOrJobName(std::string_view name) {
  const std::optional<JobNameParts> parts = SplitJobName(name);
  return ValidateRunName(parts ? parts->run : name);
}

std::string StartTimeText(int64_t unix_micros) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S %Z", absl::FromUnixMicros(unix_micros),
                          absl::LocalTimeZone());
}

}  // namespace probe
