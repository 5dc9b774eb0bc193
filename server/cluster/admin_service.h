// Deletes runs from every server of the group. Backup and the store check stay this server's own.
#pragma once

#include "absl/time/time.h"
#include "server/admin/admin_service.h"
#include "server/cluster/fan_out.h"

namespace probe {

class ClusterAdminService final : public v1::AdminService::Service {
 public:
  // Borrows both.
  ClusterAdminService(Peers& peers, AdminService& own) : peers_(peers), own_(own) {}

  grpc::Status DeleteRun(grpc::ServerContext* context, const v1::DeleteRunRequest* request,
                         v1::DeleteRunResponse* response) override;
  grpc::Status BackUp(grpc::ServerContext* context, const v1::BackUpRequest* request,
                      grpc::ServerWriter<v1::BackUpResponse>* stream) override {
    return own_.BackUp(context, request, stream);
  }
  grpc::Status CheckStore(grpc::ServerContext* context, const v1::CheckStoreRequest* request,
                          v1::CheckStoreResponse* response) override {
    return own_.CheckStore(context, request, response);
  }

 private:
  Peers& peers_;
  AdminService& own_;
};

// For retention: deletes the run, unless on any server it is live, has work left, or was written
// to since `unwritten_since`. Returns whether it did.
absl::StatusOr<bool> DeleteIfDone(FanOut& fan_out, const std::string& run,
                                  absl::Time unwritten_since);

}  // namespace probe
