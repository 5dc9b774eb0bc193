// Finds the server of a group that should take a stream from a file.
#pragma once

#include "cli/runs/connection.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// That is `asked` itself if it is alone, or if the one that it names is out of reach and any other
// will do. FailedPrecondition if none will.
absl::StatusOr<Connection> ServerFor(const Connection& asked, const v1::Hello& hello);

}  // namespace probe
