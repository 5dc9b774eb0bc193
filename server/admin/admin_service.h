// Deletion, backup and the store check. proto/probe/v1/admin.proto states the contract.
#pragma once

#include "probe/v1/admin.grpc.pb.h"
#include "server/admin/housekeeper.h"

namespace probe {

class AdminService final : public v1::AdminService::Service {
 public:
  // The arguments must outlive this object.
  AdminService(Database& database, StoreWriter& writer, Housekeeper& housekeeper)
      : database_(database), writer_(writer), housekeeper_(housekeeper) {}

  grpc::Status DeleteRun(grpc::ServerContext* context, const v1::DeleteRunRequest* request,
                         v1::DeleteRunResponse* response) override;
  grpc::Status BackUp(grpc::ServerContext* context, const v1::BackUpRequest* request,
                      grpc::ServerWriter<v1::BackUpResponse>* stream) override;
  grpc::Status CheckStore(grpc::ServerContext* context, const v1::CheckStoreRequest* request,
                          v1::CheckStoreResponse* response) override;

 private:
  Database& database_;
  StoreWriter& writer_;
  Housekeeper& housekeeper_;
};

}  // namespace probe
