// `probe doctor` tries each step of a job's way to the server, and exits with 1 if a job could not
// upload from this host. docs/operations.md describes it.

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "cli/commands/doctor/network_checks.h"
#include "cli/terminal/views.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/config/client_config.h"
#include "common/config/config_text.h"
#include "common/config/monitor_config.h"
#include "common/config/monitor_destination.h"
#include "common/net/client_tls.h"
#include "common/record/record.h"
#include "nlohmann/json.hpp"
#include "probe/v1/ingest.grpc.pb.h"
#include "probe/v1/operations.grpc.pb.h"

namespace probe {
namespace {

struct DoctorOptions {
  std::string config;  // A job's. If set, it says where the server is.
  int wait_seconds = 10;
  bool json = false;
};

// Certificates are often valid from the very moment that they are issued.
constexpr absl::Duration kMostSkew = absl::Minutes(1);

// A file that might be either is the debugger's, whose error says where "host" belongs.
bool IsMonitorConfig(ConfigObject file) {
  static constexpr std::array kMonitorKeys = {"targets",
                                              "format",
                                              "ops",
                                              "alert",
                                              "dynamic_on",
                                              "module_ranks",
                                              "print_struct",
                                              "xy_distribution",
                                              "wg_distribution",
                                              "param_distribution",
                                              "mv_distribution",
                                              "ur_distribution",
                                              "mg_direction",
                                              "cc_distribution"};
  const auto has = [&](const std::string& key) { return file.Has(key); };
  return !has("task") && !has("dump_path") && std::ranges::none_of(TaskNames(), has) &&
         std::ranges::any_of(kMonitorKeys, has);
}

// Checks the whole file, as TrainerMon would, and returns where its readings go.
absl::StatusOr<ClientConfig> LoadMonitorConfig(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadConfigText(path));
  ABSL_ASSIGN_OR_RETURN(const ConfigObject file, ConfigObject::Parse(text, path));
  ABSL_ASSIGN_OR_RETURN(ClientConfig config, ReadMonitorDestination(file));
  ABSL_ASSIGN_OR_RETURN(const std::string checked, ReadMonitorConfig(text, path));
  nlohmann::json::parse(checked).at("warnings").get_to(config.warnings);
  return config;
}

// Each Check prints its steps, and returns whether those that build on them can follow.
class Doctor {
 public:
  Doctor(Endpoint endpoint, const DoctorOptions& options)
      : endpoint_(std::move(endpoint)), options_(options) {}

  Exit Run() {
    std::optional<bool> files;
    for (const Endpoint& server : CheckConfig()) {
      if (!CheckAddress(server)) continue;
      if (!files) files = CheckFiles();
      if (CheckNetwork() && *files && CheckHandshake()) CheckUpload();
    }
    if (!options_.json)
      Print(failed_ ? "A job cannot deliver from here." : "A job can deliver from here.");
    return failed_ ? Exit::kSomethingFound : Exit::kNothingFound;
  }

 private:
  void Say(std::string_view step, std::string_view result, std::string_view detail) const {
    if (!options_.json) return Print(absl::StrFormat("%-5s %-9s %s", result, step, detail));
    view::DoctorStep row;
    row.set_step(step);
    row.set_result(result);
    row.set_detail(detail);
    PrintJson(row);
  }

  bool Pass(std::string_view step, std::string_view detail) const {
    Say(step, "ok", detail);
    return true;
  }

  bool Fail(std::string_view step, std::string_view detail) {
    Say(step, "fail", detail);
    failed_ = true;
    return false;
  }

  absl::Duration limit() const { return absl::Seconds(options_.wait_seconds); }

