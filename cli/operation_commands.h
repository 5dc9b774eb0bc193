// The commands that look after a server, and the way to it. docs/operations.md is their manual.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cli/connection.h"
#include "cli/output.h"

namespace probe {

absl::StatusOr<Exit> RunStatus(const Connection& server, bool json);

// Any accepted certificate may ask, and it costs the server nothing. With `keep_trying`, a server
// that cannot be reached has `wait_seconds` to start.
absl::StatusOr<Exit> RunHealth(const Connection& server, int wait_seconds, bool keep_trying);

struct DoctorOptions {
  std::string config;  // A job's. If set, it says where the server is.
  int wait_seconds = 10;
  bool json = false;
};
// Something is found if a job could not upload from here.
absl::StatusOr<Exit> RunDoctor(const Endpoint& endpoint, const DoctorOptions& options);

}  // namespace probe
