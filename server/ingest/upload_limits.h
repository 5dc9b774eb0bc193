// What all uploads together may take of the server. docs/protocol.md lists every limit.
#pragma once

#include <cstdint>

namespace probe {

struct UploadLimits {
  int streams = 4096;
  // Of messages that have arrived whole and are not yet stored.
  int64_t mib = 1024;
  // How long a stream may send no message, or take no acknowledgement. Its hello is due sooner.
  int stall_seconds = 3600;
};

}  // namespace probe