  // Returns the servers that the job's ranks would send to.
  std::vector<Endpoint> CheckConfig() {
    if (options_.config.empty()) return {endpoint_};
    const absl::StatusOr<ConfigObject> file = ConfigObject::Load(options_.config);
    const bool monitor = file.ok() && IsMonitorConfig(*file);
    const absl::StatusOr<ClientConfig> config =
        monitor ? LoadMonitorConfig(options_.config) : LoadClientConfig(options_.config);
    if (!config.ok()) {
      Fail("config", config.status().message());
      return {};
    }
    for (const std::string& warning : config->warnings) Say("config", "warn", warning);
    if (config->host.empty() || !config->nfs_path.empty()) {
      CheckFolder(*config, monitor ? "readings" : "calls");
      return {};
    }
    if (const absl::Status spool = CheckWritable("spool_path", config->spool_path);
        !spool.ok() && config->spool_bytes > 0) {
      Say("folder", "warn", spool.message());
    }
    std::vector<Endpoint> servers;
    while (servers.size() < config->servers.size()) {
      servers.push_back(Endpoint::Of(*config, servers.size()));
    }
    return servers;
  }

  bool CheckAddress(const Endpoint& server) {
    endpoint_ = server;
    endpoint_.warn = nullptr;
    const absl::StatusOr<std::string> address = WithPort(endpoint_.address);
    if (!address.ok()) return Fail("config", address.status().message());
    endpoint_.address = *address;
    return Pass("config", "the server is " + *address);
  }

  void CheckFolder(const ClientConfig& config, std::string_view what) {
    const bool shared = !config.nfs_path.empty();
    const std::string& folder = shared ? config.nfs_path : config.dump_path;
    Pass("config", absl::StrCat(what, " go to the folder ", folder,
                                shared ? ", which a server must watch" : ", and to no server"));
    const absl::Status writable = CheckWritable(shared ? "nfs_path" : "dump_path", folder);
    writable.ok() ? Pass("folder", "it can be written") : Fail("folder", writable.message());
  }

  bool CheckFiles() {
    if (endpoint_.tls_path.empty()) {
      Say("files", "warn", "tls_path is empty, so nothing is encrypted or authenticated");
      return true;
    }
    const auto folder =
        TlsFolder::Open({endpoint_.tls_path, TlsSide::kClient, endpoint_.passphrase_file});
    if (!folder.ok()) return Fail("files", folder.status().message());
    const std::shared_ptr<const TlsSet> set = (*folder)->set();
    Pass("files", absl::StrCat(set->key_path, " is the key of ", set->holder.Text(),
                               ", valid until ", UtcText(set->holder.expires)));
    for (const std::string& warning : (*folder)->Warnings()) Say("files", "warn", warning);
    using std::filesystem::perms;
    std::error_code ignored;
    if ((std::filesystem::status(set->key_path, ignored).permissions() & perms::others_read) !=
        perms::none) {
      Say("files", "warn", "the key's mode lets everyone read it; use chmod 600");
    }
    return true;
  }

  bool CheckNetwork() {
    const auto [host, port] = SplitHostPort(endpoint_.address);
    const absl::StatusOr<std::vector<std::string>> addresses = LookUp(host);
    if (!addresses.ok()) return Fail("lookup", addresses.status().message());
    Pass("lookup", absl::StrCat(host, " is ", absl::StrJoin(*addresses, ", ")));
    absl::Status first;
    for (const std::string& address : *addresses) {
      const absl::Status knocked = Knock(address, port, limit());
      if (knocked.ok())
        return Pass("port", absl::StrCat(address, " accepts connections on port ", port));
      first.Update(knocked);
    }
    return Fail("port", absl::StrCat(endpoint_.address, ": ", first.message()));
  }

  bool CheckHandshake() {
    const auto channel = endpoint_.Open();
    if (!channel.ok()) return Fail("files", channel.status().message());
    channel_ = *channel;
    grpc::ClientContext context;
    const absl::Time asked = absl::Now();
    context.set_deadline(absl::ToChronoTime(asked + limit()));
    v1::GreetResponse greeting;
    const grpc::Status status =
        v1::OperationsService::NewStub(channel_)->Greet(&context, {}, &greeting);
    const absl::Time answered = absl::Now();
    if (!CheckServerCertificate()) return false;
    const std::string why(endpoint_.Explain(status).message());
    switch (status.error_code()) {
      case grpc::OK:
        Pass("access", endpoint_.tls == nullptr
                           ? "the server is open to anyone"
                           : "the server accepts this certificate, and has not revoked it");
        CheckGreeting(greeting, asked, answered);
        return true;
      case grpc::DEADLINE_EXCEEDED:
        return Fail(
            "tls", absl::StrCat("the port is open, but nothing answered in ",
                                absl::FormatDuration(limit()),
                                "; the server may be stuck, or another program may have the port"));
      default:
        return Fail(status.error_code() == grpc::UNAUTHENTICATED ? "access" : "tls", why);
    }
  }

