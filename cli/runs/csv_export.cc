#include "cli/runs/csv_export.h"

#include "absl/status/status_macros.h"
#include "cli/terminal/output.h"
#include "common/base/files.h"

namespace probe {

absl::Status ExportCsv(const Connection& server, v1::ListResultsRequest request,
                       const VerdictCsv::Options& options, std::span<const v1::Result> more) {
  ABSL_RETURN_IF_ERROR(MakeFolder(options.folder));
  request.set_order(v1::ListResultsRequest::ORDER_JUDGED);
  request.set_with_outputs(true);
  VerdictCsv csv(options);
  ABSL_RETURN_IF_ERROR(server.ForEachResult(request, [&](const v1::Result& result) {
    csv.Add(result);
    return true;
  }));
  for (const v1::Result& result : more) csv.Add(result);
  ABSL_ASSIGN_OR_RETURN(const size_t files, csv.Finish());
  Note("wrote ", Counted(files, "CSV file"), " in ", options.folder);
  return absl::OkStatus();
}

}  // namespace probe
