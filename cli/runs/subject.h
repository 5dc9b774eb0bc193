// A Subject is what a user has named: a run of a server, the folder of a check, or a dump. All are
// asked about in the same way, so only this file decides which a name is.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "cli/runs/connection.h"
#include "cli/runs/private_server.h"
#include "probe/v1/compare.pb.h"

namespace probe {

struct Subject {
  // The path is as for FindDump. Unless it is empty, `stack_file` stands for every stack.json.
  static Subject OfDump(const std::filesystem::path& path,
                        const std::filesystem::path& stack_file = {});

  // A dump has none, and refuses every request for them.
  bool has_verdicts() const { return dump.empty(); }

  // Opens the records of the ranks, attempts and steps of `filter`. `warn` is as in Caller. The
  // source must not outlive this subject's connection and its copies.
  absl::StatusOr<std::unique_ptr<RunSource>> Open(
      const v1::Filter& filter, std::function<void(const std::string&)> warn = {}) const;
  // The same, for a reader that wants only the record with this id. The source may have just that.
  absl::StatusOr<std::unique_ptr<RunSource>> OpenRecord(
      const v1::CallId& id, const v1::Filter& filter,
      std::function<void(const std::string&)> warn) const;

  std::string name;  // As the user gave it, and as the page's links have it.
  Connection connection;
  std::string run;  // The name to put in requests.
  // For msprobe's output files, whose names follow the layout of a dump. Empty for a run.
  std::filesystem::path dump;
  std::shared_ptr<PrivateServer> private_server;  // For the folder of a check.
};

// Finds the subjects of one command. It connects once, and only if a name is a run's. Each run is
// pinned to the job that its name means now.
class Subjects {
 public:
  explicit Subjects(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  absl::StatusOr<Subject> Find(const std::string& name);

 private:
  absl::Status FindRun(const std::string& name);
  absl::StatusOr<Subject> FindCheck(const std::string& folder);

  const Endpoint endpoint_;
  std::optional<Connection> server_;
  std::vector<Subject> checks_;  // A store can have only one server.
};

// A name is a dump's path if a dump is there, or if it begins with "/", "./" or "../".
bool NamesDump(const std::string& name);

// NotFound if `run` is a dump's path. A command that waits for a run to begin asks this first.
absl::Status RefuseToAwaitDump(const std::string& run);

// As QueryService.Compare, until `take` returns false, which is no error. A server does the work if
// it has both subjects, and otherwise this process does.
absl::Status CompareSubjects(const Caller& caller, const Subject& tested, const Subject& reference,
                             const v1::CompareOptions& options, Reply<v1::CompareResponse> take);

}  // namespace probe
