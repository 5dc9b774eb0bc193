#include "query/engine/query_engine.h"

#include "absl/base/no_destructor.h"
#include "query/engine/handlers.h"

namespace probe {
namespace {

engine::Table MakeTable() {
  engine::Table table;
  engine::AddAnalyses(table);
  engine::AddChanges(table);
  engine::AddJobs(table);
  engine::AddListing(table);
  engine::AddMap(table);
  engine::AddMonitor(table);
  engine::AddPlacement(table);
  engine::AddRecords(table);
  engine::AddSummary(table);
  return table;
}

}  // namespace

absl::Status QueryEngine::Answer(const Caller& caller, const Message& request,
                                 Reply<Message> reply) const {
  static const absl::NoDestructor<engine::Table> table(MakeTable());
  FanOut fan_out(shards_, caller);
  // An analysis may have passed over the error, and nothing that it says afterwards is to be sent.
  const absl::Status status = table->Answer(fan_out, request, [&](Message& response) {
    return fan_out.trouble().ok() && reply(response);
  });
  const absl::Status trouble = fan_out.trouble();
  return trouble.ok() ? status : absl::AbortedError(trouble.message());
}

absl::StatusOr<std::unique_ptr<RunSource>> QueryEngine::OpenSource(const Caller& caller,
                                                                   const std::string& run,
                                                                   const v1::Filter& filter) const {
  return shards_.size() == 1 ? shards_[0].OpenSource(caller, run, filter)
                             : Queries::OpenSource(caller, run, filter);
}

}  // namespace probe
