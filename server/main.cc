// probe-server: stores the calls that training sends, and judges them.

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <optional>

#include <CLI/CLI.hpp>

#include "absl/status/status_macros.h"
#include "common/base/at_least.h"
#include "common/base/cause.h"
#include "server/access/handshake_log.h"
#include "server/admin/store_check.h"
#include "server/admin/store_flags.h"
#include "server/log.h"
#include "server/replay/remote_worker_host.h"
#include "server/server.h"

namespace probe {
namespace {

constexpr int kCouldNotStart = 2;

// Binds the flags to `config`, whose present values are their defaults.
void DeclareFlags(CLI::App& app, ServerConfig& config) {
  app.set_version_flag("--version", PROBE_VERSION);
  app.add_option("--config", config.file, "msprobe's run_ut file; the flags win over it");
  app.add_option("--data", config.data, "Folder of the store")->capture_default_str();
  app.add_option("--host", config.host, "Name or address to listen on")->capture_default_str();
  app.add_option("--port", config.port, "0 takes any that is free")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  app.add_option("--tls-path", config.tls_path,
                 "Folder with ca.crt, server.crt and server.key; \"\" for plaintext")
      ->capture_default_str();
  app.add_option("--tls-passphrase-file", config.tls_passphrase_file,
                 "For an encrypted key; else PROBE_TLS_PASSPHRASE_FILE or PROBE_TLS_PASSPHRASE");
  app.add_option_function<std::string>(
         "--log-format",
         [](const std::string& format) { setenv(kLogFormatVariable, format.c_str(), 1); },
         "Of the lines on standard error; else PROBE_LOG_FORMAT, else text")
      ->check(CLI::IsMember({"text", "json"}))
      ->trigger_on_parse();
  app.add_option("--nfs-path", config.nfs_path, "Also take uploads from this shared folder");
  CLI::Option* peers =
      app.add_option("--peers", config.peers,
                     "HOST:PORT of every server of a group, this one too, with commas")
          ->delimiter(',');
  peers->needs(app.add_option("--ordinal", config.ordinal, "Which of those this one is, from 0")
                   ->check(CLI::Range(0, kMostServers - 1))
                   ->needs(peers));
  app.add_flag("--fewer-peers", config.fewer_peers,
               "Start although the store has been one of a larger group's");
  app.add_option("--metrics-port", config.metrics_port,
                 "Serve Prometheus metrics on it; 0 takes any")
      ->check(CLI::Range(0, 65535));
  app.add_option("--metrics-host", config.metrics_host, "Address to serve them on")
      ->needs("--metrics-port")
      ->capture_default_str();
  app.add_option("--stop-seconds", config.stop_seconds, "Time that open calls get after SIGTERM")
      ->check(AtLeast(0))
      ->capture_default_str();
  app.add_option("--bench-device", config.bench_device, "Device to replay on, as torch names it")
      ->capture_default_str();
  app.add_option("--load-library", config.libraries,
                 "Shared library with operators, or Python file with references; may be repeated")
      ->check(CLI::ExistingFile);
  app.add_option("--python", config.python, "Interpreter for Python files")->capture_default_str();
  app.add_option("--workers", config.workers, "Replay processes; by default one a core, up to 8")
      ->check(CLI::Range(0, 1024));
  app.add_flag("--remote-workers", config.remote_workers,
               "Also give work to other hosts, whose certificates have the role worker");
  app.add_option("--work-for", config.work_for,
                 "Keep no store, and only run workers for these servers: HOST:PORT,...")
      ->delimiter(',')
      ->excludes("--data", "--host", "--port", "--nfs-path", "--metrics-port", "--remote-workers");
  app.add_option("--tls-server-name", config.tls_server_name,
                 "The name on those servers' certificates, if not their hosts'");
  app.add_option("--give-up-seconds", config.give_up_seconds,
                 "With --work-for, exit once no worker could start for this long; 0: never")
      ->check(CLI::Range(0, 1 << 30))
      ->needs("--work-for")
      ->capture_default_str();
  app.add_option("--call-seconds", config.call_seconds, "Time that a worker may take on one call")
      ->check(AtLeast(1))
      ->capture_default_str();
  DeclareStoreFlags(app, config.store);
  app.add_option("--call-mib", config.call_mib,
                 "Memory that a worker may take on one call; by default 3/4 of all there is")
      ->check(CLI::Range(1, 1 << 30));
  app.add_option("--max-uploads", config.uploads.streams, "Ranks that may be connected at once")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  app.add_option("--upload-mib", config.uploads.mib, "Memory for messages that wait to be stored")
      ->check(CLI::Range(128, 1 << 30))
      ->capture_default_str();
  app.add_option("--stall-seconds", config.uploads.stall_seconds,
                 "Time after which a silent upload is ended")
      ->check(CLI::Range(1, 1 << 30))
      ->capture_default_str();
  app.footer("Example:\n  probe certs certs\n  probe-server --data store --tls-path certs");
}

// Returns the exit status if the program is to end now.
std::optional<int> ParseFlags(int argc, char** argv, ServerConfig& config) {
  CLI::App app("Stores the calls that training sends, replays them and judges them.",
               "probe-server");
  DeclareFlags(app, config);
  const CLI::Option* check =
      app.add_flag("--check-store", "Check the store in --data for damage, and exit");
  const CLI::Option* json =
      app.add_flag("--json", "Print that check's findings as JSON")->needs("--check-store");
  try {
    app.parse(argc, argv);
    if (*check) return ReportOnStoppedStore(config.data, json->count() > 0);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    LogEvent(Level::kError, "cannot_start",
             absl::StrCat(error.what(), "; see probe-server --help"));
    return kCouldNotStart;
  }
}

// Returns the exit status.
int NotStarted(const absl::Status& status) {
  if (absl::IsCancelled(status)) {
    LogEvent(Level::kInfo, "stopped", status.message());
    return 0;
  }
  if (!absl::IsAborted(status)) {
    LogEvent(Level::kError, "cannot_start", status.message(), {{"cause", CauseOf(status)}});
  }
  return kCouldNotStart;
}

// Returns early with the error of `check`, which it calls a few times a second.
absl::Status AwaitEnding(const sigset_t& endings,
                         absl::FunctionRef<absl::Status()> check = absl::OkStatus) {
  constexpr timespec kTick{.tv_nsec = 250'000'000};
  while (sigtimedwait(&endings, nullptr, &kTick) < 0) ABSL_RETURN_IF_ERROR(check());
  LogEvent(Level::kInfo, "stopping", "stopping");
  return absl::OkStatus();
}

int WorkForOthers(const ServerConfig& config, const sigset_t& endings) {
  const int workers = WantedWorkers(config);
  if (workers == 0) return NotStarted(absl::InvalidArgumentError("--work-for needs a worker"));
  const absl::StatusOr<std::unique_ptr<RemoteWorkerHost>> relay = RemoteWorkerHost::Create(config);
  if (!relay.ok()) return NotStarted(relay.status());
  absl::StatusOr<std::unique_ptr<WorkerPool>> pool = WorkerPool::Start(config, **relay);
  if (!pool.ok()) return NotStarted(pool.status());
  LogEvent(Level::kInfo, "working",
           absl::StrCat("running ", Counted(workers, "worker"), "; bench ", config.bench_device),
           {{"version", PROBE_VERSION}});
  // A server would lose its uploads by exiting. This host has nothing but its workers, and only by
  // exiting can it get whatever runs it to notice.
  const absl::Duration patience =
      config.give_up_seconds > 0 ? absl::Seconds(config.give_up_seconds) : absl::InfiniteDuration();
  const absl::Status status =
      AwaitEnding(endings, [&] { return (*pool)->CheckCanStart(patience); });
  (*relay)->Stop();
  pool->reset();
  if (!status.ok()) return NotStarted(status);
  LogEvent(Level::kInfo, "stopped", "stopped");
  return 0;
}

int Main(int argc, char** argv) {
  ServerConfig flags;
  if (const auto status = ParseFlags(argc, argv, flags)) return *status;
  absl::StatusOr<ServerConfig> config = LoadServerConfig(flags.file);
  if (!config.ok()) return NotStarted(config.status());
  ParseFlags(argc, argv, *config);  // Again, over the file's values.

  umask(027);  // For the files that RocksDB makes.
  // For the workers: with small pages, they spend more time on page faults than on large tensors.
  setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", /*replace=*/0);
  // Uploads pass through buffers that one thread allocates and another frees. By default each
  // thread would hoard its own, and yet hand pages back to the system only to ask for them again.
  mallopt(M_ARENA_MAX, 2);
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
  // Each rank has a socket, and the usual allowance is 1,024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 1 << 20));
    setrlimit(RLIMIT_NOFILE, &files);
  }
  signal(SIGPIPE, SIG_IGN);
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);

  if (!config->work_for.empty()) return WorkForOthers(*config, endings);
  absl::StatusOr<std::unique_ptr<Server>> server = Server::Start(*config);
  if (!server.ok()) return NotStarted(server.status());
  if (!config->tls_path.empty()) LogFailedHandshakes();
  LogEvent(Level::kInfo, "listening",
           absl::StrCat("listening on ", (*server)->address(),
                        config->tls_path.empty() ? " in PLAINTEXT, open to anyone who can reach it"
                                                 : " with mutual TLS",
                        "; store ", config->data, ", bench ", config->bench_device),
           {{"address", (*server)->address()}, {"version", PROBE_VERSION}});
  AwaitEnding(endings).IgnoreError();
  const absl::Status synced = (*server)->Drain(absl::Seconds(config->stop_seconds));
  server->reset();
  LogEvent(
      synced.ok() ? Level::kInfo : Level::kError, "stopped",
      synced.ok() ? "stopped" : absl::StrCat("stopped without a last sync: ", synced.message()));
  return 0;
}

}  // namespace
}  // namespace probe

int main(int argc, char** argv) { return probe::Main(argc, argv); }
