// Looks up the run that a request names, for each RPC that reads one. If the run is deleted while
// it is being read, the RPC fails, so that a part of an answer never passes for the whole.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "common/net/channel.h"
#include "server/store/writer.h"

namespace probe {

// Finds the run, and turns what `answer` makes of it into gRPC's status.
inline grpc::Status AnswerForRun(const StoreReader& reader, StoreWriter& writer,
                                 const std::string& name,
                                 absl::FunctionRef<absl::Status(stored::Run&)> answer) {
  absl::StatusOr<stored::Run> run = reader.FindRun(name);
  if (!run.ok()) return ToGrpc(run.status());
  const absl::Status status = answer(*run);
  // An answer that a deletion has cut short must not pass for a whole one.
  return ToGrpc(writer.deleted().Has(run->id()) ? absl::NotFoundError(RunWasDeleted().message())
                                                : status);
}

}  // namespace probe
