// Opens what a user named: a run of the server, or a dump.
#pragma once

#include <memory>
#include <string>

#include "cli/runs/connection.h"
#include "cli/terminal/problems.h"
#include "comparator/analysis/run_source.h"

namespace probe {

// A name is a dump's path if a dump is there, or if it begins with "/", "./" or "../".
bool NamesDump(const std::string& name);

// Connects only for a run. Only the ranks, attempts and steps of `filter` count. `problems` hears
// of the parts of a dump that cannot be read, and must outlive the source.
absl::StatusOr<std::unique_ptr<RunSource>> OpenSource(const std::string& name,
                                                      const Endpoint& endpoint,
                                                      const v1::Filter& filter, Problems& problems);

// Likewise, of a run of a server that is already connected.
absl::StatusOr<std::unique_ptr<RunSource>> OpenRunSource(const Connection& server,
                                                         const std::string& run,
                                                         const v1::Filter& filter);

// A source with just that record of a run, or with none if there is no such record.
absl::StatusOr<std::unique_ptr<RunSource>> OpenRecord(const Connection& server,
                                                      const std::string& run, const v1::CallId& id);

// NotFound if `run` is a dump's path. A command that waits for a run to begin asks this first.
absl::Status RefuseToAwaitDump(const std::string& run);

// For an error in reaching the run `name`: adds that it is no dump either.
absl::Status NeitherRunNorDump(const std::string& name, const absl::Status& status);

}  // namespace probe
