#include "server/shard/store_shard.h"

#include "absl/base/no_destructor.h"
#include "query/handlers.h"
#include "server/shard/handlers.h"

namespace probe {
namespace {

using Table = Handlers<shard::Context>;

// The handlers of requests that name no run, or one that the store may lack.
Table AboutTheStore() {
  Table table;
  table.Add(shard::BackUp);
  table.Add(shard::CheckStore);
  table.Add(shard::CompareNow);
  table.Add(shard::DeleteRun);
  table.Add(shard::FindJob);
  table.Add(shard::ListDueRuns);
  table.Add(shard::ListRuns);
  return table;
}

// The handlers that are called once the job in the request's field `run` has been found.
Table AboutOneRun() {
  Table table;
  table.Add(shard::ControlRun);
  table.Add(shard::CountResults);
  table.Add(shard::ExplainCall);
  table.Add(shard::ExportAttempt);
  table.Add(shard::FillMap);
  table.Add(shard::FindLastPasses);
  table.Add(shard::GetCall);
  table.Add(shard::GetInventory);
  table.Add(shard::GetSummary);
  table.Add(shard::ListAlerts);
  table.Add(shard::ListResults);
  table.Add(shard::ListSeries);
  table.Add(shard::ListSharedCalls);
  table.Add(shard::ListSteps);
  table.Add(shard::MeasureMap);
  table.Add(shard::NoteFailures);
  table.Add(shard::OrderCaptures);
  table.Add(shard::ReadCalls);
  table.Add(shard::ReadChunks);
  table.Add(shard::ReadCurves);
  table.Add(shard::ReadHistograms);
  table.Add(shard::ReadReadings);
  table.Add(shard::ReadSharedCalls);
  table.Add(shard::Recheck);
  table.Add(shard::RecordOutliers);
  table.Add(shard::ReviseVerdicts);
  return table;
}

}  // namespace

absl::Status StoreShard::Answer(const Caller& caller, const Message& request,
                                Reply<Message> reply) const {
  static const absl::NoDestructor<Table> about_store(AboutTheStore()), about_run(AboutOneRun());
  shard::Context context{parts_.store, caller, parts_, tickets_, last_passes_};
  if (!about_run->Has(request)) return about_store->Answer(context, request, reply);

  const std::string name =
      request.GetReflection()->GetString(request, request.GetDescriptor()->FindFieldByName("run"));
  ABSL_ASSIGN_OR_RETURN(context.run, context.reader.FindRun(name));
  const absl::Status status = about_run->Answer(context, request, reply);
  return context.writer.deleted().Has(context.run.id())
             ? absl::NotFoundError(RunWasDeleted().message())
             : status;
}

}  // namespace probe
