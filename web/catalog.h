// What the page may show: the server's runs, and the folders that `probe ui` was given.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/runs/private_server.h"
#include "cli/runs/subject.h"

namespace probe::ui {

// Thread-safe. No name leads to a path that was not given at the start.
class Catalog {
 public:
  // Each of `names` is a dump, the folder that a check has kept, a folder of those, or a run of the
  // server. The server's runs are shown if one of them is named, or nothing is. Call it from a
  // thread that outlives the result.
  static absl::StatusOr<Catalog> Open(const Endpoint& endpoint,
                                      const std::vector<std::string>& names);

  const std::optional<Connection>& server() const { return server_; }
  const std::vector<Subject>& folders() const { return folders_; }

  // Does not ask whether the server has such a run.
  absl::StatusOr<Subject> Find(const std::string& name) const;

  // Stops the servers of the checks' folders, whose subjects then fail as unavailable.
  void StopServers() { private_servers_.clear(); }

 private:
  // Returns whether it is a dump or a check's folder.
  absl::StatusOr<bool> AddFolder(const std::filesystem::path& path);
  absl::Status Add(const Endpoint& endpoint, const std::string& name);

  std::optional<Connection> server_;
  std::vector<Subject> folders_;
  std::vector<std::unique_ptr<PrivateServer>> private_servers_;
};

}  // namespace probe::ui
