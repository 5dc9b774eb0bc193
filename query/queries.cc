#include "query/queries.h"

#include "grpcpp/server_context.h"
#include "query/paged_source.h"

namespace probe {

bool Caller::Gone() const {
  return (rpc != nullptr && rpc->IsCancelled()) || (has_gone && has_gone());
}

absl::StatusOr<std::unique_ptr<RunSource>> Queries::OpenSource(const Caller& caller,
                                                               const std::string& run,
                                                               const v1::Filter& filter) const {
  return PagedSource::Open(*this, caller, run, filter);
}

}  // namespace probe
