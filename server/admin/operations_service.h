// Says how the server is doing. proto/probe/v1/operations.proto states the contract.
#pragma once

#include <functional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "probe/v1/operations.grpc.pb.h"
#include "server/access/gate.h"
#include "server/store/disk_guard.h"
#include "server/store/presence.h"
#include "server/store/reader.h"

namespace probe {

// Thread-safe.
class OperationsService final : public v1::OperationsService::Service {
 public:
  // What it refers to must outlive the service.
  struct Sources {
    const StoreReader& reader;
    const Presence& presence;
    DiskGuard& disk;
    const OpenCalls& calls;
    Gate* gate;  // Null in plaintext.
    int wanted_workers;
    std::function<int()> running_workers;
    std::function<std::string()> worker_problem;
  };

  explicit OperationsService(Sources sources) : sources_(std::move(sources)) {}

  grpc::Status Greet(grpc::ServerContext*, const v1::GreetRequest*, v1::GreetResponse*) override;
  grpc::Status GetStatus(grpc::ServerContext*, const v1::GetStatusRequest*,
                         v1::GetStatusResponse*) override;

  // It cannot fail, since it is wanted most when something has: a part that cannot be read becomes
  // a warning.
  v1::GetStatusResponse Describe();

  const Sources& sources() const { return sources_; }

 private:
  absl::Status AddCounts(v1::GetStatusResponse& status);
  void AddClients(v1::GetStatusResponse& status) const;
  void AddCertificates(v1::GetStatusResponse& status) const;

  const Sources sources_;
  const absl::Time started_ = absl::Now();
  absl::Mutex mu_;
  v1::GetStatusResponse counted_ ABSL_GUARDED_BY(mu_);
  absl::Time count_again_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
