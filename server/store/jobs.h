// The jobs of a run in the store: what they are called, and which of them an upload belongs to.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "probe/v1/ingest.pb.h"
#include "server/store/reader.h"

namespace probe {

// As users see it: "3fa2c1d0", or "0".
std::string_view JobIdOf(const stored::Run& job);
// "first-try@3fa2c1d0", which means this job on every server, whatever jobs follow it.
std::string JobNameOf(const stored::Run& job);

// The job that an upload belongs to. If the store lacks that job, the record is new and has no id.
absl::StatusOr<stored::Run> JobForUpload(const StoreReader& reader, const v1::Hello& hello,
                                         absl::Time now);

}  // namespace probe
