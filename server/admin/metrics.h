// Serves the server's status and counters to Prometheus. docs/operations.md lists them.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/admin/operations_service.h"
#include "server/ingest/upload.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace probe {

// Plain HTTP, open to whoever can reach it. So no label holds a name that a client chose, which
// also keeps their number bounded.
class MetricsServer {
 public:
  // Port 0 takes any that is free. `operations` and `arrivals` must outlive the result.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& host, int port,
                                                              OperationsService& operations,
                                                              const Arrivals& arrivals);
  ~MetricsServer();

  int port() const;

 private:
  MetricsServer();

  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace probe
