// Puts the store, the services and the workers together.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/server_config.h"

namespace probe {

class Server {
 public:
  // Returns once it listens and, unless it has none, a worker is ready. An error is one line that
  // names the cause; Aborted means that a worker has given the cause on standard error, and
  // Cancelled that SIGTERM or SIGINT came first.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerConfig& config);
  // Ends the streams and the workers, and closes the store.
  ~Server();

  // Says that it is not serving, gives open calls `limit` to end in good order, and syncs the
  // store. Only the destructor may follow. An error loses nothing that was acknowledged.
  absl::Status Drain(absl::Duration limit);

  // "host:port", with the port that was chosen.
  const std::string& address() const;

 private:
  struct Parts;
  explicit Server(std::unique_ptr<Parts> parts);
  const std::unique_ptr<Parts> parts_;
};

}  // namespace probe
