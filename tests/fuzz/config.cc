// A config file, as the client and as the server read it.

#include <sys/mman.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/config/client_config.h"
#include "server/server_config.h"
#include "tests/fuzz/support.h"

namespace probe {
namespace {

// An error is fit for a terminal.
void CheckOutcome(const absl::Status& status) {
  Require(status.ok() || Printable(status.message()) == status.message());
}

}  // namespace

void Fuzz(std::string_view input) {
  static const int memory = memfd_create("config", 0);
  Require(ftruncate(memory, 0) == 0 &&
          pwrite(memory, input.data(), input.size(), 0) == std::ssize(input));
  const std::string path = absl::StrCat("/proc/self/fd/", memory);
  const absl::StatusOr<ConfigObject> file = ConfigObject::Load(path);
  CheckOutcome(file.status());
  if (!file.ok()) return;
  CheckOutcome(ReadClientConfig(*file, *ConfigObject::Parse("{}", "arguments")).status());
  CheckOutcome(LoadServerConfig(path).status());
}

}  // namespace probe
