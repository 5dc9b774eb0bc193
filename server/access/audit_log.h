// Logs who asked for each recheck, order, deletion, import and backup.
#pragma once

#include <memory>

#include "grpcpp/client_context.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_interceptor.h"
#include "query/rpc.h"

namespace probe {

// Returns interceptors for the methods that have the option `audit`. They log the
// event `requested` before the handler sees the request, so that a crash cannot hide a request that
// took effect, and `request_failed` if the call ends with an error. docs/operations.md lists the
// fields. Calls that the gate refuses never get this far.
std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewAuditInterceptors();

// For a server that passes a request on to another server of its group. If calls of `method` are
// logged, this adds the caller of `from` to the metadata of `to`, so that the other server's log
// names that caller too.
void ForwardCaller(const Method& method, const grpc::ServerContextBase& from,
                   grpc::ClientContext& to);

}  // namespace probe
