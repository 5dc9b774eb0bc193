#include "msprobe/shard/folder_shard.h"

#include <map>

#include "absl/base/no_destructor.h"
#include "common/base/digest.h"
#include "msprobe/dump/dump_folders.h"
#include "msprobe/shard/folder_source.h"
#include "probe/v1/peers.pb.h"
#include "query/handlers.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

// Changes when any of the process's files of records does.
std::string VersionOf(const DumpProcess& process) {
  std::string files;
  for (const DumpFolder& folder : process.folders) {
    for (std::error_code ignored; const fs::path& file : folder.data_files) {
      absl::StrAppend(&files, fs::file_size(file, ignored), " ",
                      fs::last_write_time(file, ignored).time_since_epoch().count(), " ");
    }
  }
  return std::string(View(DigestOf(files)));
}

absl::StatusOr<v1::RunInventory> GetInventory(const fs::path& path,
                                              const v1::GetInventoryRequest& request) {
  if (request.check() == v1::STEP_CHECK_OUTLIERS) {
    return absl::FailedPreconditionError("a dump folder has no readings of the monitor");
  }
  v1::RunInventory inventory;
  inventory.set_job_name(request.run());
  if (!request.with_attempts()) return inventory;
  ABSL_ASSIGN_OR_RETURN(const Dump dump, FindDump(path));
  std::map<uint32_t, uint32_t> next_attempt;
  for (const DumpProcess& process : dump.processes) {
    v1::RunInventory::Attempt& attempt = *inventory.add_attempts();
    attempt.set_rank(process.rank);
    attempt.set_attempt(next_attempt[process.rank]++);
    attempt.set_version(VersionOf(process));
  }
  return inventory;
}

// A dump holds what one job wrote, and knows of no others.
absl::StatusOr<v1::FindJobResponse> FindJob(const fs::path&, const v1::FindJobRequest& request) {
  v1::FindJobResponse response;
  response.set_run(request.run());
  return response;
}

Handlers<const fs::path> MakeTable() {
  Handlers<const fs::path> table;
  table.Add(GetInventory);
  table.Add(FindJob);
  return table;
}

}  // namespace

absl::Status FolderShard::Answer(const Caller&, const Message& request,
                                 Reply<Message> reply) const {
  static const absl::NoDestructor<Handlers<const fs::path>> table(MakeTable());
  return table->Has(request) ? table->Answer(path_, request, reply)
                             : absl::FailedPreconditionError("a dump folder has no verdicts");
}

absl::StatusOr<std::unique_ptr<RunSource>> FolderShard::OpenSource(const Caller& caller,
                                                                   const std::string&,
                                                                   const v1::Filter& filter) const {
  const auto warn = [tell = caller.warn](const std::string& line) {
    if (tell) tell(line);
  };
  return OpenFolderSource(path_, filter, warn, stack_file_);
}

}  // namespace probe
