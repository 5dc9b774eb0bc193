#include "client/transport/launch.h"

#include <cstdlib>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/digest.h"

namespace probe {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

v1::Launch DescribeLaunch(std::string_view unique) {
  const std::string given = Variable("PROBE_JOB");
  std::string text = given.empty() ? std::string(unique) : "given " + given;
  v1::Launch launch;
  if (text.empty()) {
    launch.set_key_may_repeat(true);
    for (const char* name :
         {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "SLURM_JOB_ID", "SLURM_STEP_ID"}) {
      absl::StrAppend(&text, " ", Variable(name));
    }
  }
  // The key is stored with the run, and so must not show paths or addresses.
  launch.set_key(absl::BytesToHexString(View(DigestOf(text))));
  launch.set_started_unix_micros(absl::ToUnixMicros(absl::Now()));
  return launch;
}

}  // namespace probe
