// Opens a run of this store as a RunSource, for the analyses to read.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "probe/v1/query.pb.h"
#include "query/paged_source.h"
#include "server/ingest/presence.h"
#include "server/store/reader.h"

namespace probe {

// Answers ListSteps, until `take` returns false.
absl::Status ListStoredSteps(const StoreReader& reader, const Presence& presence, uint32_t run,
                             const v1::Filter& filter,
                             absl::FunctionRef<bool(const v1::ListStepsResponse&)> take);

// As CallCursor::Bytes.
absl::StatusOr<std::string> ReadStoredContent(const StoreReader& reader, uint32_t run,
                                              const v1::Tensor& tensor);

// Borrows `reader` and `presence`. Only the ranks, attempts and steps of `filter` count.
absl::StatusOr<std::unique_ptr<RunSource>> OpenStoreSource(const StoreReader& reader,
                                                           const Presence& presence,
                                                           const stored::Run& run,
                                                           const v1::Filter& filter);

}  // namespace probe
