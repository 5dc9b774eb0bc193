#include "web/catalog.h"

#include <set>

#include "absl/status/status_macros.h"
#include "cli/runs/check_state.h"
#include "cli/runs/subject.h"
#include "common/base/text.h"
#include "common/config/python_command.h"

namespace probe::ui {

namespace fs = std::filesystem;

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
  if (server_) return Subject{name, *server_, name};
  return absl::NotFoundError(absl::StrCat("probe ui was not started on \"", name, "\""));
}

absl::StatusOr<bool> Catalog::AddFolder(const fs::path& path) {
  const std::string name = ValidUtf8(path.string());
  if (std::ranges::count(folders_, name, &Subject::name) > 0) return true;
  if (CheckState::IsIn(path)) {
    ABSL_ASSIGN_OR_RETURN(CheckServer check, CheckServer::Start(path, DefaultPython()));
    folders_.push_back({name, check.server->connection(), check.run});
    private_servers_.push_back(std::move(check.server));
    return true;
  }
  if (path.empty() || !FindDump(path).ok()) return false;
  folders_.push_back(Subject::OfDump(path));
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
  // What is left is a run, or a path with no dump, whose attempts then give the error.
  ABSL_ASSIGN_OR_RETURN(const Subject subject, Subjects(endpoint).Find(name));
  ABSL_RETURN_IF_ERROR(subject.connection.Attempts(subject.run).status());
  // The page follows a run to its later jobs, so this connection pins no name.
  ABSL_ASSIGN_OR_RETURN(server_, Connection::Open(endpoint));
  return absl::OkStatus();
}

}  // namespace probe::ui
