// A run of the store, for the analyses.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "comparator/sources/paged_source.h"
#include "probe/v1/query.pb.h"
#include "server/store/reader.h"

namespace probe {

// Answers ListSteps, until `take` returns false.
absl::Status ListStoredSteps(const StoreReader& reader, uint32_t run, const v1::Filter& filter,
                             absl::FunctionRef<bool(const v1::ListStepsResponse&)> take);

// Borrows `reader`.
std::unique_ptr<RunPages> StorePagesOf(const StoreReader& reader, uint32_t run);

// Borrows `reader`. Only the ranks, attempts and steps of `filter` count.
absl::StatusOr<std::unique_ptr<RunSource>> OpenStoreSource(const StoreReader& reader,
                                                           const stored::Run& run,
                                                           const v1::Filter& filter);

}  // namespace probe