  bool CheckServerCertificate() {
    const auto shown = endpoint_.tls == nullptr ? std::nullopt : endpoint_.tls->shown();
    if (!shown) return true;
    const Admission& server = shown->admission;
    if (!server.accepted() && server.cause != "wrong_name") return Fail("tls", shown->refusal);
    Pass("tls", absl::StrCat("the server shows ", server.holder.Text(), ", valid until ",
                             UtcText(server.holder.expires)));
    if (const std::string warning = server.expiries.front().Warning(); !warning.empty()) {
      Say("tls", "warn", warning);
    }
    if (!server.accepted()) return Fail("name", shown->refusal);
    return Pass("name", "its certificate is for " + (endpoint_.server_name.empty()
                                                         ? SplitHostPort(endpoint_.address).first
                                                         : endpoint_.server_name));
  }

  void CheckGreeting(const v1::GreetResponse& greeting, absl::Time asked, absl::Time answered) {
    const absl::Time theirs = absl::FromUnixMillis(greeting.unix_milliseconds());
    if (theirs > asked - kMostSkew && theirs < answered + kMostSkew) {
      Pass("clock", "the server's agrees with this host's");
    } else {
      Say("clock", "warn",
          absl::StrCat("the server's says ", UtcText(theirs), " and this host's ",
                       UtcText(answered),
                       ", so one will refuse certificates that the other takes as valid"));
    }
    greeting.protocol_version() == kProtocolVersion
        ? Pass("protocol", absl::StrCat("this client and probe-server ", greeting.version(),
                                        " both speak version ", kProtocolVersion))
        : Fail("protocol", ProtocolMismatch(kProtocolVersion, greeting.protocol_version()));
    greeting.upload_problem().empty() ? Pass("store", "it has room")
                                      : Fail("store", greeting.upload_problem());
    if (!greeting.worker_problem().empty()) Say("workers", "warn", greeting.worker_problem());
  }

  // A stream that ends before its hello is admitted like any other, and makes no run.
  void CheckUpload() {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + limit()));
    const auto stub = v1::IngestService::NewStub(channel_);
    const auto stream = stub->Upload(&context);
    stream->WritesDone();
    const absl::Status status = endpoint_.Explain(stream->Finish());
    status.ok() ? Pass("role", "this client may upload")
                : Fail(absl::IsPermissionDenied(status) ? "role" : "upload", status.message());
  }

  Endpoint endpoint_;
  const DoctorOptions& options_;
  std::shared_ptr<grpc::Channel> channel_;
  bool failed_ = false;
};

absl::StatusOr<Exit> RunDoctor(const Endpoint& endpoint, const DoctorOptions& options) {
  // With no file to examine, nothing is known of the job.
  if (!options.config.empty()) ABSL_RETURN_IF_ERROR(ReadConfigText(options.config).status());
  return Doctor(endpoint, options).Run();
}

}  // namespace

void AddDoctorCommand(CommandLine& line) {
  const CommandHelp help = {.name = "doctor",
                            .summary = "Find out why a job on this host cannot connect or upload",
                            .examples = {{"With the job's own settings", "doctor config.json"}}};
  auto& options = line.Keep<DoctorOptions>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunDoctor(endpoint, options); });
  command.add_option("CONFIG", options.config,
                     "The job's or its monitor's config; it wins over the flags");
  command.add_option("--wait", options.wait_seconds, "Seconds to wait for each answer")
      ->check(CLI::Range(1, 3600))
      ->capture_default_str();
  command.add_flag("--json", options.json, "One object for each step");
}

}  // namespace probe
