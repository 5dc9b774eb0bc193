#include "server/replay/memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"

namespace probe {
namespace {

// The number after `label`; 0 if there is none.
int64_t Field(const std::string& text, std::string_view label) {
  const size_t at = text.find(label);
  return at == std::string::npos ? 0 : std::strtoll(&text[at + label.size()], nullptr, 10);
}

}  // namespace

int64_t FilledBytes(pid_t pid) {
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status")).value_or("");
  return 1024 *
         (Field(status, "\nRssAnon:") + Field(status, "\nRssShmem:") + Field(status, "\nVmSwap:"));
}

int64_t UsableBytes() {
  int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  for (const char* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; absl::SimpleAtoi(ReadFile(file).value_or(""), &limit)) {
      bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int64_t OutOfMemoryKills() { return Field(ReadFile("/proc/vmstat").value_or(""), "\noom_kill "); }

}  // namespace probe
