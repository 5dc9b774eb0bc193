#include "cli/compare/named_runs.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "cli/sources.h"
#include "comparator/compare/compare.h"
#include "comparator/sources/folder_source.h"

namespace probe {

absl::Status CompareNamed(const Endpoint& endpoint, const v1::CompareRequest& request,
                          const std::string& stack_file, Problems& problems,
                          absl::FunctionRef<bool(const v1::CompareResponse&)> take) {
  if (!NamesDump(request.tested()) && !NamesDump(request.reference())) {
    const absl::StatusOr<Connection> server = Connection::Open(endpoint);
    const absl::Status status = server.ok() ? server->Compare(request, take) : server.status();
    const bool of_reference =
        absl::StrContains(status.message(), "\"" + request.reference() + "\";");
    return NeitherRunNorDump(of_reference ? request.reference() : request.tested(), status);
  }
  const v1::Filter filter = FilterOf(request.options());
  ABSL_ASSIGN_OR_RETURN(
      const auto tested,
      stack_file.empty()
          ? OpenSource(request.tested(), endpoint, filter, problems)
          : OpenFolderSource(request.tested(), filter, std::ref(problems), stack_file));
  ABSL_ASSIGN_OR_RETURN(const auto reference,
                        OpenSource(request.reference(), endpoint, filter, problems));
  return CompareRuns(*tested, *reference, request.options(), kMostComparedTensorBytes, take);
}

}  // namespace probe
