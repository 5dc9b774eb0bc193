#include "web/catalog.h"

#include <set>

#include "absl/status/status_macros.h"
#include "cli/runs/check_state.h"
#include "cli/runs/sources.h"
#include "common/base/text.h"
#include "common/config/python_command.h"
#include "msprobe/shard/folder_source.h"

namespace probe::ui {

namespace fs = std::filesystem;

absl::StatusOr<std::unique_ptr<RunSource>> Subject::Open(
    const v1::Filter& filter, std::function<void(const std::string&)> problem) const {
  if (server) return OpenRunSource(*server, run, filter);
  if (!problem) problem = [](const std::string&) {};
  return OpenFolderSource(dump, filter, std::move(problem));
}

absl::Status Subject::NeedServer(std::string_view what) const {
  if (server) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("a dump folder has no ", what));
}

absl::StatusOr<Catalog> Catalog::Open(const Endpoint& endpoint,
                                      const std::vector<std::string>& names) {
  Catalog self;
  if (names.empty()) {
    ABSL_ASSIGN_OR_RETURN(self.server_, Connection::Open(endpoint));
  }
  for (const std::string& name : names) ABSL_RETURN_IF_ERROR(self.Add(endpoint, name));
  return self;
}

absl::StatusOr<Subject> Catalog::Find(const std::string& name) const {
  const auto folder = std::ranges::find(folders_, name, &Subject::name);
  if (folder != folders_.end()) return *folder;
  if (server_) return Subject{.name = name, .server = server_, .run = name};
  return absl::NotFoundError(absl::StrCat("probe ui was not started on \"", name, "\""));
}

absl::StatusOr<bool> Catalog::AddFolder(const fs::path& path) {
  Subject subject{.name = ValidUtf8(path.string())};
  if (std::ranges::count(folders_, subject.name, &Subject::name) > 0) return true;
  if (CheckState::IsIn(path)) {
    ABSL_ASSIGN_OR_RETURN(CheckServer check, CheckServer::Start(path, DefaultPython(), ""));
    subject.server = check.server->connection();
    subject.run = check.run;
    private_servers_.push_back(std::move(check.server));
  } else if (!path.empty() && FindDump(path).ok()) {
    subject.dump = path;
  } else {
    return false;
  }
  folders_.push_back(std::move(subject));
  return true;
}

absl::Status Catalog::Add(const Endpoint& endpoint, const std::string& name) {
  ABSL_ASSIGN_OR_RETURN(bool found, AddFolder(name));
  if (found) return absl::OkStatus();
  std::set<fs::path> inner;
  std::error_code error;
  for (fs::directory_iterator entry(name, error), end; entry != end; entry.increment(error)) {
    if (entry->is_directory(error)) inner.insert(entry->path());
  }
  for (const fs::path& path : inner) {
    ABSL_ASSIGN_OR_RETURN(const bool added, AddFolder(path));
    found |= added;
  }
  if (found) return absl::OkStatus();
  if (NamesDump(name)) return FindDump(name).status();
  absl::StatusOr<Connection> server = Connection::Open(endpoint);
  ABSL_RETURN_IF_ERROR(
      NeitherRunNorDump(name, server.ok() ? server->Summary(name, {}).status() : server.status()));
  server_ = *std::move(server);
  return absl::OkStatus();
}

}  // namespace probe::ui
