#include "client/transport/client_state.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/net/channel.h"
#include "common/net/tls.h"

void probe_client::NoteWaitForRoom(absl::Duration waited) {
  probe::OrZero([&] {
    const std::optional<absl::Duration> total = queue_notices.Add(waited, absl::Now());
    if (!total) return;
    absl::MutexLock lock(mu);
    if (sink == nullptr) return;
    const std::string spool = sink->spool_problem();
    probe::Report(*this,
                  absl::StrCat("training is being held (", absl::ToInt64Seconds(*total),
                               " s so far) until there is room in probe's queue, because ",
                               probe::CauseOfDelay(*this), spool.empty() ? "" : ", and ", spool,
                               "; it goes on without these calls if no room comes for ",
                               absl::ToDoubleSeconds(config.block_limit), " s (block_seconds)"));
  });
}

namespace probe {

void Say(std::string_view line) {
  std::fputs(absl::StrCat("probe: ", Printable(line), "\n").c_str(), stderr);
}

void Report(const probe_client& client, std::string_view line) {
  const std::string rank = client.rank < 0 ? "" : absl::StrCat("rank ", client.rank.load(), ": ");
  Say(absl::StrCat(rank, line));
}

std::string CauseOfDelay(const probe_client& client) {
  const ClientConfig& config = client.config;
  const std::string destination = config.to_dump_folder()    ? "the dump folder's disk"
                                  : !config.nfs_path.empty() ? "the shared folder"
                                                             : "the server";
  if (const std::string problem = client.sink->problem(); !problem.empty()) {
    return absl::StrCat(destination, " is not taking calls (", problem, ")");
  }
  const int64_t silence = absl::ToInt64Seconds(client.queue.Silence());
  return silence > 0 ? absl::StrCat(destination, " has not answered for ", silence, " s")
                     : destination + " takes calls more slowly than training makes them";
}

absl::StatusOr<ClientConfig> CheckPaths(ConfigObject file, ClientConfig config) {
  // Paths are made absolute, since the job may change folder.
  config.spool_path = std::filesystem::absolute(config.spool_path);
  if (file.Has("spool_path") && !config.host.empty() && config.spool_bytes > 0) {
    ABSL_RETURN_IF_ERROR(CheckWritable("spool_path", config.spool_path));
  }
  if (config.writes_nothing) return config;
  if (config.to_dump_folder() || !config.tool_section.empty()) {
    config.dump_path = std::filesystem::absolute(config.dump_path);
    ABSL_RETURN_IF_ERROR(CheckWritable("dump_path", config.dump_path));
  }
  if (config.to_dump_folder()) return config;
  if (!config.nfs_path.empty()) {
    config.nfs_path = std::filesystem::absolute(config.nfs_path);
    ABSL_RETURN_IF_ERROR(CheckWritable("nfs_path", config.nfs_path));
  } else if (!config.tls_path.empty()) {
    ABSL_RETURN_IF_ERROR(
        TlsFolder::Open({config.tls_path, TlsSide::kClient, config.tls_passphrase_file}).status());
    config.tls_path = std::filesystem::absolute(config.tls_path);
    config.tls_passphrase_file = Endpoint::Of(config).passphrase_file;
  }
  return config;
}

}  // namespace probe
