// A PrivateServer is a probe-server that the CLI starts for one command, such as `probe check`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/runs/connection.h"
#include "common/base/child_process.h"

namespace probe {

// It listens on loopback, and trusts only certificates that are issued for it and end with it.
class PrivateServer {
 public:
  struct Options {
    // It is kept. Empty: a temporary one.
    std::filesystem::path store;
    // Further flags of probe-server.
    std::vector<std::string> flags;
  };

  // Returns once it listens. Call it from a thread that outlives the result. If the CLI is killed,
  // the server stops too.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start(const Options& options);
  ~PrivateServer();

  const Connection& connection() const { return *connection_; }
  // For the owner alone, and removed with the server.
  const std::filesystem::path& scratch() const { return scratch_; }

 private:
  explicit PrivateServer(std::filesystem::path scratch) : scratch_(std::move(scratch)) {}

  const std::filesystem::path scratch_;
  std::unique_ptr<ChildProcess> process_;
  std::optional<Connection> connection_;
};

}  // namespace probe
